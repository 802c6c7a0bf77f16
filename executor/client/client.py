"""The client, through which Python programs and the commands submit and steer jobs.

The queue has the primitive operations. The client adds what every user of them would otherwise
repeat: validation, the true reason why a job waits, waiting, and following logs. The methods that
`docs/reference/python.rst` lists are public. The rest serve the commands, and may change.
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
from executor.model.fields import MAX_LOCATION, MAX_PROMPT, MAX_SAID, filled, integer, trimmed
from executor.model.job import JobState, Submission, in_one_batch
from executor.model.outcome import JobRecord
from executor.model.quantities import parse_delay, parse_duration
from executor.model.selection import BatchRecord, JobFilter, ScheduleRecord
from executor.queue.protocol import Queue, QueueError

if TYPE_CHECKING:
    from executor.client.batches import BatchRow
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
        return self.queue.submit(self.prepare([("", _job_as_in_a_file(fields))]))[0]

    def submit_many(self, jobs: Iterable[JobFields]) -> builtins.list[int]:
        """Queues all of the jobs, as one batch, or none. Returns their ids in the same order."""
        placed = ((f"job {number}", _job_as_in_a_file(job)) for number, job in enumerate(jobs, 1))
        return self.queue.submit(in_one_batch(self.prepare(placed)))

    def submit_file(self, path: Location) -> builtins.list[int]:
        """Queues all the jobs of a JSON, JSON Lines or TOML file or none, and returns their ids."""
        from executor.config.job_file import read_jobs

        return self.queue.submit(in_one_batch(self.prepare(read_jobs(os.fspath(path)))))

    def submit_batch(
        self,
        /,
        *,
        repos: Sequence[Location] = (),
        tickets: Sequence[str] = (),
        all_repos: bool = False,
        **fields: Unpack[JobFields],
    ) -> str:
        """Queues a job for each repository and ticket, or none, and returns their batch's name."""
        repos, tickets = _checked("repos", _listed, repos), _checked("tickets", _listed, tickets)
        job = cast(dict[str, Any], _job_as_in_a_file(fields))
        job_ids = self.queue.submit(self.prepare_batch(job, repos, tickets, all_repos))
        if not (name := self.queue.get(max(job_ids)).job.batch):
            raise InputError("the jobs are queued, but the server is too old to keep batches")
        return name

    def get(self, job_id: int) -> JobRecord:
        """Returns a job as it stands, with its attempts and their evidence."""
        return self.with_reasons([self.queue.get(_job_id(job_id))])[0]

    def list(
        self,
        *,
        state: JobState | str | None = None,
        limit: int | None = None,
        repo: Location | None = None,
        batch: str | None = None,
    ) -> builtins.list[JobRecord]:
        """Returns all the jobs that match, or the newest `limit`, oldest first."""
        state, limit = _optional("state", JobState, state), _optional("limit", _positive, limit)
        among = self.job_filter(repo, batch)
        return self.with_reasons(self.queue.jobs(state=state, limit=limit, among=among))

    def batch(self, name: str) -> builtins.list[BatchRow]:
        """Returns a batch's table: a row for each job that was submitted, with its result."""
        from executor.client.batches import batch_rows

        return batch_rows(self.list(batch=_batch(name)))

    def batches(self, *, limit: int | None = None) -> builtins.list[BatchRecord]:
        """Returns all the batches, or the newest `limit`, oldest first."""
        return self.queue.batches(_optional("limit", _positive, limit))

    def schedules(self) -> builtins.list[ScheduleRecord]:
        """Returns the schedules of the settings, or the server's, with their last and next runs."""
        return self.queue.schedules(self.settings.schedules)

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

    def wait_batch(self, name: str, *, timeout: Duration | None = None) -> builtins.list[BatchRow]:
        """Waits as `wait` does for all of a batch, and returns its table."""
        seconds = _optional("timeout", parse_delay, timeout)
        queue, deadline = self.retried_reads(seconds), waiting.deadline_in(seconds)
        if pending := waiting.await_batch(queue, _batch(name), deadline):
            raise waiting.WaitTimeout(pending)
        return self.batch(name)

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
        self.queue.retry(_job_ids(job_ids), **_amendments(note, timeout))

    def cancel_batch(self, name: str) -> builtins.list[int]:
        """Cancels a batch's queued, running and parked jobs, and returns their ids."""
        return self.queue.cancel_batch(_batch(name))

    def retry_batch(
        self, name: str, *, note: str | None = None, timeout: Duration | None = None
    ) -> builtins.list[int]:
        """Retries a batch's failed, cancelled and parked jobs, and returns their ids.

        It leaves those that wait for an answer or a release, or for a job that is not retried.
        Unless a `timeout` is given, a job that ran out of time gets twice as much.
        """
        return self.queue.retry_batch(_batch(name), **_amendments(note, timeout))

    def say(self, job_id: int, text: str) -> None:
        """Tells the agent of a running or queued job something. It is delivered once."""
        self.queue.say(_job_id(job_id), _checked("text", _said, text))

    def answer(self, job_id: int, text: str) -> None:
        """Answers the question that a job is parked for. Its worker then goes on."""
        self.queue.answer(_job_id(job_id), _checked("text", _said, text))

    def hold(self, *job_ids: int) -> None:
        """Withholds jobs' pull requests and merges. They push, and are parked until released."""
        self.queue.hold(_job_ids(job_ids), True)

    def release(self, *job_ids: int) -> None:
        """Lets held jobs open or merge pull requests."""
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

    def prepare_batch(
        self,
        job: dict[str, Any],
        repos: Sequence[object],
        tickets: Sequence[object],
        all_repos: bool,
    ) -> builtins.list[Submission]:
        """Prepares a job for each repository and ticket."""
        from executor.config import campaigns

        if all_repos and repos:
            raise InputError("name the repositories or ask for all of them, not both")
        repos = campaigns.every_repo(self.settings) if all_repos else repos
        submissions = self.prepare(campaigns.spread(job, repos, tickets, sweep=all_repos))
        campaigns.refuse_twins(submissions)
        return in_one_batch(submissions, least=1)

    def job_filter(self, repo: Location | None = None, batch: str | None = None) -> JobFilter:
        """Returns the filter that the queue's readings take. Refuses an unknown batch."""
        batch = None if batch is None else _batch(batch)
        if batch and not self.queue.jobs(limit=1, among=JobFilter(batch=batch)):
            self.queue.batch_states(batch)  # It raises the error.
        if repo is None:
            return JobFilter(batch=batch)
        from executor.config.submissions import job_filter

        repo = _checked("repo", lambda text: trimmed(text, MAX_LOCATION), repo)
        return job_filter(self.settings, repo, batch)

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


