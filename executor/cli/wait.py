"""What the commands that queue or wait for jobs tell the user, and how they exit."""

from collections.abc import Sequence
from contextlib import suppress

from executor.cli.app import EXIT_FAILED, EXIT_TIMEOUT, App
from executor.cli.describe import job_ending
from executor.cli.output import say
from executor.client.waiting import WaitTimeout, await_ends, deadline_in, unfinished
from executor.model.errors import InputError
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.queue.protocol import Queue, QueueError

MOST_EXPLAINED = 20


def await_jobs(app: App, job_ids: Sequence[int], timeout: float | None = None) -> int:
    """Waits until all have ended, says what went wrong, and returns the exit code."""
    # `Client.wait_many` would also read the record of every job in a large batch.
    queue = app.client.retried_reads(timeout)
    states = await_ends(queue, job_ids, deadline_in(timeout))
    for job_id in _worth_reading(queue, [id for id, state in states.items() if state.ended]):
        tell_attention(queue, queue.get(job_id))
    failed = [id for id, state in states.items() if state.ended and state is not JobState.SUCCEEDED]
    for job_id in failed[:MOST_EXPLAINED]:
        say(job_ending(queue.get(job_id)))
    if len(failed) > MOST_EXPLAINED:
        say(f"{len(failed) - MOST_EXPLAINED} more did not succeed.")
    if pending := unfinished(states):
        say(str(WaitTimeout(pending)))
        return EXIT_TIMEOUT
    return EXIT_FAILED if failed else 0


def tell_attention(queue: Queue, record: JobRecord) -> None:
    """Says what a job calls attention to, and for a `follow`, what its repairs do."""
    repairs = []
    for child in record.children if record.job.traits.follows else ():
        with suppress(InputError):  # It has expired and been forgotten.
            repairs.append(queue.get(child))
    told = {item.text: each.id for each in (record, *repairs) for item in each.attention}
    for text, job_id in told.items():
        say(f"Attention, job {job_id}: {text}")


def _worth_reading(queue: Queue, ended: list[int]) -> list[int]:
    """Returns all of a few jobs, and of a large batch only those that need a person."""
    if len(ended) <= MOST_EXPLAINED:
        return ended
    return sorted(set(queue.flagged(queue.get(min(ended)).submitted_at)).intersection(ended))


def warn_if_unserved(app: App) -> None:
    """Says so if no supervisor would run a queued job."""
    # The jobs are queued, and a failure here would have the user submit them again.
    with suppress(QueueError):
        if app.client.is_served():
            return
        if app.settings.queue:
            say("No host works on this queue. Jobs stay queued until one does.")
        else:
            home = app.home.path
            say(f"No supervisor serves {home}. Jobs stay queued until `executor run` starts.")
