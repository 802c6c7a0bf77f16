-- Ids come from here, so that they are known before the insert and are never used again.
CREATE TABLE job_counter (
    last_id {id} PRIMARY KEY,
    first_submitted_at {real},
    moved_to TEXT                              -- The database that has taken this one's place.
);

INSERT INTO job_counter VALUES (0, NULL, NULL);

CREATE TABLE jobs (
    id {id} PRIMARY KEY,
    key TEXT,
    state TEXT NOT NULL
        CHECK (state IN ('queued', 'running', 'succeeded', 'failed', 'cancelled', 'parked')),
    gate TEXT CHECK (gate IN ('after', 'lane', 'time', 'open')),
    priority {id} NOT NULL,
    needs TEXT {bytewise} NOT NULL,
    repo TEXT,                                 -- Its identity.
    lane TEXT,
    parent {id},                               -- The job whose report queued it.
    held INTEGER NOT NULL DEFAULT 0,
    waiting_for TEXT,                          -- In its own words, while it sleeps.
    unmet INTEGER NOT NULL,                    -- Its `after` jobs that have yet to succeed.
    not_before {real} NOT NULL DEFAULT 0,
    kept_for TEXT,                             -- The host that has its checkpoint,
    kept_until {real} NOT NULL DEFAULT 0,      -- which has first call on it until then.
    last_attempt INTEGER NOT NULL DEFAULT 0,
    retried_after INTEGER NOT NULL DEFAULT 0,  -- The last attempt when the operator last retried.
    charged INTEGER NOT NULL DEFAULT 0,
    hand_backs INTEGER NOT NULL DEFAULT 0,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    submitted_at {real} NOT NULL,
    finished_at {real},
    error_kind TEXT,
    error_message TEXT,
    failed_by {id},                            -- The `after` job that it failed for.
    tallied TEXT NOT NULL DEFAULT '',          -- The state under which `tallies` counts it.
    CHECK ((state = 'queued') = (gate IS NOT NULL))
);

CREATE UNIQUE INDEX jobs_by_key ON jobs (key) WHERE key IS NOT NULL;

CREATE INDEX jobs_by_state ON jobs (state, id);

CREATE INDEX jobs_by_end ON jobs (state, finished_at) WHERE finished_at IS NOT NULL;

CREATE INDEX jobs_untallied ON jobs (state, tallied) WHERE state <> tallied;

CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;

CREATE INDEX jobs_open ON jobs (needs, priority DESC, id) WHERE gate = 'open';

CREATE INDEX jobs_delayed ON jobs (not_before) WHERE gate = 'time';

CREATE INDEX jobs_in_line ON jobs (lane, id) WHERE gate = 'lane';

CREATE UNIQUE INDEX one_turn_per_lane ON jobs (lane)
    WHERE lane IS NOT NULL AND (state = 'running' OR gate IN ('time', 'open'));

CREATE TABLE tallies (
    state TEXT PRIMARY KEY,
    jobs {id} NOT NULL
);

-- Apart from `jobs`, so that a change of state never rewrites a large prompt.
CREATE TABLE specs (
    job_id {id} PRIMARY KEY REFERENCES jobs (id),
    spec TEXT NOT NULL,
    note TEXT
);

CREATE TABLE dependencies (
    job_id {id} NOT NULL REFERENCES jobs (id),
    after_id {id} NOT NULL REFERENCES jobs (id),
    PRIMARY KEY (job_id, after_id)
);

CREATE INDEX dependents ON dependencies (after_id, job_id);

