"""This module does what the operator asks of jobs: submit, cancel, retry, hold and release.

The follow-ups that a report names are submitted here too.
"""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from executor.config.schedules import is_of_a_schedule
from executor.model.encoding import storable
from executor.model.errors import ErrorKind, InputError, some_of
from executor.model.job import CURRENT_HOST, Job, JobState, Submission, Until
from executor.model.job_type import Proof, Start
from executor.model.outcome import JobRecord
from executor.model.records import replace
from executor.queue.db.protocol import Row, Transaction, checked, rows_among
from executor.queue.store import gates, read
from executor.queue.store.columns import decode_needs, encode_job, encode_needs, possible_ids

# The fields of a follow-up that its host sets. The others are copied from the parent.
HOST_MAY_CHOOSE = (
    *("type", "key", "pr", "branch", "base"),
    *("expected_head", "merge_commit", "until", "stack"),
)
MOST_FOLLOW_UPS = 10
URGENT = 1_000_000  # A priority.
RETRIABLE = (JobState.FAILED, JobState.CANCELLED, JobState.PARKED)

NewJobs = dict[int, Submission]  # The jobs that are new to the queue, by the ids that they get.


def submit(
    tx: Transaction,
    submissions: Sequence[Submission],
    by: Sequence[str] = (),
    parent: int | None = None,
) -> list[int]:
    """Queues all the jobs or none, and returns their ids. A known key gives that job's id."""
    job_ids, added, earlier = _plan(tx, submissions)
    if added:
        _insert(tx, added, earlier, by, parent)
    return job_ids


def rehearse(tx: Transaction, submissions: Sequence[Submission]) -> list[int | None]:
    """Refuses what `submit` would, and returns the ids of the jobs that are already queued."""
    job_ids, added, _ = _plan(tx, submissions)
    return [None if job_id in added else job_id for job_id in job_ids]


def _plan(
    tx: Transaction, submissions: Sequence[Submission]
) -> tuple[list[int], NewJobs, dict[int, JobState]]:
    """Returns each submission's id, the new jobs, and the states of those that they wait for."""
    # The counter's lock also keeps two submitters from both finding a key unknown.
    [(last_id,)] = tx.rows("SELECT last_id FROM job_counter {for_update}")
    by_key = _known_keys(tx, submissions)
    job_ids, added = _assign_ids(submissions, by_key, last_id)
    earlier, name = _earlier_states(tx, added, by_key), f"batch-{last_id + 1}"
    added = {id: _resolve(id, new, by_key, earlier, name) for id, new in added.items()}
    _refuse_cycles(added)
    _stack(tx, added)
    return job_ids, added, earlier


def queue_follow_ups(tx: Transaction, parent_id: int, parent: Job, follow_ups: list[Job]) -> None:
    """Queues the jobs that a report names, as children of its job.

    A host can only take the job's own pull request as far as the job asked, with the job's own
    worker.
    """
    [(identity, held)] = tx.rows("SELECT repo, held FROM jobs WHERE id = ?", parent_id)
    jobs = [
        replace(
            parent,
            after=[],
            recurring=None,
            allow_no_change=False,
            not_before=None,
            **{name: getattr(job, name) for name in HOST_MAY_CHOOSE},
        )
        for job in follow_ups[:MOST_FOLLOW_UPS]
        if _is_allowed(job, parent)
    ]
    submissions = [Submission(job=job, repo_identity=identity) for job in jobs]
    submit(tx, submissions, _submitters(tx, parent_id), parent_id)
    if held:
        tx.change("UPDATE jobs SET held = 1 WHERE parent = ?", parent_id)
    tx.has_news = True


def cancel(tx: Transaction, job_ids: Sequence[int]) -> None:
    """Ends queued and parked jobs, and asks running ones to stop, along with their children."""
    states = read.states(tx, job_ids, lock=True)
    tx.change_each(
        """UPDATE jobs SET stop_requested = 1, retry_requested = 0
           WHERE id = ? AND state IN ('queued', 'running', 'parked')""",
        ((job_id,) for job_id in states),
    )
    # All end before any dependent fails, so that each job named here reads as cancelled.
    idle = [id for id, state in states.items() if state in (JobState.QUEUED, JobState.PARKED)]
    tx.change_each(
        """UPDATE jobs SET state = 'cancelled', gate = NULL, finished_at = ?,
                           error_kind = ?, error_message = ?
           WHERE id = ? AND state IN ('queued', 'parked')""",
        ((tx.now, ErrorKind.CANCELLED.value, ErrorKind.CANCELLED.meaning, id) for id in idle),
    )
    for job_id in idle:
        gates.fail_dependents(tx, job_id, JobState.CANCELLED)
    for job_id in idle:
        gates.wake_parent(tx, job_id)
    pass_turns_of(tx, idle)
    # Cancelling a `follow` must also stop the merge that it has just queued.
    query = "SELECT id FROM jobs WHERE parent IN (...) AND state IN ('queued', 'running')"
    unfinished = [job_id for job_id, state in states.items() if state is not JobState.SUCCEEDED]
    if children := [child for (child,) in rows_among(tx, query, unfinished)]:
        cancel(tx, children)
    query = "SELECT id FROM jobs WHERE id IN (...) AND last_attempt > 0 AND repo IS NOT NULL"
    for (job_id,) in rows_among(tx, query, idle):
        withdraw(tx, job_id, read.job(tx, job_id))


