"""This module reaches a queue through `executor serve`.

`Line` makes each call. `RemoteDoorbell` holds the long poll that brings news.
"""

import os
import random
import threading
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import asdict

from executor.config.schedules import ScheduleSettings
from executor.config.settings import Settings
from executor.model.encoding import encode, storable
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, HostRecord, Reply, Request
from executor.model.intake import IntakeReply, IntakeRequest
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.model.selection import EVERY_JOB, BatchRecord, JobFilter, ScheduleRecord
from executor.queue.http import messages
from executor.queue.http.line import Line, ServerTooOld
from executor.queue.http.messages import LONGEST_POLL, Jobs, News, Poll
from executor.queue.protocol import Fate, JobStamp, QueueError, QueueRefused, TokenRefused

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
SLACK = 5.0
INTRODUCTION = 0.5  # A poll that names no host is woken by everything, so give the host a moment.
SHORTEST_EXCHANGE, LONGEST_EXCHANGE = 5.0, 30.0
SUBMIT_DEADLINE = 1800.0


class HttpQueue:
    """Implements `Queue` with one HTTP request for each method."""

    def __init__(self, settings: Settings) -> None:
        self._line = Line(settings)
        self._doorbell: RemoteDoorbell | None = None
        self._host_id: str | None = None

    @property
    def room(self) -> int:
        """Returns how many bytes of logs fit into one request."""
        return self._line.room

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        body = _encode(list(submissions))
        newer = sorted({name for each in submissions for name in each.job.newer_fields})
        # A server of 0.1.0 would drop these fields in silence, and it lacks this route.
        path = f"/submissions/{PROTOCOL}" if newer else "/submissions"
        try:
            answer = self._line.call(path, body, SUBMIT_DEADLINE, has_receipt=True)
            return self._decode(answer, list[int])
        except ServerTooOld as error:
            raise InputError(f"{', '.join(newer)}: {error}") from None

    def rehearse(self, submissions: Sequence[Submission]) -> list[int | None]:
        answer = self._line.call("/rehearsals", _encode(list(submissions)), SUBMIT_DEADLINE)
        return self._decode(answer, list[int | None])

    def exchange(self, request: Request, within: float = LONGEST_EXCHANGE) -> Reply:
        self._host_id = request.host.id
        if self._doorbell:
            self._doorbell.introduce(request.host.id)
        # A connection that died in silence must leave time to renew the leases on another.
        deadline = min(max(request.lease_seconds / 4, SHORTEST_EXCHANGE), within)
        return self._decode(
            self._line.call(f"/exchange/{PROTOCOL}", encode(request), deadline), Reply
        )

    def require_exchanges(self) -> None:
        """Raises if the server is too old for this version, or the way to it is barred."""
        try:
            self._line.call(f"/exchange/{PROTOCOL}", b"{}", SHORTEST_EXCHANGE)
        except (TokenRefused, QueueRefused):
            raise
        except (InputError, QueueError):  # It refuses an empty request, and an outage may pass.
            return

    def intake(self, request: IntakeRequest) -> IntakeReply:
        return self._decode(self._line.call("/intake", encode(request)), IntakeReply)

    def get(self, job_id: int) -> JobRecord:
        return self._get(f"/records/{job_id}", JobRecord)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        return self._decode(self._post("/states", Jobs(list(job_ids))), dict[int, JobState])

    def jobs(self, *, among: JobFilter = EVERY_JOB, **selection: object) -> list[JobRecord]:
        return self._get("/records", list[JobRecord], **selection, **asdict(among))

    def totals(self, since: float, among: JobFilter = EVERY_JOB) -> Totals:
        return self._get("/totals", Totals, since=since, **asdict(among))

    def flagged(self, since: float, among: JobFilter = EVERY_JOB) -> list[int]:
        try:
            return self._get("/flagged", list[int], since=since, **asdict(among))
        except ServerTooOld:  # It flags nothing.
            return []

    def published(self, since: float, limit: int, among: JobFilter = EVERY_JOB) -> list[int]:
        try:
            return self._get("/published", list[int], since=since, limit=limit, **asdict(among))
        except ServerTooOld:
            return []

    def diff(self, job_id: int, attempt: int | None = None) -> str | None:
        whose = "" if attempt is None else f"/attempts/{attempt}"
        return self._get(f"/jobs/{job_id}{whose}/diff", messages.Patch).diff

    def counts(self) -> dict[JobState, int]:
        return self._get("/counts", dict[JobState, int])

    def cancel(self, job_ids: Sequence[int]) -> None:
        self._post("/cancel", Jobs(list(job_ids)))

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        self._post("/retry", messages.Retry(list(job_ids), note and storable(note), timeout))

    def batches(self, limit: int | None) -> list[BatchRecord]:
        return self._get("/batches", list[BatchRecord], limit=limit or 0)

    def batch_states(self, name: str) -> dict[int, JobState]:
        return self._get("/batch/states", dict[int, JobState], name=name)

    def cancel_batch(self, name: str) -> list[int]:
        return self._decode(self._post("/batch/cancel", messages.Batch(name)), list[int])

    def retry_batch(
        self, name: str, *, note: str | None = None, timeout: float | None = None
    ) -> list[int]:
        message = messages.RetryBatch(name, note and storable(note), timeout)
        return self._decode(self._post("/batch/retry", message), list[int])

    def schedules(self, declared: Sequence[ScheduleSettings]) -> list[ScheduleRecord]:
        return self._get("/schedule-records", list[ScheduleRecord])

    def say(self, job_id: int, text: str) -> None:
        self._post("/say", messages.Words(job_id, text))

    def answer(self, job_id: int, text: str) -> None:
        self._post("/answer", messages.Words(job_id, text))

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        self._post("/hold", messages.Hold(list(job_ids), held))

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        return self._line.call(f"/jobs/{job_id}/attempts/{attempt}/log?offset={offset}")

    def hosts(self) -> list[HostRecord]:
        return self._get("/hosts", list[HostRecord])

    def drain(self, host: str) -> None:
        self._post("/drain", messages.Drain(host))

    def pause(self, host: str, paused: bool) -> None:
        self._post("/pause", messages.Pause(host, paused))

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        return self._get("/expired", list[int], age=age, after=after, limit=limit)

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        return self._decode(self._post("/forget", messages.Forget(list(job_ids), age)), list[int])

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        return self._decode(self._post("/fates", messages.Stamps(list(stamps))), list[Fate])

    def unpublished(self) -> list[int]:
        return self._get("/unpublished", list[int])

    def discard(self, job_ids: Sequence[int]) -> None:
        self._post("/discard", Jobs(list(job_ids)))

    def doorbell(self) -> int:
        self._doorbell = self._doorbell or RemoteDoorbell(self._line, self._host_id)
        return self._doorbell.descriptor

    def close(self) -> None:
        if self._doorbell:
            self._doorbell.close()
            self._doorbell = None
        self._line.close()

    def _get(self, path: str, shape: type[T], **query: object) -> T:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return self._decode(self._line.call(f"{path}?{given}"), shape)

    def _post(self, path: str, message: object) -> bytes:
        return self._line.call(path, _encode(message))

    def _decode(self, body: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=shape)
        except msgspec.DecodeError as error:
            cause = f"{self._line.url} does not answer as a queue does: {error}"
            raise QueueRefused(cause) from None


