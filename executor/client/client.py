"""The client, through which Python programs and the commands submit and steer jobs.

The queue has the primitive operations. The client adds what every user of them would otherwise
repeat: validation, the true reason why a job waits, waiting, and following logs. The methods that
`docs/how-to/python.rst` lists are public. The rest serve the commands, and may change.
"""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from executor.client import waiting
from executor.client.connection import Connection
from executor.config.home import Home
from executor.config.load import load_settings
from executor.config.settings import Settings
from executor.host.control import supervisor_pid
from executor.model.advice import explained
from executor.model.errors import InputError
from executor.model.exchange import HostRecord
from executor.model.fields import MAX_PROMPT, MAX_SAID, filled, integer
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord
from executor.model.quantities import parse_delay, parse_duration
from executor.queue.protocol import Queue, QueueError

if TYPE_CHECKING:
    from executor.client.job_fields import Duration, JobFields, Location
    from executor.client.logs import Event
    from executor.client.patch import Patch
    from executor.client.saved_work import SavedWork

T = TypeVar("T")


def connect(*, config: Location | None = None, home: Location | None = None) -> Client:
    """Returns a client of the queue that the commands would use.

    `config` and `home` stand for the commands' `--config` and `--home`.
    """
    client = Client(load_settings(Path(config) if config else None, home=home))
    client._connection.open()  # Settings that cannot work are refused now, not at the first call.
    return client


