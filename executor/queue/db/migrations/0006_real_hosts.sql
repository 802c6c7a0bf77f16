-- For each boot of a machine that keeps the queue: the database's clock, less the seconds since
-- that boot. It changes only when the database's clock is stepped.
CREATE TABLE clocks (boot_id TEXT PRIMARY KEY, lead {real} NOT NULL);

-- The forward steps, by which everything seems older than it is.
CREATE TABLE clock_steps (taken_at {real} NOT NULL, seconds {real} NOT NULL);

-- A seat is one copy of a host's home, in one boot of one machine. The lists have spaces between.
ALTER TABLE attempts ADD COLUMN seat TEXT NOT NULL DEFAULT '';

-- Those that have had this id, the present one last.
ALTER TABLE hosts ADD COLUMN seats TEXT NOT NULL DEFAULT '';

-- Those that were found to be copies, and were given ids of their own.
ALTER TABLE hosts ADD COLUMN twins TEXT NOT NULL DEFAULT '';

-- Until then, the seat before the present one may be merely between two heartbeats.
ALTER TABLE hosts ADD COLUMN unsure_until {real} NOT NULL DEFAULT 0;

-- The parts of requests that are too large to pass a proxy whole.
CREATE TABLE upload_parts (
    owner TEXT NOT NULL,
    upload TEXT NOT NULL,
    starts_at {id} NOT NULL,
    stored_at {real} NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (owner, upload, starts_at)
);

-- The ids of the jobs that an upload queued, as JSON, for a submitter who missed the answer.
CREATE TABLE receipts (
    owner TEXT NOT NULL,
    upload TEXT NOT NULL,
    stored_at {real} NOT NULL,
    job_ids TEXT NOT NULL,
    PRIMARY KEY (owner, upload)
);
