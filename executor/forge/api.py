"""Calls to one repository's REST API. The token goes to that server and to no other."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit

from executor import __version__
from executor.config.home import Home
from executor.forge.rate_limit import LONGEST_WAIT, RateLimit, is_limited, pause_after, spent
from executor.forge.request import Reply, Request, exchange
from executor.model.errors import AttemptError, ErrorKind
from executor.process.clock import now

DEADLINE = 60.0  # For one call, with all its pages, redirects and retries.
RETRY_PAUSES = (0.25, 1.0)
MAX_REDIRECTS = 5
MAX_PAGES = 200
LOG_TAIL = 64 * 2**10

Query = Mapping[str, str | int]


def segment(text: str) -> str:
    """Text as one segment of a path, whatever it holds."""
    return quote(text, safe="", errors="surrogateescape")


class Api:
    """Paths are relative to `root`, the repository's URL in the API."""

    def __init__(
        self,
        root: str,
        token_file: str,
        home: Home,
        headers: Mapping[str, str] | None = None,
        deadline: float = DEADLINE,
    ) -> None:
        self._root, self._token_file, self._home = root, token_file, home
        self._headers = {"User-Agent": f"executor/{__version__}", **(headers or {})}
        self._deadline = deadline

    def get(self, path: str, query: Query | None = None) -> Any:
        return self.send("GET", path, query=query).json()

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        allow: Collection[int] = (),
    ) -> Reply:
        """Raises for any status that is neither a success nor in `allow`."""
        request = Request(method, self._url(path, query), self._headers, body)
        return self._call(request, allow, now() + self._deadline)

    def pages(
        self,
        path: str,
        query: Query | None = None,
        *,
        key: str | None = None,
        allow: Collection[int] = (),
    ) -> Iterator[Any]:
        """Each item of a list, which may lie under `key`. A status in `allow` means no list."""
        url, deadline = self._url(path, query), now() + self._deadline
        for page in range(MAX_PAGES):
            reply = self._call(Request("GET", url, self._headers), () if page else allow, deadline)
            if not reply.ok:
                return
            yield from (reply.json()[key] if key else reply.json()) or []
            if not reply.next_page:
                return
            # Only the link's query is used: behind a proxy, a forge may not know its own address.
            url = f"{self._url(path)}?{urlsplit(reply.next_page).query}"
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"The forge's list {path} has no end.")

    def tail(self, path: str) -> str | None:
        """The end of a log, which may be stored on another server. None if it is not to be had."""
        request = Request("GET", self._url(path), self._headers, tail=LOG_TAIL)
        reply = self._call(request, (403, 404, 410), now() + self._deadline)
        return reply.body.decode("utf-8-sig", errors="replace") if reply.ok else None

    def _url(self, path: str, query: Query | None = None) -> str:
        encoded = urlencode(query or {}, errors="surrogateescape")
        return self._root + path + (encoded and f"?{encoded}")

    def _call(self, request: Request, allow: Collection[int], deadline: float) -> Reply:
        what = f"{request.method} {request.url}"
        for _ in range(MAX_REDIRECTS):
            try:
                reply = self._persist(request, deadline)
            except OSError as error:
                # The address of a stored log is itself a credential.
                cause = re.sub(r"\?\S+", "", str(error)) or "no full reply in time"
                raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"{what}: {cause}") from None
            if reply.ok or reply.status in allow:
                return reply
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                raise refusal(reply, what)
            request = replace(request, url=urljoin(request.url, reply.headers["location"]))
            if not request.tail and not self._is_ours(request.url):
                message = f"{what} redirects to {_origin(request.url)}. Is forge_url right?"
                raise AttemptError(ErrorKind.FORGE_REFUSED, message)
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"{what} redirects without end.")

    def _persist(self, request: Request, deadline: float) -> Reply:
        """A write is repeated only after a rate limit, which says that it had no effect."""
        repeatable = request.method in ("GET", "PATCH")
        for pause in RETRY_PAUSES:
            try:
                reply = self._once(request, deadline)
                if reply.status < 500 or not repeatable:
                    return reply
            except OSError:
                if not repeatable or now() + pause >= deadline:
                    raise
            except AttemptError as error:
                if not error.retry_in or error.retry_in > LONGEST_WAIT:
                    raise
            time.sleep(max(0, min(pause, deadline - now())))
        return self._once(request, deadline)

    def _once(self, request: Request, deadline: float) -> Reply:
        if not self._is_ours(request.url):
            return exchange(request, deadline)
        token = self._token()
        limit = RateLimit(self._home, _origin(self._root), token)
        limit.obey(deadline)
        headers = {**request.headers, "Authorization": f"Bearer {token}"}
        reply = exchange(replace(request, headers=headers), deadline)
        if pause := pause_after(reply):
            limit.remember(pause)
            if is_limited(reply):
                raise spent(pause)
        return reply

    def _is_ours(self, url: str) -> bool:
        return url.startswith(f"{_origin(self._root)}/")

    def _token(self) -> str:
        """Read for each request, since short-lived tokens are replaced while a job runs."""
        try:
            token = Path(self._token_file).read_bytes().strip()
        except OSError as error:
            message = f"Cannot read forge_token_file {self._token_file}: {error.strerror}."
            raise AttemptError(ErrorKind.FORGE_REFUSED, message) from None
        if not re.fullmatch(rb"[!-~]+", token):
            message = f"forge_token_file {self._token_file} must hold a token and nothing else."
            raise AttemptError(ErrorKind.FORGE_REFUSED, message)
        return token.decode()


def refusal(reply: Reply, what: str) -> AttemptError:
    kind = ErrorKind.NOT_FOUND if reply.status in (404, 410) else ErrorKind.FORGE_REFUSED
    if reply.status >= 500 or reply.status == 408:
        kind = ErrorKind.FORGE_UNAVAILABLE
    return AttemptError(kind, f"{what}: {reply.status} {reply.message}".rstrip())


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