def _job_as_in_a_file(job: object) -> object:
    """Converts as `_as_in_a_file` does, but for `not_before`, where seconds would be ambiguous."""
    if isinstance(job, Mapping) and "not_before" in job:
        return cast(dict[str, object], _as_in_a_file(job)) | {"not_before": job["not_before"]}
    return _as_in_a_file(job)


def _checked(name: str, read: Callable[[Any], T], value: object) -> T:
    """Reads an argument by the rule that the commands apply to it, and names it in a refusal."""
    try:
        return read(_as_in_a_file(value))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _optional(name: str, read: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else _checked(name, read, value)


def _amendments(note: object, timeout: object) -> dict[str, Any]:
    return {
        "note": _optional("note", lambda text: filled(text, MAX_PROMPT), note),
        "timeout": _optional("timeout", parse_duration, timeout),
    }


def _batch(name: object) -> str:
    return _checked("batch", trimmed, name)


def _listed(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("must be a list")
    return value


def _said(value: object) -> str:
    return filled(value, MAX_SAID)


def _positive(value: object) -> int:
    return integer(value, least=1)


def _job_id(value: int) -> int:
    return _checked("job id", _positive, value)


def _job_ids(values: Iterable[int]) -> list[int]:
    return [_job_id(value) for value in values]
