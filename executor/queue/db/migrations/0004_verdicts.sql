-- It is a review that succeeded and did not approve, so no job may run after it.
ALTER TABLE jobs ADD COLUMN objects INTEGER NOT NULL DEFAULT 0;

-- Its last attempt calls for a person, even if it succeeded.
ALTER TABLE jobs ADD COLUMN flagged INTEGER NOT NULL DEFAULT 0;

-- Version 0.1.0 kept a verdict only as the first key of `result`. Within a JSON string every quote
-- is escaped, so no text of a worker's can match.
UPDATE jobs SET objects = 1, flagged = 1
WHERE state = 'succeeded' AND EXISTS (
    SELECT 1 FROM attempts a WHERE a.job_id = jobs.id AND a.number = jobs.last_attempt
    AND (a.outcome LIKE '%"result":{{"verdict":"reject"%'
         OR a.outcome LIKE '%"result":{{"verdict":"revise"%'));

-- It also let jobs run after such a review. Those still queued fail, with all that wait for them.
CREATE TABLE doomed (job_id {id} NOT NULL, cause {id} NOT NULL);

INSERT INTO doomed
WITH RECURSIVE waiting (job_id, cause) AS (
    SELECT d.job_id, d.after_id FROM dependencies d
    JOIN jobs r ON r.id = d.after_id JOIN jobs j ON j.id = d.job_id
    WHERE r.objects = 1 AND j.state = 'queued'
    UNION
    SELECT d.job_id, d.after_id FROM waiting w
    JOIN dependencies d ON d.after_id = w.job_id JOIN jobs j ON j.id = d.job_id
    WHERE j.state = 'queued')
SELECT job_id, min(cause) FROM waiting GROUP BY job_id;

UPDATE jobs SET state = 'failed', gate = NULL, finished_at = ?, failed_by = doomed.cause,
    error_kind = 'dependency_failed',
    error_message = 'It was to run after job ' || CAST(doomed.cause AS TEXT) || ', which ' || CASE
        WHEN r.objects = 0 THEN 'failed.'
        WHEN a.outcome LIKE '%"result":{{"verdict":"reject"%' THEN 'gave the verdict reject.'
        ELSE 'gave the verdict revise.' END
FROM doomed JOIN jobs r ON r.id = doomed.cause
LEFT JOIN attempts a ON a.job_id = r.id AND a.number = r.last_attempt
WHERE jobs.id = doomed.job_id;

DROP TABLE doomed;

-- Any of them may have had the turn on its branch.
UPDATE jobs SET gate = CASE WHEN not_before > ? THEN 'time' ELSE 'open' END
WHERE id IN (SELECT min(id) FROM jobs WHERE gate = 'lane' GROUP BY lane)
AND NOT EXISTS (
    SELECT 1 FROM jobs t
    WHERE t.lane = jobs.lane AND (t.state = 'running' OR t.gate IN ('time', 'open')));