def _encode(message: object) -> bytes:
    """Encodes what a user asks for. Text that is not UTF-8 is refused, not altered in silence."""
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError as error:
        around = error.object[max(0, error.start - 30) : error.end + 30]
        raise InputError(f"the request holds text that is not UTF-8: {around!a}") from None


class RemoteDoorbell:
    """Makes `descriptor` readable whenever the server answers a long poll with news."""

    def __init__(self, line: Line, host_id: str | None) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._line, self._host_id, self._cursor = line, host_id, ""
        self._introduced, self._closed = threading.Event(), threading.Event()
        self._ringing = threading.Lock()
        if host_id is None:
            self._poll(0)  # Takes the cursor, so that no later change is missed.
        threading.Thread(target=self._listen, daemon=True).start()

    def introduce(self, host_id: str) -> None:
        """Names the host, so that later polls are answered only for news that concerns it."""
        if host_id != self._host_id:
            self._host_id, self._cursor = host_id, ""
            self._introduced.set()

    def close(self) -> None:
        with self._ringing:
            self._closed.set()
            os.close(self.descriptor)

    def _listen(self) -> None:
        if self._host_id is None:
            self._introduced.wait(INTRODUCTION)
        pause = 0.0
        while not self._closed.wait(pause * random.uniform(0.5, 1)):
            # After an outage, ask without waiting: the host should hear at once that it is over.
            news = self._poll(0 if pause else LONGEST_POLL)
            if news and (news.ring or pause):
                self._ring()
            pause = 0.0 if news else min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)

    def _poll(self, wait: float) -> News | None:
        """Polls once. A failure gives None, and is left for the host's next exchange to report."""
        body = msgspec.json.encode(Poll(self._host_id, self._cursor, wait))
        try:
            news = msgspec.json.decode(self._line.call("/news", body, wait + SLACK), type=News)
        except (QueueError, InputError, msgspec.DecodeError):
            return None
        self._cursor = news.cursor
        return news

    def _ring(self) -> None:
        with self._ringing:
            if not self._closed.is_set():
                os.eventfd_write(self.descriptor, 1)
