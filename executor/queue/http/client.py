"""This module reaches a queue through `executor serve`."""

from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from executor import __version__
from executor.config.settings import Settings
from executor.model.encoding import encode, storable
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.queue.http.connection import DEADLINE, Line, RemoteDoorbell
from executor.queue.http.messages import Drain, Forget, Hold, Jobs, Patch, Retry, Stamps
from executor.queue.protocol import Fate, JobStamp, QueueError

T = TypeVar("T")

SHORTEST_EXCHANGE, LONGEST_EXCHANGE = 5.0, 30.0
SUBMIT_DEADLINE = 600.0
NO_SUCH_ROUTE = "Not Found"  # What the servers of every version answer for a route that they lack.


class HttpQueue:
    """Implements `Queue` with one HTTP request for each method."""

    def __init__(self, settings: Settings) -> None:
        self._line = Line(settings)
        self._doorbell: RemoteDoorbell | None = None
        self._host_id: str | None = None

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        body = _encode(list(submissions))
        return self._decode(self._call("/submissions", body, SUBMIT_DEADLINE), list[int])

    def exchange(self, request: Request) -> Reply:
        self._host_id = request.host.id
        if self._doorbell:
            self._doorbell.introduce(request.host.id)
        # A connection that died in silence must leave time to renew the leases on another.
        deadline = min(max(request.lease_seconds / 4, SHORTEST_EXCHANGE), LONGEST_EXCHANGE)
        return self._decode(self._call(f"/exchange/{PROTOCOL}", encode(request), deadline), Reply)

    def get(self, job_id: int) -> JobRecord:
        return self._get(f"/records/{job_id}", JobRecord)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        return self._decode(self._post("/states", Jobs(list(job_ids))), dict[int, JobState])

    def jobs(self, **selection: object) -> list[JobRecord]:
        return self._get("/records", list[JobRecord], **selection)

    def totals(self, since: float) -> Totals:
        return self._get("/totals", Totals, since=since)

    def diff(self, job_id: int) -> str | None:
        return self._get(f"/jobs/{job_id}/diff", Patch).diff

    def counts(self) -> dict[JobState, int]:
        return self._get("/counts", dict[JobState, int])

    def cancel(self, job_ids: Sequence[int]) -> None:
        self._post("/cancel", Jobs(list(job_ids)))

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        self._post("/retry", Retry(list(job_ids), note and storable(note), timeout))

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        self._post("/hold", Hold(list(job_ids), held))

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        return self._call(f"/jobs/{job_id}/attempts/{attempt}/log?offset={offset}")

    def hosts(self) -> list[HostRecord]:
        return self._get("/hosts", list[HostRecord])

    def drain(self, host: str) -> None:
        self._post("/drain", Drain(host))

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        return self._get("/expired", list[int], age=age, after=after, limit=limit)

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        return self._decode(self._post("/forget", Forget(list(job_ids), age)), list[int])

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        return self._decode(self._post("/fates", Stamps(list(stamps))), list[Fate])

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

    def _call(self, path: str, body: bytes | None = None, deadline: float = DEADLINE) -> bytes:
        """Calls the server, and treats one that is too old for the call as an outage.

        A host then keeps its reports and tries again, so it goes on once the server is upgraded.
        """
        try:
            return self._line.call(path, body, deadline)
        except InputError as error:
            if str(error) != NO_SUCH_ROUTE:
                raise
        raise QueueError(
            f"The server at {self._line.url} is older than this executor ({__version__}), and has "
            f"no route /v1{path.partition('?')[0]}: upgrade the server first."
        )

    def _get(self, path: str, shape: type[T], **query: object) -> T:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return self._decode(self._call(f"{path}?{given}"), shape)

    def _post(self, path: str, message: object) -> bytes:
        return self._call(path, _encode(message))

    def _decode(self, body: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=shape)
        except msgspec.DecodeError as error:
            raise QueueError(f"{self._line.url} does not answer as a queue does: {error}") from None


def _encode(message: object) -> bytes:
    """Encodes what a user asks for. Text that is not UTF-8 is refused, not altered in silence."""
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError as error:
        around = error.object[max(0, error.start - 30) : error.end + 30]
        raise InputError(f"the request holds text that is not UTF-8: {around!a}") from None
