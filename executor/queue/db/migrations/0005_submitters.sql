-- The names of the tokens that had a say in what the job runs, with spaces between them. It is
-- empty for a job that was written straight to the database.
ALTER TABLE specs ADD COLUMN submitters TEXT NOT NULL DEFAULT '';

-- Version 0.1.0 did not record them. Where a token could submit, any job may have come from it.
-- No token can have this name.
UPDATE specs SET submitters = '(unknown)' WHERE EXISTS (SELECT 1 FROM tokens WHERE role = 'submit');

-- Three types only call the forge, and hand their `argv` on.
UPDATE jobs SET needs = '["submitter:(unknown)",' || substr(needs, 2)
WHERE state <> 'succeeded' AND needs NOT LIKE '%"type:follow"%'
AND needs NOT LIKE '%"type:merge"%' AND needs NOT LIKE '%"type:ci_rerun"%' AND id IN (
    SELECT job_id FROM specs WHERE submitters <> '' AND spec NOT LIKE '%"argv":null%');
