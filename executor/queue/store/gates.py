"""A gate is what a queued job waits for. It is stored, so a claim never looks at a waiting job.

A job passes its gates in this order:

    after   until every job in its `after` has succeeded, and every review among them has approved
    lane    until it has the turn on its repository and branch, which it keeps until it ends
    time    until its `not_before` has come, or its retry is due
    open    until a host claims it

A lane is the line of jobs for one branch of one repository. A train is the lane of the jobs that
are ready to merge into one base; a job joins and leaves it as it goes to sleep. Those runs of a
schedule that have no branch share a lane too.
"""

from collections.abc import Iterable

from executor.model.encoding import storable
from executor.model.errors import ErrorKind
from executor.model.job import JobState
from executor.queue.db.protocol import Transaction
from executor.queue.store.columns import ATTEMPT, attempt_record

RESERVED_FOR = 120.0  # Seconds for which only the host with a job's checkpoint may claim it.
TRAIN = ":merges into "  # No branch has a space in its name, so no other lane is spelled so.
DEAD_ENDS = (JobState.FAILED, JobState.CANCELLED)

# The condition of the index `one_turn_per_lane`, word for word, so that queries can use it.
HAS_TURN = "(state = 'running' OR gate IN ('time', 'open'))"

# A job's state as its dependents see it. To them, a review that did not approve has failed.
STATE_FOR_DEPENDENTS = "CASE WHEN objects = 1 THEN 'failed' ELSE state END"

FIRST_GATE = "CASE WHEN unmet > 0 THEN 'after' WHEN lane IS NOT NULL THEN 'lane' ELSE 'open' END"


def first_gate(unmet: int, lane: str | None) -> str:
    """Returns the gate at which a new job starts. `FIRST_GATE` says the same in SQL."""
    return "after" if unmet else "lane" if lane else "open"


def delay(tx: Transaction, starts: Iterable[tuple[int, float]]) -> None:
    """Keeps each of these jobs, which are at their first gates, from starting before its time."""
    query = """UPDATE jobs SET not_before = ?,
                               gate = CASE gate WHEN 'open' THEN 'time' ELSE gate END
               WHERE id = ? AND state = 'queued'"""
    if rows := [(start, job_id) for job_id, start in starts if start > tx.now]:
        tx.change_each(query, rows)


def pass_turns(tx: Transaction, lanes: Iterable[str | None]) -> None:
    """Gives the turn to the oldest job in line, on each of these lanes where no job has it."""
    query = f"""UPDATE jobs SET gate = CASE WHEN not_before > ? THEN 'time' ELSE 'open' END
                WHERE id = (SELECT min(id) FROM jobs WHERE lane = ? AND gate = 'lane')
                  AND NOT EXISTS (SELECT 1 FROM jobs WHERE lane = ? AND {HAS_TURN})"""
    if turns := [(tx.now, lane, lane) for lane in dict.fromkeys(lanes) if lane]:
        tx.has_news |= tx.change_each(query, turns) > 0


def move_to_train(tx: Transaction, job_id: int, lane: str | None, base: str | None) -> None:
    """Moves a job that has just gone to sleep from its lane to a base's train, or to no lane."""
    [(repo,)] = tx.rows("SELECT repo FROM jobs WHERE id = ?", job_id)
    train = base and f"{repo}{TRAIN}{base}"
    if train == lane:
        return
    tx.change(
        "UPDATE jobs SET lane = ?, gate = ? WHERE id = ? AND state = 'queued'",
        *(train, "lane" if train else "time", job_id),
    )
    pass_turns(tx, [lane, train])


def keep_for_its_host(tx: Transaction, job_id: int) -> None:
    """Reserves a job for a while for the host that has its checkpoint.

    Any other host could continue only from what was pushed.
    """
    tx.change(
        """UPDATE jobs SET kept_until = ? + CASE WHEN not_before > ? THEN not_before ELSE ? END,
                           kept_for = h.id
           FROM attempts a JOIN hosts h ON h.id = a.host_id
           WHERE jobs.id = ? AND jobs.state = 'queued' AND h.state = 'running' AND h.seen_at > ?
             AND a.job_id = jobs.id AND a.number = jobs.last_attempt AND a.saved = 1""",
        *(RESERVED_FOR, tx.now, tx.now, job_id, tx.now - RESERVED_FOR),
    )


def open_due(tx: Transaction) -> None:
    """Opens the gate of every delayed job whose time has come."""
    due = "SELECT id FROM jobs WHERE gate = 'time' AND not_before <= ? {skip_locked}"
    if tx.change(f"UPDATE jobs SET gate = 'open' WHERE id IN ({due})", tx.now):
        tx.has_news = True


def wake(tx: Transaction, job_id: int) -> None:
    """Ends a job's sleep."""
    query = "UPDATE jobs SET gate = 'open', not_before = 0 WHERE id = ? AND gate = 'time'"
    tx.has_news |= tx.change(query, job_id) > 0


def wake_parent(tx: Transaction, job_id: int) -> None:
    """Ends the sleep of the job that queued this one, so that it sees at once how this ended."""
    query = """UPDATE jobs SET gate = 'open', not_before = 0
               WHERE id = (SELECT parent FROM jobs WHERE id = ?) AND gate = 'time'"""
    tx.has_news |= tx.change(query, job_id) > 0


