-- What the operator and the reviewer have said to a job's worker.
CREATE TABLE messages (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    question TEXT,                             -- What an answer answers.
    sender TEXT,
    sent_at {real} NOT NULL,
    sent_after INTEGER NOT NULL,               -- The job's latest attempt at that time.
    heard_in INTEGER,                          -- The attempt that delivered it.
    PRIMARY KEY (job_id, number)
);

-- These two spare a job that has no message any statement on that table.
ALTER TABLE jobs ADD COLUMN last_message INTEGER NOT NULL DEFAULT 0;

ALTER TABLE jobs ADD COLUMN last_heard INTEGER NOT NULL DEFAULT 0;

-- The operator retried the job while it was stopping.
ALTER TABLE jobs ADD COLUMN retry_requested INTEGER NOT NULL DEFAULT 0;

-- One row for each check that failed or was flaky in an attempt.
CREATE TABLE troubled_checks (
    job_id {id} NOT NULL REFERENCES jobs (id),
    repo TEXT NOT NULL,
    name TEXT NOT NULL,
    flaky INTEGER NOT NULL,
    seen_at {real} NOT NULL
);

CREATE INDEX troubled_checks_by_repo ON troubled_checks (repo, seen_at);

CREATE INDEX troubled_checks_by_job ON troubled_checks (job_id);