def withdraw(tx: Transaction, job_id: int, job: Job) -> None:
    """Queues a job that takes back what a cancelled one has left in a forge's merge queue.

    It races the forge, so it goes first. It is nobody's child, so no second cancel stops it.
    """
    if not (type := job.traits.withdrawn_by):
        return
    seen = (each.outcome.evidence for each in read.get(tx, job_id).attempts if each.outcome)
    if not (pull := next((each.pull for each in seen if each.enqueued), None)):
        return
    [(identity,)] = tx.rows("SELECT repo FROM jobs WHERE id = ?", job_id)
    where = Job(type=type, repo=job.repo, pr=pull.number, branch=job.branch, requires=job.requires)
    new = Submission(job=replace(where, priority=URGENT, batch=job.batch), repo_identity=identity)
    submit(tx, [new], _submitters(tx, job_id))
    tx.has_news = True


def retry(
    tx: Transaction,
    job_ids: Sequence[int],
    note: str | None,
    timeout: float | None,
    by: Sequence[str] = (),
) -> None:
    """Queues ended jobs again with all their attempts, or refuses if any cannot be retried.

    A job that was cancelled and is still stopping is queued by the report of its attempt.
    """
    checked([timeout])
    states = read.states(tx, job_ids, lock=True)
    stopping = """UPDATE jobs SET retry_requested = 1
                  WHERE id = ? AND state = 'running' AND stop_requested = 1"""
    for job_id, state in states.items():
        if not (state is JobState.RUNNING and tx.change(stopping, job_id)):
            _refuse_pointless_retry(tx, job_id, states)
    tx.change_each(
        f"""UPDATE jobs SET state = 'queued', gate = {gates.FIRST_GATE}, not_before = 0,
                retried_after = last_attempt, charged = 0, hand_backs = 0, stop_requested = 0,
                finished_at = NULL, error_kind = NULL, error_message = NULL, failed_by = NULL
            WHERE id = ? AND state IN ('failed', 'cancelled', 'parked')""",
        ((job_id,) for job_id in states),
    )
    gates.delay(tx, ((job_id, read.job(tx, job_id).earliest_start) for job_id in states))
    for job_id in states:
        amend(tx, job_id, note, timeout, by)
        gates.keep_for_its_host(tx, job_id)
    pass_turns_of(tx, list(states))


def finish_retry(tx: Transaction, job_id: int) -> None:
    """Gives a job that was retried while it was stopping all its attempts again."""
    tx.change(
        """UPDATE jobs SET retried_after = last_attempt, charged = 0, hand_backs = 0,
                           stop_requested = 0, retry_requested = 0 WHERE id = ?""",
        job_id,
    )


def hold(tx: Transaction, job_ids: Sequence[int], held: bool) -> None:
    """Sets or lifts a hold, which a job shares with its `follow` and with what that queues.

    A job that was parked for its hold is queued again.
    """
    for record in [read.get(tx, job_id) for job_id in read.states(tx, job_ids, lock=True)]:
        traits, family = record.job.traits, _family(tx, record.id)
        if held and not (traits.opens_pull or traits.follows or traits.proof is Proof.PULL_MERGED):
            raise InputError(
                f"job {record.id} is a {record.job.type} job, which opens or merges no pull request"
            )
        is_over = all(each.state in read.OVER for each in family)
        if held and record.state is JobState.SUCCEEDED and is_over:
            raise InputError(f"job {record.id} has already succeeded")
        for each in family:
            tx.change("UPDATE jobs SET held = ? WHERE id = ?", int(held), each.id)
            if not held and each.error_kind is ErrorKind.HELD:
                retry(tx, [each.id], None, None)
            if held and each.attempts and each.job.traits.withdrawn_by:
                gates.wake(tx, each.id)  # It may be asleep while a forge's queue goes on to merge.


def _family(tx: Transaction, job_id: int) -> list[JobRecord]:
    """Returns the job that a job descends from and all its follow-ups, with their rows locked."""
    family, job_ids = [], [ancestor(tx, job_id)[0]]
    while job_ids:
        records = [read.get(tx, id) for id in read.states(tx, job_ids, lock=True)]
        family += records
        job_ids = [child for each in records for child in each.children]
    return family


