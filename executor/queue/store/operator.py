"""The operator's `cancel`, `retry`, `hold` and `release`."""

from collections.abc import Sequence
from dataclasses import replace

from executor.model.errors import ErrorKind, InputError
from executor.model.job import JobState
from executor.queue.db.protocol import Transaction, checked, rows_among
from executor.queue.store import follow_ups, gates, read
from executor.queue.store.columns import decode_job, encode_job, storable

RETRIABLE = (JobState.FAILED, JobState.CANCELLED, JobState.PARKED)


def cancel(tx: Transaction, job_ids: Sequence[int]) -> None:
    states = read.states(tx, job_ids, lock=True)
    tx.change_each(
        """UPDATE jobs SET stop_requested = 1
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
        follow_ups.wake_parent(tx, job_id)
    _pass_turns(tx, idle)
    # Cancelling a `follow` must also stop the merge that it has just queued.
    query = "SELECT id FROM jobs WHERE parent IN (...) AND state IN ('queued', 'running')"
    unfinished = [job_id for job_id, state in states.items() if state is not JobState.SUCCEEDED]
    if offspring := [child for (child,) in rows_among(tx, query, unfinished)]:
        cancel(tx, offspring)


def retry(tx: Transaction, job_ids: Sequence[int], note: str | None, timeout: float | None) -> None:
    checked([timeout])
    states = read.states(tx, job_ids, lock=True)
    for job_id in states:
        _refuse_pointless_retry(tx, job_id, states)
    tx.change_each(
        f"""UPDATE jobs SET state = 'queued', gate = {gates.FIRST_GATE}, not_before = 0,
                retried_after = last_attempt, charged = 0, hand_backs = 0, stop_requested = 0,
                finished_at = NULL, error_kind = NULL, error_message = NULL, failed_by = NULL
            WHERE id = ? AND state IN ('failed', 'cancelled', 'parked')""",
        ((job_id,) for job_id in states),
    )
    for job_id in states:
        _amend(tx, job_id, note, timeout)
        gates.keep_for_its_host(tx, job_id)
    _pass_turns(tx, list(states))


def hold(tx: Transaction, job_ids: Sequence[int], held: bool) -> None:
    """Releasing a job that is parked for its hold queues it again, to open its pull request."""
    for record in [read.get(tx, job_id) for job_id in read.states(tx, job_ids, lock=True)]:
        if held and not record.job.traits.opens_pull:
            raise InputError(
                f"job {record.id} is a {record.job.type} job, which opens no pull request"
            )
        if held and record.state is JobState.SUCCEEDED:
            raise InputError(f"job {record.id} has already succeeded")
        tx.change("UPDATE jobs SET held = ? WHERE id = ?", int(held), record.id)
        if not held and record.error_kind is ErrorKind.HELD:
            retry(tx, [record.id], None, None)


def _refuse_pointless_retry(tx: Transaction, job_id: int, retried: dict[int, JobState]) -> None:
    state = retried[job_id]
    if state not in RETRIABLE:
        stands = "has succeeded" if state is JobState.SUCCEEDED else f"is {state}"
        raise InputError(
            f"job {job_id} {stands}: only a failed, cancelled or parked job is retried"
        )
    for after, ending in gates.dead_dependencies(tx, job_id):
        if after not in retried:
            raise InputError(
                f"job {job_id} runs after job {after}, which {gates.ended_as(ending)}: "
                f"retry job {after} with it"
            )


def _amend(tx: Transaction, job_id: int, note: str | None, timeout: float | None) -> None:
    tx.change("UPDATE specs SET note = ? WHERE job_id = ?", note and storable(note), job_id)
    if timeout is not None:
        [(spec,)] = tx.rows("SELECT spec FROM specs WHERE job_id = ?", job_id)
        spec = encode_job(replace(decode_job(spec), timeout=timeout))
        tx.change("UPDATE specs SET spec = ? WHERE job_id = ?", spec, job_id)


def _pass_turns(tx: Transaction, job_ids: list[int]) -> None:
    rows = rows_among(tx, "SELECT lane FROM jobs WHERE id IN (...)", job_ids)
    gates.pass_turns(tx, (lane for (lane,) in rows))
