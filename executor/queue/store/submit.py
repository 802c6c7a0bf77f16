"""Queue a batch of jobs, all or none."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from executor.model.errors import InputError, some_of
from executor.model.job import Job, JobState, Submission
from executor.queue.db.protocol import Row, Transaction, rows_among
from executor.queue.store import gates, read
from executor.queue.store.columns import encode_job, encode_needs, possible_ids

Batch = dict[int, Submission]  # The jobs that are new to the queue, by the ids that they get.


def submit(
    tx: Transaction, submissions: Sequence[Submission], parent: int | None = None
) -> list[int]:
    # The counter's lock also keeps two submitters from both finding a key unknown.
    [(last_id,)] = tx.rows("SELECT last_id FROM job_counter {for_update}")
    by_key = _known_keys(tx, submissions)
    job_ids, batch = _assign_ids(submissions, by_key, last_id)
    if batch:
        earlier = _earlier_states(tx, batch, by_key)
        batch = {id: _resolve(id, new, by_key, earlier) for id, new in batch.items()}
        _refuse_cycles(batch)
        _stack(tx, batch)
        _insert(tx, batch, earlier, parent)
    return job_ids


def _known_keys(tx: Transaction, submissions: Sequence[Submission]) -> dict[str, int]:
    keys = (key for new in submissions for key in (new.job.key, *new.after_keys) if key is not None)
    return dict(rows_among(tx, "SELECT key, id FROM jobs WHERE key IN (...)", keys))


def _assign_ids(
    submissions: Sequence[Submission], by_key: dict[str, int], last_id: int
) -> tuple[list[int], Batch]:
    """Adds the keys of new jobs to `by_key`."""
    job_ids = []
    batch: Batch = {}
    for submission in submissions:
        key, next_id = submission.job.key, last_id + len(batch) + 1
        job_id = next_id if key is None else by_key.setdefault(key, next_id)
        if job_id == next_id:
            batch[job_id] = submission
        job_ids.append(job_id)
    return job_ids, batch


def _earlier_states(tx: Transaction, batch: Batch, by_key: dict[str, int]) -> dict[int, JobState]:
    """Of the jobs already queued that the batch waits for, locked so that none ends unnoticed."""
    named = {job_id for new in batch.values() for job_id in new.job.after}
    named |= {by_key[key] for new in batch.values() for key in new.after_keys if key in by_key}
    query = "SELECT id, state FROM jobs WHERE id IN (...) {for_update}"
    rows = rows_among(tx, query, possible_ids(sorted(named)))
    return {job_id: JobState(state) for job_id, state in rows}


def _resolve(
    job_id: int, new: Submission, by_key: dict[str, int], earlier: dict[int, JobState]
) -> Submission:
    """Fill in what depends on ids: the jobs to wait for, and the branch."""
    job = new.job
    if unknown := [str(after) for after in job.after if after not in earlier]:
        raise _refusal(new, f"after: there is no job {some_of(unknown)}")
    if unknown := [repr(key) for key in new.after_keys if key not in by_key]:
        raise _refusal(new, f"after: no job has the key {some_of(unknown)}")
    if job.after or new.after_keys:
        after = [*job.after, *(by_key[key] for key in new.after_keys)]
        job = replace(job, after=list(dict.fromkeys(after)))
    if job.traits.publishes and job.branch is None and not job.pr:
        job = replace(job, branch=f"executor/job-{job_id}")
    return new if job is new.job else replace(new, job=job)


def _refuse_cycles(batch: Batch) -> None:
    graph = {job_id: new.job.after for job_id, new in batch.items() if new.after_keys}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = sorted(set(error.args[1]))
        keys = some_of([repr(batch[job_id].job.key) for job_id in cycle])
        raise _refusal(batch[cycle[0]], f"after: a cycle of waiting runs through {keys}") from None


def _stack(tx: Transaction, batch: Batch) -> None:
    """A stacked job's base is the branch of the job that it runs after."""
    for job_id, new in batch.items():
        if not new.job.stack or new.job.traits.follows:
            continue
        if len(new.job.after) != 1:
            raise _refusal(new, "stack: needs exactly one job in after")
        [after] = new.job.after
        below = batch[after].job if after in batch else read.get(tx, after).job
        if below.repo != new.job.repo or not below.branch or below.branch == new.job.branch:
            raise _refusal(new, f"stack: job {after} has no other branch in this repository")
        batch[job_id] = replace(new, job=replace(new.job, base=below.branch))


def _insert(
    tx: Transaction, batch: Batch, earlier: dict[int, JobState], parent: int | None
) -> None:
    lanes = {job_id: _lane(new) for job_id, new in batch.items()}
    tx.change(
        "UPDATE job_counter SET last_id = ?, first_submitted_at = coalesce(first_submitted_at, ?)",
        max(batch),
        tx.now,
    )
    tx.change_each(
        """INSERT INTO jobs (state, submitted_at, parent, id, repo, key, gate, priority, needs,
                             lane, unmet)
           VALUES ('queued', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            (
                tx.now,
                parent,
                id,
                new.repo_identity or new.job.repo,
                *_columns(new.job, lanes[id], earlier),
            )
            for id, new in batch.items()
        ),
    )
    tx.change_each(
        "INSERT INTO specs (job_id, spec) VALUES (?, ?)",
        ((job_id, encode_job(new.job)) for job_id, new in batch.items()),
    )
    tx.change_each(
        "INSERT INTO dependencies (job_id, after_id) VALUES (?, ?)",
        ((job_id, after) for job_id, new in batch.items() for after in new.job.after),
    )
    gates.pass_turns(tx, lanes.values())
    for job_id, state in earlier.items():
        if state in gates.DEAD_ENDS:
            gates.fail_dependents(tx, job_id, state)


def _columns(job: Job, lane: str | None, earlier: dict[int, JobState]) -> Row:
    unmet = sum(earlier.get(after) is not JobState.SUCCEEDED for after in job.after)
    return job.key, gates.first_gate(unmet, lane), job.priority, encode_needs(job), lane, unmet


def _lane(new: Submission) -> str | None:
    repository = new.repo_identity or new.job.repo
    # A branch's name holds no colon, so no two pairs are spelled alike.
    branch = new.job.branch or (new.job.pr and f"pull {new.job.pr}")
    takes_turns = repository and branch and not new.job.traits.follows
    return f"{repository}:{branch}" if takes_turns else None


def _refusal(new: Submission, cause: str) -> InputError:
    return InputError(f"{new.place}: {cause}" if new.place else cause)