def ancestor(tx: Transaction, job_id: int) -> tuple[int, float]:
    """Returns the first job in a job's line of parents, with the time of its submission."""
    query = """SELECT p.id, j.submitted_at FROM jobs j LEFT JOIN jobs p ON p.id = j.parent
               WHERE j.id = ?"""
    [(parent, submitted_at)] = tx.rows(query, job_id)
    return ancestor(tx, parent) if parent else (job_id, submitted_at)


def _known_keys(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, int]:
    keys = (key for new in submissions for key in (new.job.key, *new.after_keys) if key is not None)
    return dict(rows_among(tx, "SELECT key, id FROM jobs WHERE key IN (...)", keys))


def _assign_ids(
    submissions: Sequence[Submission], by_key: dict[str, int], last_id: int
) -> tuple[list[int], NewJobs]:
    """Returns each submission's id and the new jobs, whose keys it adds to `by_key`."""
    job_ids = []
    added: NewJobs = {}
    for submission in submissions:
        key, next_id = submission.job.key, last_id + len(added) + 1
        job_id = next_id if key is None else by_key.setdefault(key, next_id)
        if job_id == next_id:
            added[job_id] = submission
        job_ids.append(job_id)
    return job_ids, added


def _earlier_states(tx: Transaction, added: NewJobs, by_key: dict[str, int]) -> dict[int, JobState]:
    """Returns the states of earlier jobs that the new ones wait for.

    Their rows are locked, so that none ends unnoticed.
    """
    named = {job_id for new in added.values() for job_id in new.job.after}
    named |= {by_key[key] for new in added.values() for key in new.after_keys if key in by_key}
    query = f"SELECT id, {gates.STATE_FOR_DEPENDENTS} FROM jobs WHERE id IN (...) {{for_update}}"
    rows = rows_among(tx, query, possible_ids(sorted(named)))
    return {job_id: JobState(state) for job_id, state in rows}


def _resolve(
    job_id: int,
    new: Submission,
    by_key: dict[str, int],
    earlier: dict[int, JobState],
    batch_name: str,
) -> Submission:
    """Fills in what depends on ids: the jobs to wait for, the branch and the batch's name."""
    job = new.job
    if job.after or new.after_keys:
        if unknown := [str(after) for after in job.after if after not in earlier]:
            raise _refusal(new, f"after: there is no job {some_of(unknown)}")
        if unknown := [repr(key) for key in new.after_keys if key not in by_key]:
            raise _refusal(new, f"after: no job has the key {some_of(unknown)}")
        after = [*job.after, *(by_key[key] for key in new.after_keys)]
        job = replace(job, after=list(dict.fromkeys(after)))
    if job.traits.publishes and job.branch is None and not job.pr:
        job = replace(job, branch=f"executor/job-{job_id}")
    if new.wants_batch and not job.batch:
        job = job.in_batch(batch_name)
    return new if job is new.job else replace(new, job=job)


def _refuse_cycles(added: NewJobs) -> None:
    graph = {job_id: new.job.after for job_id, new in added.items() if new.after_keys}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = sorted(set(error.args[1]))
        keys = some_of([repr(added[job_id].job.key) for job_id in cycle])
        raise _refusal(added[cycle[0]], f"after: a cycle of waiting runs through {keys}") from None


def _stack(tx: Transaction, added: NewJobs) -> None:
    """Sets each stacked job's base to the branch of the job that it runs after."""
    for job_id, new in added.items():
        if not new.job.stack or new.job.traits.follows:
            continue
        if len(new.job.after) != 1:
            raise _refusal(new, "stack: needs exactly one job in after")
        [after] = new.job.after
        below = added[after].job if after in added else read.job(tx, after)
        if below.repo != new.job.repo or not below.branch or below.branch == new.job.branch:
            raise _refusal(new, f"stack: job {after} has no other branch in this repository")
        added[job_id] = replace(new, job=replace(new.job, base=below.branch))


