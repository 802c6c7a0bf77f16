-- The order in which a lane's attempts began, which a step of the clock cannot upset.
ALTER TABLE attempts ADD COLUMN turn {real} NOT NULL DEFAULT 0;
UPDATE attempts SET turn = started_at WHERE lane IS NOT NULL;
CREATE INDEX attempts_turns ON attempts (lane, turn) WHERE lane IS NOT NULL;

DROP INDEX attempts_saved;
CREATE INDEX attempts_saved ON attempts (lane, turn) WHERE saved = 1;
