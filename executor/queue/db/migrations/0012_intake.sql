-- One row for each repository whose forge is polled.
CREATE TABLE polls (
    repo TEXT PRIMARY KEY,                     -- Its identity.
    turn {id} NOT NULL DEFAULT 0,              -- Rises each time that a host begins to poll it.
    host TEXT NOT NULL DEFAULT '',
    held_until {real} NOT NULL DEFAULT 0,
    read_until {real} NOT NULL DEFAULT 0,      -- By the forge's clock.
    open_pulls TEXT,                           -- The branches of ours, as JSON,
    counted_at {real} NOT NULL DEFAULT 0       -- as they were no earlier than this.
);

-- An order outlives its job, or a label that stays on would be obeyed again.
CREATE TABLE orders (
    repo TEXT NOT NULL,
    number {id} NOT NULL,                      -- Of the issue or pull request.
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    verb TEXT NOT NULL,
    on_pull INTEGER NOT NULL,
    job_id {id},
    note TEXT,
    told TEXT NOT NULL DEFAULT '',             -- The stamp of what our comment last said.
    PRIMARY KEY (repo, number, id)
);

CREATE INDEX orders_by_job ON orders (job_id) WHERE job_id IS NOT NULL;

CREATE INDEX jobs_open_by_repo ON jobs (repo) WHERE gate = 'open' AND repo IS NOT NULL;
