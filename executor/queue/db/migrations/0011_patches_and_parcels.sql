-- One row for each attempt that left work, where `diffs` had only a job's latest.
CREATE TABLE patches (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    checkpoint TEXT NOT NULL,
    patch TEXT,                                -- NULL where the report had none.
    PRIMARY KEY (job_id, number)
);

INSERT INTO patches
SELECT d.job_id,
       coalesce((SELECT max(a.number) FROM attempts a
                 WHERE a.job_id = d.job_id AND a.saved = 1 AND a.status = 'reported'), 0),
       d.checkpoint, d.patch
FROM diffs d;

DROP TABLE diffs;

-- The artifacts and the large patch of an attempt, as its host has sent them.
CREATE TABLE parcel_pieces (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    ends_at {id} NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (job_id, number, ends_at)
);
