"""This module reaches a queue through `executor serve`.

`Line` decides where the token may go, how long a call may take, and what a failure means.
`RemoteDoorbell` holds the long poll that brings news.
"""

import ipaddress
import os
import random
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from requests import Response, utils
from urllib3.util import parse_url

from executor import __version__
from executor.config.settings import Settings
from executor.http_request import Session
from executor.model.encoding import encode, storable
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, PROTOCOL_HEADER, HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.process.clock import now
from executor.queue.http import messages
from executor.queue.http.messages import LONGEST_POLL, Jobs, News, Poll, Problem
from executor.queue.protocol import Fate, JobStamp, QueueError, TokenRefused
from executor.secrets.files import read_token

T = TypeVar("T")

CONNECT_TIMEOUT = 5.0
DEADLINE = 60.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
SLACK = 5.0
INTRODUCTION = 0.5  # A poll that names no host is woken by everything, so give the host a moment.
SHORTEST_EXCHANGE, LONGEST_EXCHANGE = 5.0, 30.0
SUBMIT_DEADLINE = 600.0
NO_SUCH_ROUTE = "Not Found"  # What the servers of every version answer for a route that they lack.


class _ServerTooOld(QueueError):
    """The server lacks a route that this version calls."""


class HttpQueue:
    """Implements `Queue` with one HTTP request for each method."""

    def __init__(self, settings: Settings) -> None:
        self._line = Line(settings)
        self._doorbell: RemoteDoorbell | None = None
        self._host_id: str | None = None

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        body = _encode(list(submissions))
        newer = sorted({name for each in submissions for name in each.job.newer_fields})
        # A server of 0.1.0 would drop these fields in silence, and it lacks this route.
        path = f"/submissions/{PROTOCOL}" if newer else "/submissions"
        try:
            return self._decode(self._call(path, body, SUBMIT_DEADLINE), list[int])
        except _ServerTooOld as error:
            raise InputError(f"{', '.join(newer)}: {error}") from None

    def exchange(self, request: Request) -> Reply:
        self._host_id = request.host.id
        if self._doorbell:
            self._doorbell.introduce(request.host.id)
        # A connection that died in silence must leave time to renew the leases on another.
        deadline = min(max(request.lease_seconds / 4, SHORTEST_EXCHANGE), LONGEST_EXCHANGE)
        return self._decode(self._call(f"/exchange/{PROTOCOL}", encode(request), deadline), Reply)

    def require_exchanges(self) -> None:
        """Raises if the server refuses the token, or is too old for this version's exchanges."""
        try:
            self._call(f"/exchange/{PROTOCOL}", b"{}", SHORTEST_EXCHANGE)
        except (TokenRefused, _ServerTooOld):
            raise
        except (InputError, QueueError):  # It refuses an empty request, and an outage may pass.
            return

    def get(self, job_id: int) -> JobRecord:
        return self._get(f"/records/{job_id}", JobRecord)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        return self._decode(self._post("/states", Jobs(list(job_ids))), dict[int, JobState])

    def jobs(self, **selection: object) -> list[JobRecord]:
        return self._get("/records", list[JobRecord], **selection)

    def totals(self, since: float) -> Totals:
        return self._get("/totals", Totals, since=since)

    def flagged(self, since: float) -> list[int]:
        try:
            return self._get("/flagged", list[int], since=since)
        except _ServerTooOld:  # It flags nothing.
            return []

    def diff(self, job_id: int) -> str | None:
        return self._get(f"/jobs/{job_id}/diff", messages.Patch).diff

    def counts(self) -> dict[JobState, int]:
        return self._get("/counts", dict[JobState, int])

    def cancel(self, job_ids: Sequence[int]) -> None:
        self._post("/cancel", Jobs(list(job_ids)))

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        self._post("/retry", messages.Retry(list(job_ids), note and storable(note), timeout))

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        self._post("/hold", messages.Hold(list(job_ids), held))

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        return self._call(f"/jobs/{job_id}/attempts/{attempt}/log?offset={offset}")

    def hosts(self) -> list[HostRecord]:
        return self._get("/hosts", list[HostRecord])

    def drain(self, host: str) -> None:
        self._post("/drain", messages.Drain(host))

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

    def _call(self, path: str, body: bytes | None = None, deadline: float = DEADLINE) -> bytes:
        """Calls the server, and treats one that is too old for the call as an outage.

        A host then keeps its reports and tries again, so it goes on once the server is upgraded.
        """
        try:
            return self._line.call(path, body, deadline)
        except InputError as error:
            if str(error) != NO_SUCH_ROUTE:
                raise
        raise _ServerTooOld(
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


class Line:
    """Calls one server with the host's token, in clear text only on loopback or if allowed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.url = settings, (settings.queue or "").rstrip("/")
        nearby = _is_loopback(_host_of(self.url))
        if self.url.startswith("http:") and not (nearby or settings.allow_cleartext):
            raise InputError(
                f"queue: the token would travel to {self.url} in clear text: "
                "use https://, or set allow_cleartext = true"
            )
        self._session = session = Session(connect_timeout=CONNECT_TIMEOUT)
        session.trust_env = False  # Or an entry in .netrc would replace the token.
        session.proxies = {} if nearby else utils.get_environ_proxies(self.url)
        session.verify = _authorities(settings) or True
        self._token = _token(settings)

    def call(self, path: str, body: bytes | None = None, deadline: float = DEADLINE) -> bytes:
        """Returns the answer to a GET or, with a body, a POST. `deadline` is in seconds.

        A call that failed may still have had its effect. If the token is refused and its file has
        changed, the call is made once more.
        """
        response, content = self._send(path, body, deadline)
        if response.status_code == 401 and (token := _token(self._settings)) != self._token:
            self._token = token
            response, content = self._send(path, body, deadline)
        if response.status_code != 200:
            raise self._failure(response, content)
        return content

    def close(self) -> None:
        self._session.close()

    def _send(self, path: str, body: bytes | None, seconds: float) -> tuple[Response, bytes]:
        method, url = "GET" if body is None else "POST", f"{self.url}/v1{path}"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        headers[PROTOCOL_HEADER] = str(PROTOCOL)
        try:
            return self._session.fetch(method, url, now() + seconds, data=body, headers=headers)
        except OSError as error:
            cause = _root_cause(error) or f"no answer within {seconds:g}s"
            raise QueueError(f"The queue at {self.url} cannot be reached: {cause}") from error

    def _failure(self, response: Response, content: bytes) -> Exception:
        status, said = response.status_code, None
        with suppress(msgspec.DecodeError):
            said = msgspec.json.decode(content, type=Problem).error
        if said and status in (400, 404, 413):
            return InputError(said)
        if response.is_redirect:
            said = "a redirect, which is not followed: is the setting `queue` right?"
        message = f"The queue at {self.url} answered {status}: {said or response.reason}"
        return TokenRefused(message) if status in (401, 403) else QueueError(message)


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


def _host_of(url: str) -> str:
    """Returns a URL's host, refusing one on which the two parsers of `requests` could disagree."""
    with suppress(ValueError):
        parts = parse_url(url)
        host = (parts.host or "").strip("[]")
        if host and "@" not in urlsplit(url).netloc and not re.search(r"[?#\\]", url):
            return host
    raise InputError("queue: must be a URL with a host, and with no user, password or query")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _authorities(settings: Settings) -> str | None:
    if settings.ca_file and not os.path.exists(settings.ca_file):
        raise InputError(f"ca_file: {settings.ca_file} does not exist")
    return settings.ca_file or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("SSL_CERT_FILE")


def _token(settings: Settings) -> str:
    if settings.token:
        return settings.token
    if not settings.token_file:
        raise TokenRefused(f"The queue at {settings.queue} needs a token: set token or token_file")
    return read_token(settings.token_file, "token_file")


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error)