def any_open(tx: Transaction) -> bool:
    return tx.rows("SELECT min(needs) FROM jobs WHERE gate = 'open'")[0][0] is not None


def open_needs(tx: Transaction) -> list[str]:
    """Returns each distinct set of needs among the open jobs.

    It takes one step in the index for each, where DISTINCT would read every open job.
    """
    rows = tx.rows(
        """WITH RECURSIVE steps (needs) AS (
               SELECT min(needs) FROM jobs WHERE gate = 'open'
               UNION ALL
               SELECT (SELECT min(needs) FROM jobs WHERE gate = 'open' AND needs > steps.needs)
               FROM steps WHERE steps.needs IS NOT NULL)
           SELECT needs FROM steps"""
    )
    return [needs for (needs,) in rows if needs]


def release_dependents(tx: Transaction, succeeded: int) -> list[str | None]:
    """Counts a success for the jobs that wait for it, and returns the lanes of those it frees.

    It is called once for a job, since success is final.
    """
    dependents = "id IN (SELECT job_id FROM dependencies WHERE after_id = ?)"
    if not tx.change(f"UPDATE jobs SET unmet = unmet - 1 WHERE {dependents}", succeeded):
        return []
    freed = f"{dependents} AND gate = 'after' AND unmet = 0"
    lanes = [lane for (lane,) in tx.rows(f"SELECT lane FROM jobs WHERE {freed}", succeeded)]
    gate = f"CASE WHEN lane IS NULL AND not_before > ? THEN 'time' ELSE {FIRST_GATE} END"
    tx.change(f"UPDATE jobs SET gate = {gate} WHERE {freed}", tx.now, succeeded)
    tx.has_news |= bool(lanes)
    return lanes


def fail_dependents(tx: Transaction, job_id: int, state: JobState) -> None:
    """Ends every job that waits, however indirectly, for one that failed or was cancelled."""
    causes = [(job_id, state)]
    while causes:
        cause, state = causes.pop()
        for (dependent,) in tx.rows(
            """SELECT j.id FROM dependencies d JOIN jobs j ON j.id = d.job_id
               WHERE d.after_id = ? AND j.gate = 'after'""",
            cause,
        ):
            _fail(tx, dependent, cause, state)
            causes.append((dependent, JobState.FAILED))


def revive_dependents(tx: Transaction, job_id: int) -> None:
    """Undoes `fail_dependents`, for a job whose end a late report has overturned."""
    revived = [job_id]
    while revived:
        cause = revived.pop()
        for (dependent,) in tx.rows(
            """SELECT j.id FROM dependencies d JOIN jobs j ON j.id = d.job_id
               WHERE d.after_id = ? AND j.failed_by = d.after_id""",
            cause,
        ):
            if others := dead_dependencies(tx, dependent):
                _fail(tx, dependent, *others[0])
            else:
                _wait_again(tx, dependent)
                revived.append(dependent)


def dead_dependencies(tx: Transaction, job_id: int) -> list[tuple[int, JobState]]:
    """Returns the jobs in this job's `after` that failed, were cancelled or did not approve."""
    rows = tx.rows(
        f"""SELECT after_id, (SELECT {STATE_FOR_DEPENDENTS} FROM jobs WHERE id = after_id)
            FROM dependencies WHERE job_id = ? ORDER BY after_id""",
        job_id,
    )
    return [(after_id, JobState(state)) for after_id, state in rows if state in DEAD_ENDS]


def objection(tx: Transaction, job_id: int) -> str | None:
    """Returns the end of a sentence on a review that did not approve. Any other job gives None."""
    query = f"""SELECT {ATTEMPT} FROM jobs j
                JOIN attempts a ON a.job_id = j.id AND a.number = j.last_attempt
                WHERE j.id = ? AND j.objects = 1"""
    outcomes = (attempt_record(row).outcome for row in tx.rows(query, job_id))
    return next((storable(f"gave the verdict {each.judgement}") for each in outcomes if each), None)


def ended_as(state: JobState) -> str:
    return "was cancelled" if state is JobState.CANCELLED else "failed"


def _fail(tx: Transaction, job_id: int, cause: int, state: JobState) -> None:
    ending = objection(tx, cause) or f"{ended_as(state)}."
    tx.change(
        """UPDATE jobs SET state = 'failed', gate = NULL, finished_at = coalesce(finished_at, ?),
                           error_kind = ?, error_message = ?, failed_by = ?
           WHERE id = ? AND (gate = 'after' OR failed_by IS NOT NULL)""",
        tx.now,
        ErrorKind.DEPENDENCY_FAILED.value,
        f"It was to run after job {cause}, which {ending}",
        cause,
        job_id,
    )


def _wait_again(tx: Transaction, job_id: int) -> None:
    tx.change(
        """UPDATE jobs SET state = 'queued', gate = 'after', finished_at = NULL,
                           error_kind = NULL, error_message = NULL, failed_by = NULL
           WHERE id = ? AND failed_by IS NOT NULL""",
        job_id,
    )
