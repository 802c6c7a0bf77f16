-- Why each host claims less than it might, as data. `faults` keeps the same reasons as sentences,
-- which are all that a host of version 0.1.0 sends.
ALTER TABLE hosts ADD COLUMN blockers TEXT NOT NULL DEFAULT '[]';