def _insert(
    tx: Transaction,
    added: NewJobs,
    earlier: dict[int, JobState],
    by: Sequence[str],
    parent: int | None,
) -> None:
    lanes = {job_id: _lane(new) for job_id, new in added.items()}
    tx.change(
        "UPDATE job_counter SET last_id = ?, first_submitted_at = coalesce(first_submitted_at, ?)",
        max(added),
        tx.now,
    )
    tx.change_each(
        """INSERT INTO jobs (state, submitted_at, parent, id, repo, key, gate, priority, needs,
                             lane, unmet, batch)
           VALUES ('queued', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        ((tx.now, parent, id, *_columns(new, lanes[id], earlier, by)) for id, new in added.items()),
    )
    tx.change_each(
        "INSERT INTO specs (job_id, spec, submitters) VALUES (?, ?, ?)",
        ((job_id, encode_job(new.job), " ".join(by)) for job_id, new in added.items()),
    )
    tx.change_each(
        "INSERT INTO dependencies (job_id, after_id) VALUES (?, ?)",
        ((job_id, after) for job_id, new in added.items() for after in new.job.after),
    )
    delayed = (each for each in added.items() if each[1].job.not_before)
    gates.delay(tx, ((job_id, new.job.earliest_start) for job_id, new in delayed))
    gates.pass_turns(tx, lanes.values())
    for job_id, state in earlier.items():
        if state in gates.DEAD_ENDS:
            gates.fail_dependents(tx, job_id, state)


def _columns(
    new: Submission, lane: str | None, earlier: dict[int, JobState], by: Sequence[str]
) -> Row:
    job = new.job
    unmet = sum(earlier.get(after) is not JobState.SUCCEEDED for after in job.after)
    repo, gate = new.repo_identity or job.repo, gates.first_gate(unmet, lane)
    needs = encode_needs(job, *(by and job.needs_from(by)))
    return repo, job.key, gate, job.priority, needs, lane, unmet, job.batch


def _lane(new: Submission) -> str | None:
    """Names the line in which jobs on one branch take turns, or None if the job needs no turn."""
    repository = new.repo_identity or new.job.repo
    # A branch's name holds no colon, so no two pairs are spelled alike.
    branch = new.job.branch or (new.job.pr and f"pull {new.job.pr}")
    if not branch and is_of_a_schedule(new.job.batch):
        return f"runs of {new.job.batch}"  # A run that is retried must not overlap a later one.
    takes_turns = repository and branch and not new.job.traits.follows
    return f"{repository}:{branch}" if takes_turns else None


def _refusal(new: Submission, cause: str) -> InputError:
    return InputError(f"{new.place}: {cause}" if new.place else cause)


def _is_allowed(job: Job, parent: Job) -> bool:
    """Says whether a follow-up stays within what its parent's `until` asked for."""
    if parent.until is None or job.until not in (None, parent.until):
        return False
    if job.traits.proof is Proof.PULL_MERGED:
        return parent.until is Until.MERGED
    return job.traits.start is Start.PULL


def _refuse_pointless_retry(tx: Transaction, job_id: int, retried: dict[int, JobState]) -> None:
    state = retried[job_id]
    if state not in RETRIABLE:
        stands = "has succeeded" if state is JobState.SUCCEEDED else f"is {state}"
        raise InputError(
            f"job {job_id} {stands}: only a failed, cancelled or parked job is retried"
        )
    for after, ending in gates.dead_dependencies(tx, job_id):
        if objection := gates.objection(tx, after):
            raise InputError(
                f"job {job_id} is not retried, and must be submitted anew: it runs after job "
                f"{after}, which {objection}"
            )
        if after not in retried:
            raise InputError(
                f"job {job_id} runs after job {after}, which {gates.ended_as(ending)}: "
                f"retry job {after} with it"
            )


def amend(
    tx: Transaction, job_id: int, note: str | None, timeout: float | None, by: Sequence[str]
) -> None:
    """Gives a job that is being retried its note and, where one is given, a new timeout."""
    tx.change("UPDATE specs SET note = ? WHERE job_id = ?", note and storable(note), job_id)
    if timeout is not None:
        spec = encode_job(replace(read.job(tx, job_id), timeout=timeout))
        tx.change("UPDATE specs SET spec = ? WHERE job_id = ?", spec, job_id)
    if note and by:  # A note is part of the worker's input.
        add_submitters(tx, job_id, by)


def _submitters(tx: Transaction, job_id: int) -> list[str]:
    return str(tx.rows("SELECT submitters FROM specs WHERE job_id = ?", job_id)[0][0]).split()


def add_submitters(tx: Transaction, job_id: int, more: Sequence[str]) -> None:
    """Records that these tokens have had a say in what the job runs."""
    job, names = read.job(tx, job_id), sorted({*_submitters(tx, job_id), *more})
    tx.change("UPDATE specs SET submitters = ? WHERE job_id = ?", " ".join(names), job_id)
    [(needs,)] = tx.rows("SELECT needs FROM jobs WHERE id = ?", job_id)
    needs = encode_needs(job, *job.needs_from(names), *decode_needs(needs) & {CURRENT_HOST})
    tx.change("UPDATE jobs SET needs = ? WHERE id = ?", needs, job_id)


def pass_turns_of(tx: Transaction, job_ids: list[int]) -> None:
    """Passes the turn on each of these jobs' lanes."""
    rows = rows_among(tx, "SELECT lane FROM jobs WHERE id IN (...)", job_ids)
    gates.pass_turns(tx, (lane for (lane,) in rows))
