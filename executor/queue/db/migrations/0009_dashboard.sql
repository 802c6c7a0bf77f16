-- Browsers that are signed in, and links that can each sign one in. Only digests are stored.
CREATE TABLE sessions (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('cookie', 'link')),
    token_digest TEXT NOT NULL,
    expires_at {real} NOT NULL
);

-- The operator's latest order to pause or resume a host. It holds for one run of its supervisor.
ALTER TABLE hosts ADD COLUMN ordered_run TEXT;

ALTER TABLE hosts ADD COLUMN ordered_pause INTEGER NOT NULL DEFAULT 0;

-- Orders are numbered, so that each is obeyed once.
ALTER TABLE hosts ADD COLUMN last_order INTEGER NOT NULL DEFAULT 0;

ALTER TABLE hosts ADD COLUMN last_obeyed INTEGER NOT NULL DEFAULT 0;

CREATE INDEX jobs_flagged ON jobs (finished_at) WHERE state = 'succeeded' AND flagged = 1;

CREATE INDEX publications_by_time ON publications (published_at);
