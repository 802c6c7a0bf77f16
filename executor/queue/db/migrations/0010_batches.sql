ALTER TABLE jobs ADD COLUMN batch TEXT;

CREATE INDEX jobs_by_batch ON jobs (batch, id) WHERE batch IS NOT NULL;

CREATE INDEX jobs_by_repo ON jobs (repo, id) WHERE repo IS NOT NULL;

-- How far each schedule of the settings has got. Due times are named by users, so a step of the
-- clock moves nothing here.
CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    timing TEXT NOT NULL,                      -- Its cron expression and time zone, as last read.
    counted_from {real} NOT NULL,              -- No time up to this is owed under that timing.
    handled_at {real} NOT NULL,                -- When it last ran or was skipped.
    skipped INTEGER NOT NULL,                  -- Since its last run.
    problem TEXT                               -- Why its job cannot be queued.
);