CREATE TABLE attempts (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    -- expired: the outcome is the queue's own. superseded: reported after a later claim.
    status TEXT NOT NULL CHECK (status IN ('running', 'reported', 'expired', 'superseded')),
    token TEXT NOT NULL,
    host_id TEXT NOT NULL,
    host_name TEXT NOT NULL,
    boot_id TEXT NOT NULL,
    lane TEXT,
    -- The job's standing at the claim, from which a late report is decided afresh.
    charged_before INTEGER NOT NULL,
    hand_backs_before INTEGER NOT NULL,
    started_at {real} NOT NULL,
    expires_at {real} NOT NULL,
    reprieved INTEGER NOT NULL DEFAULT 0,      -- Extended for an outage, since its last heartbeat.
    finished_at {real},
    phase TEXT,
    head TEXT,
    pid {id},
    charged INTEGER NOT NULL DEFAULT 0,
    launched INTEGER NOT NULL DEFAULT 0,
    saved INTEGER NOT NULL DEFAULT 0,          -- It left a checkpoint or a publication.
    unpublished INTEGER NOT NULL DEFAULT 0,    -- Its checkpoint was meant for a branch, and is on none.
    passed_over INTEGER NOT NULL DEFAULT 0,    -- No `resume` starts from what it left.
    slept INTEGER NOT NULL DEFAULT 0,
    log_size {id} NOT NULL DEFAULT 0,          -- Of what its host has sent.
    cost {real} NOT NULL DEFAULT 0,
    outcome TEXT,
    PRIMARY KEY (job_id, number)
);

CREATE UNIQUE INDEX one_running_attempt_per_lane ON attempts (lane)
    WHERE lane IS NOT NULL AND status = 'running';

CREATE INDEX attempts_by_host ON attempts (host_id) WHERE status = 'running';

CREATE INDEX attempts_by_expiry ON attempts (expires_at) WHERE status = 'running';

CREATE INDEX attempts_saved ON attempts (lane, started_at) WHERE saved = 1;

CREATE INDEX attempts_by_end ON attempts (finished_at, cost) WHERE finished_at IS NOT NULL;

-- Apart from `attempts`, so that reading a job never loads a patch.
CREATE TABLE diffs (
    job_id {id} PRIMARY KEY REFERENCES jobs (id),
    checkpoint TEXT NOT NULL,
    patch TEXT NOT NULL
);

CREATE TABLE publications (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    repo TEXT,
    branch TEXT NOT NULL,
    pr {id},
    published_at {real} NOT NULL,
    PRIMARY KEY (job_id, number)
);

CREATE INDEX publications_by_branch ON publications (repo, branch, published_at);

CREATE INDEX publications_by_pull ON publications (repo, pr);

CREATE TABLE log_pieces (
    job_id {id} NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    ends_at {id} NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (job_id, number, ends_at)
);

CREATE TABLE hosts (
    id TEXT PRIMARY KEY,
    name TEXT {bytewise} NOT NULL,
    run TEXT NOT NULL,
    draining_run TEXT,
    version TEXT NOT NULL,
    slots {id} NOT NULL,
    state TEXT NOT NULL,
    offers TEXT NOT NULL,
    faults TEXT NOT NULL,
    seen_at {real} NOT NULL
);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL CHECK (role IN ('host', 'submit', 'read')),
    digest TEXT NOT NULL UNIQUE,
    created_at {real} NOT NULL,
    revoked_at {real}
);

-- What notifications and metrics have taken in so far. Nothing that runs a job writes these.
ALTER TABLE jobs ADD COLUMN noticed_end {real} NOT NULL DEFAULT 0;

ALTER TABLE attempts ADD COLUMN metered_as TEXT NOT NULL DEFAULT 'running';

CREATE INDEX jobs_unnoticed ON jobs (finished_at) WHERE finished_at <> noticed_end;

CREATE INDEX attempts_unmetered ON attempts (finished_at) WHERE status <> metered_as;

CREATE TABLE meters (name TEXT, label TEXT, total {real} NOT NULL, PRIMARY KEY (name, label));

CREATE TABLE notice_targets (id TEXT PRIMARY KEY, since {real} NOT NULL);

CREATE TABLE noticed_pauses (host_id TEXT, agent TEXT, until TEXT, PRIMARY KEY (host_id, agent));

CREATE TABLE notices (
    id TEXT NOT NULL,
    target TEXT NOT NULL,
    event TEXT NOT NULL,
    queued_at {real} NOT NULL,
    failures INTEGER NOT NULL,
    due_at {real} NOT NULL,
    claimed_until {real} NOT NULL,
    PRIMARY KEY (target, id)
);

CREATE INDEX notices_due ON notices (target, due_at, queued_at);
