"""This module does what the operator asks of a job's worker: `say` and `answer`."""

from collections.abc import Sequence

from executor.model.errors import ErrorKind, InputError
from executor.model.job import CURRENT_HOST, JobState
from executor.model.job_type import Worker
from executor.model.outcome import JobRecord, MessageKind
from executor.queue.db.protocol import Transaction
from executor.queue.store import gates, messages, operator, read
from executor.queue.store.columns import decode_needs

MOST_MESSAGES = 200  # Every claim of the job carries them all.


def say(tx: Transaction, job_id: int, text: str, by: Sequence[str] = ()) -> None:
    """Leaves a message for a running or queued job's agent. Refuses one that none would hear."""
    record = _locked(tx, job_id)
    if not record.job.agent or record.job.traits.worker is not Worker.ANY:
        raise InputError(f"job {job_id} has no agent at work on a task, so nothing would hear this")
    if record.state.ended:
        raise InputError(f"job {job_id} {_standing(record)}")
    if record.stop_requested and tx.rows(
        "SELECT 1 FROM jobs WHERE id = ? AND retry_requested = 0", job_id
    ):
        raise InputError(f"job {job_id} was cancelled and is stopping: use `retry --note`")
    query = """SELECT h.name, h.offers FROM attempts a JOIN hosts h ON h.id = a.host_id
               WHERE a.job_id = ? AND a.status = 'running'"""
    for host, offers in tx.rows(query, job_id):
        if CURRENT_HOST not in decode_needs(offers):
            raise InputError(
                f"job {job_id} runs on {host}, whose version 0.1.0 cannot pass a message on: "
                "cancel the job, and retry it with a note"
            )
    if len(record.messages) >= MOST_MESSAGES:
        raise InputError(f"job {job_id} has had {MOST_MESSAGES} messages, and takes no more")
    _add(tx, record, MessageKind.SAY, text, by)


def answer(tx: Transaction, job_id: int, text: str, by: Sequence[str] = ()) -> None:
    """Queues a job that is parked for a question.

    Unlike a retry, this gives it neither its attempts nor its spending cap anew.
    """
    record = _locked(tx, job_id)
    if record.error_kind is not ErrorKind.QUESTION:
        raise InputError(f"job {job_id} has no open question: it {_standing(record)}")
    _add(tx, record, MessageKind.ANSWER, text, by)
    tx.change(
        f"""UPDATE jobs SET state = 'queued', gate = {gates.FIRST_GATE}, not_before = 0,
                hand_backs = 0, finished_at = NULL, error_kind = NULL, error_message = NULL
            WHERE id = ? AND state = 'parked'""",
        job_id,
    )
    gates.keep_for_its_host(tx, job_id)
    operator.pass_turns_of(tx, [job_id])


def _locked(tx: Transaction, job_id: int) -> JobRecord:
    read.states(tx, [job_id], lock=True)
    return read.get(tx, job_id)


def _add(
    tx: Transaction, record: JobRecord, kind: MessageKind, text: str, by: Sequence[str]
) -> None:
    if by:  # The text is part of the worker's input.
        operator.add_submitters(tx, record.id, by)
    messages.add(tx, record.id, kind, text, " ".join(by) or None, record.question)


def _standing(record: JobRecord) -> str:
    """Says what state the job is in, and how to reach its worker in that state."""
    if record.error_kind is ErrorKind.QUESTION:
        return "waits for an answer to its question: use `answer`"
    if record.state is JobState.SUCCEEDED:
        return "has succeeded"
    return f"is {record.state}: use `{'retry --note' if record.state.ended else 'say'}`"