class Client:
    """Submits, reads and steers the jobs of one queue. Threads and forked children may share it."""

    def __init__(
        self, settings: Settings, on_outage: Callable[[QueueError], None] | None = None
    ) -> None:
        """`on_outage` is called when a wait loses the queue and starts to try again."""
        self.settings, self._on_outage = settings, on_outage
        self._connection = Connection(settings)
        self.queue = cast(Queue, self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Jobs go on."""
        self._connection.close()

    def submit(self, /, **fields: Unpack[JobFields]) -> int:
        """Queues a job and returns its id. A `key` that is already known gives that job's id."""
        return self.queue.submit(self.prepare([("", _as_in_a_file(fields))]))[0]

    def submit_many(self, jobs: Iterable[JobFields]) -> builtins.list[int]:
        """Queues all of the jobs or none, and returns their ids in the same order."""
        placed = ((f"job {number}", _as_in_a_file(job)) for number, job in enumerate(jobs, 1))
        return self.queue.submit(self.prepare(placed))

    def submit_file(self, path: Location) -> builtins.list[int]:
        """Queues all the jobs of a JSON, JSON Lines or TOML file or none, and returns their ids."""
        from executor.config.job_file import read_jobs

        return self.queue.submit(self.prepare(read_jobs(os.fspath(path))))

    def get(self, job_id: int) -> JobRecord:
        """Returns a job as it stands, with its attempts and their evidence."""
        return self.with_reasons([self.queue.get(_job_id(job_id))])[0]

    def list(
        self, *, state: JobState | str | None = None, limit: int | None = None
    ) -> builtins.list[JobRecord]:
        """Returns all the jobs, or the newest `limit`, oldest first."""
        state, limit = _optional("state", JobState, state), _optional("limit", _positive, limit)
        return self.with_reasons(self.queue.jobs(state=state, limit=limit))

    def counts(self) -> dict[JobState, int]:
        """Returns how many jobs are in each state."""
        return dict.fromkeys(JobState, 0) | self.queue.counts()

    def wait(
        self, job_id: int, *, timeout: Duration | None = None, follow: bool = True
    ) -> JobRecord:
        """Returns a job once it has ended, in whichever state. Raises `WaitTimeout` on timeout.

        A job with `until` hands its pull request on to a `follow` job. Unless `follow` is false,
        that one is waited for too and returned, since its state says whether `until` was reached.
        """
        return self.wait_many([job_id], timeout=timeout, follow=follow)[0]

    def wait_many(
        self, job_ids: Iterable[int], *, timeout: Duration | None = None, follow: bool = True
    ) -> builtins.list[JobRecord]:
        """Waits as `wait` does, with one timeout for all, and returns a record for each id."""
        seconds, awaited = _optional("timeout", parse_delay, timeout), _job_ids(job_ids)
        queue, deadline = self.retried_reads(seconds), waiting.deadline_in(seconds)
        while True:
            if pending := waiting.unfinished(waiting.await_ends(queue, awaited, deadline)):
                raise waiting.WaitTimeout(pending)
            records = [queue.get(job_id) for job_id in awaited]
            last = [waiting.follow_of(each) or each.id for each in records] if follow else awaited
            # Somebody may have retried a job since it was seen to end.
            if last == awaited and all(record.state.ended for record in records):
                return records
            awaited = last

    def cancel(self, *job_ids: int) -> dict[int, JobState]:
        """Cancels jobs, and returns their states. One that still runs has been told to stop."""
        self.queue.cancel(_job_ids(job_ids))
        return self.queue.states(job_ids)

    def retry(
        self, *job_ids: int, note: str | None = None, timeout: Duration | None = None
    ) -> None:
        """Queues failed, cancelled or parked jobs again, from their checkpoints.

        The worker is told the `note`. `timeout` replaces that of each attempt. A job that was
        cancelled and is still stopping is queued once it has stopped.
        """
        self.queue.retry(
            _job_ids(job_ids),
            note=_optional("note", lambda text: filled(text, MAX_PROMPT), note),
            timeout=_optional("timeout", parse_duration, timeout),
        )

    def say(self, job_id: int, text: str) -> None:
        """Tells the agent of a running or queued job something. It is delivered once."""
        self.queue.say(_job_id(job_id), _checked("text", _said, text))

    def answer(self, job_id: int, text: str) -> None:
        """Answers the question that a job is parked for. Its worker then goes on."""
        self.queue.answer(_job_id(job_id), _checked("text", _said, text))

    def hold(self, *job_ids: int) -> None:
        """Withholds jobs' pull requests. They push their work, and are parked until released."""
        self.queue.hold(_job_ids(job_ids), True)

    def release(self, *job_ids: int) -> None:
        """Lets held jobs open their pull requests."""
        self.queue.hold(_job_ids(job_ids), False)

    def logs(
        self, job_id: int, *, attempt: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """Returns the output of a job's latest attempt, or of the given one, in parts.

        With `follow` it goes on until the job has ended, or the given attempt has.
        """
        from executor.client.logs import find_attempt, log_parts

        record = self.queue.get(_job_id(job_id))
        chosen = find_attempt(record, _optional("attempt", _positive, attempt), "attempt")
        if follow:
            return (event for event in self.events(record, attempt) if isinstance(event, bytes))
        return log_parts(self.queue, job_id, chosen.number) if chosen else iter(())

    def diff(self, job_id: int, *, attempt: int | None = None) -> Patch:
        """Returns a job's latest work or one attempt's, published or not, as a patch."""
        from executor.client.patch import Patch

        work = self.saved_work(job_id, attempt)
        lines, is_cut = work.patch(binary=True)
        return Patch(work.commit, b"".join(lines), is_cut)

    def checkout(self, job_id: int, folder: Location, *, attempt: int | None = None) -> None:
        """Clones a job's latest work, or one attempt's, into a new or empty folder."""
        self.saved_work(job_id, attempt).clone(Path(folder), "folder")

    def hosts(self) -> builtins.list[HostRecord]:
        """Returns the hosts that have worked on this queue."""
        return self.queue.hosts()

    def drain(self, host: str, *, wait: bool = True) -> None:
        """Has the supervisor of a host, given by its name or id, finish its jobs and exit."""
        self.queue.drain(host)
        back_off = waiting.BackOff()
        while wait and any(
            host in (each.name, each.id) and each.state in ("draining", "stopping")
            for each in self.hosts()
        ):
            back_off.sleep()

    def pause(self, host: str) -> None:
        """Has a host, given by its name or id, claim no jobs until `unpause`. Its jobs go on."""
        self.queue.pause(host, True)

    def unpause(self, host: str) -> None:
        """Has a paused host claim jobs again."""
        self.queue.pause(host, False)

    def is_served(self) -> bool:
        """Returns whether a supervisor runs: on this home or, for a server's queue, on any host."""
        if self.settings.queue:
            return any(host.is_present for host in self.hosts())
        return supervisor_pid(Home(self.settings.home)) is not None

    # The commands use the methods below. They are not public.

    def prepare(self, raw_jobs: Iterable[tuple[str, object]]) -> builtins.list[Submission]:
        """Validates jobs, fills in their defaults and binds them to their pull requests.

        Each comes with the place where it was written, which leads any error about it.
        """
        from executor.config.submissions import to_submissions

        submissions = to_submissions(raw_jobs, self.settings)
        if not any(submission.job.pr for submission in submissions):
            return submissions
        from executor.client.binding import with_pull

        return [with_pull(submission, self.settings) for submission in submissions]

    def with_reasons(self, records: builtins.list[JobRecord]) -> builtins.list[JobRecord]:
        """Fills in what the jobs that are ready to run wait for, which only the hosts can tell."""
        if not any(record.ready for record in records):
            return records
        # A supervisor that was killed has not told the queue so. On one host, its lock tells.
        is_shared = self.settings.queue or self.settings.database
        hosts = self.hosts() if is_shared or self.is_served() else []
        return [explained(record, hosts) for record in records]

    def events(self, record: JobRecord, only_attempt: int | None = None) -> Iterator[Event]:
        """Follows a job as `logs.follow_job` describes, sitting out a restart of the server."""
        from executor.client.logs import follow_job

        return follow_job(self.retried_reads(), record, only_attempt)

    def saved_work(
        self, job_id: int, attempt: int | None = None, argument: str = "attempt"
    ) -> SavedWork:
        """Finds a job's latest work or one attempt's. An error about that names `argument`."""
        from executor.client.logs import find_attempt
        from executor.client.saved_work import SavedWork

        record, number = self.queue.get(_job_id(job_id)), _optional(argument, _positive, attempt)
        chosen = find_attempt(record, number, argument) if number else None
        return SavedWork(self.settings, self.queue, record, chosen)

    def retried_reads(self, timeout: float | None = None) -> Queue:
        """Returns the queue for reading through an outage, until `timeout` from now at most."""
        deadline = waiting.deadline_in(timeout)
        return cast(Queue, waiting.RetriedReads(self.queue, self._on_outage, deadline))


def _as_in_a_file(value: object) -> object:
    """Turns paths, tuples and the like into the plain values that a job file would hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return {name: _as_in_a_file(each) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_as_in_a_file(each) for each in value]
    return value


def _checked(name: str, read: Callable[[Any], T], value: object) -> T:
    """Reads an argument by the rule that the commands apply to it, and names it in a refusal."""
    try:
        return read(_as_in_a_file(value))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _optional(name: str, read: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else _checked(name, read, value)


def _said(value: object) -> str:
    return filled(value, MAX_SAID)


def _positive(value: object) -> int:
    return integer(value, least=1)


def _job_id(value: int) -> int:
    return _checked("job id", _positive, value)


def _job_ids(values: Iterable[int]) -> list[int]:
    return [_job_id(value) for value in values]
