"""This module calls one repository's REST API. The token goes to that server and to no other."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

from executor.config.home import Home
from executor.forge.logins import Login, TokenFile
from executor.forge.rate_limit import LONGEST_WAIT, RateLimit, is_limited, pause_after, spent
from executor.forge.reply import Reply
from executor.forge.reply_cache import Kept, ReplyCache
from executor.http_request import Session
from executor.model.errors import AttemptError, ErrorKind
from executor.process.clock import now

DEADLINE = 60.0  # For one call, with all its pages, redirects and retries.
RETRY_PAUSES = (0.25, 1.0)
MAX_REDIRECTS = 5
MAX_PAGES = 200
MAX_BODY = 32 * 2**20
LOG_TAIL = 2 * 2**20  # The cleanup after an error may print a whole service's log.

Query = Mapping[str, str | int]


class Request(NamedTuple):
    """Describes one request, so that it can be repeated or redirected."""

    method: str
    url: str
    body: object = None  # Sent as JSON.
    tail: int | None = None  # Keep only so many of the reply's last bytes.
    conditional: bool = True  # A GET may be answered from the cache, if the forge agrees.

    def send(self, headers: Mapping[str, str], deadline: float) -> Reply:
        """Sends it once, and raises `OSError` unless a whole reply arrives by the deadline."""
        with Session(MAX_BODY) as session:
            session.auth = lambda prepared: prepared  # With none, `.netrc` would replace the token.
            options = {"headers": headers, "json": self.body}
            return Reply(*session.fetch(self.method, self.url, deadline, self.tail, **options))


class Api:
    """Makes calls with a deadline, retries and the rate limit.

    A path is a whole URL, or relative to `root`, the repository's URL in the API. `login` may be a
    token's file.
    """

    def __init__(
        self,
        root: str,
        login: Login | str,
        home: Home,
        headers: Mapping[str, str] | None = None,
        deadline: float = DEADLINE,
    ) -> None:
        self._root, self._home = root, home
        self._login = TokenFile(login) if isinstance(login, str) else login
        self._headers, self._deadline = headers or {}, deadline
        self._cache = ReplyCache(home)

    def get(self, path: str, query: Query | None = None) -> Any:
        """Returns the parsed reply to a GET."""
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
        """Makes one call, and raises for any status that is neither a success nor in `allow`."""
        return self._call(
            Request(method, self._url(path, query), body), allow, now() + self._deadline
        )

    def post_to(self, url: str, body: object) -> Reply:
        """Posts to an address of the API that is not below the repository's."""
        return self._call(Request("POST", url, body), (), now() + self._deadline)

    def remembered(self, question: str, seconds: float, ask: Callable[[], bool]) -> bool:
        """Returns the answer that this host got for this token lately, or else asks.

        It is for what no conditional request can ask, such as whether a route is refused.
        """
        key = f"{self._root} {self._login.account()} {question}"
        if (kept := self._cache.read(key)) and 0 <= time.time() - kept.at < seconds:
            return bool(kept.body)
        self._cache.write(key, Kept(b"yes" if (answer := ask()) else b""))
        return answer

    def pages(
        self,
        path: str,
        query: Query | None = None,
        *,
        key: str | None = None,
        allow: Collection[int] = (),
    ) -> Iterator[Any]:
        """Yields each item of a list, which may lie under `key`. A status in `allow` means none."""
        url, deadline = self._url(path, query), now() + self._deadline
        for page in range(MAX_PAGES):
            reply = self._call(Request("GET", url), () if page else allow, deadline)
            if not reply.ok:
                return
            is_full = len(_items(reply, key)) == (query or {}).get("per_page")
            if reply.is_kept and is_full and not reply.next_page:
                # A full page stays the same when another is added after it.
                reply = self._call(Request("GET", url, conditional=False), (), deadline)
            yield from _items(reply, key)
            if not reply.next_page:
                return
            # Only the link's query is used: behind a proxy, a forge may not know its own address.
            url = f"{self._url(path)}?{urlsplit(reply.next_page).query}"
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"The forge's list {path} has no end.")

    def tail(self, path: str) -> str | None:
        """Returns the end of a log, which may lie on another server, or None if there is none."""
        request = Request("GET", self._url(path), tail=LOG_TAIL)
        reply = self._call(request, (403, 404, 410), now() + self._deadline)
        return reply.body.decode("utf-8-sig", errors="replace") if reply.ok else None

    def _url(self, path: str, query: Query | None = None) -> str:
        encoded = urlencode(query or {}, errors="surrogateescape")
        url = path if path.startswith(("http://", "https://")) else self._root + path
        return url + (encoded and f"?{encoded}")

    def _call(self, request: Request, allow: Collection[int], deadline: float) -> Reply:
        """Sends a request and follows its redirects. Only a log's may lead to another server."""
        what = f"{request.method} {request.url}"
        for _ in range(MAX_REDIRECTS):
            try:
                reply = self._with_retries(request, deadline)
            except OSError as error:
                # The address of a stored log is itself a credential.
                cause = re.sub(r"\?\S+", "", str(error)) or "no full reply in time"
                raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"{what}: {cause}") from None
            if reply.ok or reply.status in allow:
                return reply
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                raise refusal(reply, what)
            request = request._replace(url=urljoin(request.url, reply.headers["location"]))
            if not request.tail and not self._is_ours(request.url):
                message = f"{what} redirects to {_origin(request.url)}. Is forge_url right?"
                raise AttemptError(ErrorKind.FORGE_REFUSED, message)
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"{what} redirects without end.")

    def _with_retries(self, request: Request, deadline: float) -> Reply:
        """Retries what is safe to repeat.

        A POST or PUT is repeated only after a rate limit, which shows that it had no effect.
        """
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
            return request.send(self._headers, deadline)
        limit = RateLimit(self._home, _origin(self._root), self._login.account())
        limit.obey(deadline)
        for _ in range(2):  # A token may be revoked or replaced just as it is used.
            token = self._login.token()
            headers = {**self._headers, "Authorization": f"Bearer {token}"}
            reply = self._send(request, headers, deadline)
            if reply.status != 401 or not self._login.discard(token):
                break
        if pause := pause_after(reply):
            limit.remember(pause)
            if is_limited(reply):
                raise spent(pause)
        return reply

    def _send(self, request: Request, headers: dict[str, str], deadline: float) -> Reply:
        """Sends a request, and makes it conditional where an earlier reply is kept."""
        if request.method != "GET" or request.tail:
            return request.send(headers, deadline)
        kept = self._cache.read(request.url) if request.conditional else None
        reply = request.send(headers | {"If-None-Match": kept.etag} if kept else headers, deadline)
        if kept and reply.status == 304:
            reply.restore(kept.body, kept.next_page)
        elif reply.status == 200 and (etag := reply.headers.get("etag")):
            self._cache.write(request.url, Kept(reply.body, etag, reply.next_page))
        return reply

    def _is_ours(self, url: str) -> bool:
        return url.startswith(f"{_origin(self._root)}/")


def refusal(reply: Reply, what: str) -> AttemptError:
    """Returns the error that a failed reply stands for."""
    kind = ErrorKind.NOT_FOUND if reply.status in (404, 410) else ErrorKind.FORGE_REFUSED
    if reply.status >= 500 or reply.status == 408:
        kind = ErrorKind.FORGE_UNAVAILABLE
    return AttemptError(kind, f"{what}: {reply.status} {reply.message}".rstrip())


def _items(reply: Reply, key: str | None) -> list[Any]:
    return (reply.json()[key] if key else reply.json()) or []


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
