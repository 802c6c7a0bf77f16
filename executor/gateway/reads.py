"""This module decides what a request to a registry may carry. Nothing here does any I/O.

Whatever is passed on must be of use to no one but the registry's own operator. So a request is not
filtered but written anew, from the few parts that a download needs.
"""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

import h11
import msgspec

from executor.gateway import registries
from executor.gateway.http import Headers

LONGEST_URL = 4096  # A signed address to which a registry redirects can be half of that.
LONGEST_HEADER = 512
LARGEST_BODY = 16 * 2**20
LARGEST_BATCH = 2**17
PASSED = frozenset(
    b"accept accept-encoding cache-control pragma range if-range if-match if-none-match "
    b"if-modified-since if-unmodified-since git-protocol".split()
)
LOGIN_HEADERS = b"authorization private-token deploy-token job-token x-jfrog-art-api".split()
OF_A_BODY = frozenset(b"content-type content-encoding".split())
# PyPI publishes what clients say of themselves, so no more than a known name and version goes.
CLIENT = re.compile(
    rb"(git|git-lfs|pip|uv|npm|pnpm|yarn|cargo|curl|conda|Apache-Maven|Gradle|bundler|Composer"
    rb"|Deno|Bun|Go-http-client)/\d{1,3}(\.\d{1,3}){0,2}"
)
LOGIN_IN_QUERY = re.compile(r"(?i)(access|auth|private|job)_token|api_?key|userProject|_method")
LFS_BATCH = re.compile(r"(/[\w.-]+)+/info/lfs/objects/batch", re.ASCII)
GIT_FETCH = re.compile(r"(/[\w.-]+)+/git-upload-pack", re.ASCII)
# Each asks which of some packages have advisories. The registry keeps nothing of it for an account.
AUDIT = re.compile(
    r"/-/npm/v1/security/(advisories/bulk|audits(/quick)?)|/api/security-advisories/?"
)
GO_MODULE = re.compile(r"/(?:lookup/)?([^/@]*)")
GO_LOOKUP = re.compile(r"/lookup/([^@?]+)@([^@/?]+)")
CACHED_ONLY = (b"disable-module-fetch", b"true")


class NotARead(Exception):
    """Says why a request is not passed on."""


class Read(NamedTuple):
    """Holds what is asked of the registry."""

    headers: Headers
    is_batch: bool = False  # Its body must go through `download_batch`.
    lost_login: bool = False
    known_at_proxy: str | None = None  # A path that Go's proxy must have in its cache first.


class _Object(msgspec.Struct):
    oid: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]


class _Batch(msgspec.Struct):
    operation: Literal["download"]
    objects: list[_Object]


def judge(
    request: h11.Request,
    host: str,
    url: str,
    anonymous: Container[bytes],
    bases: Sequence[str] = (),
    logins: Container[bytes] = (),
) -> Read:
    """Returns what to ask of `host` for a request, whose path and query are `url`.

    `anonymous` holds the logins that registries gave to requests which had none. For a mirror,
    `bases` holds the paths of its URLs, and `logins` those that the program was given on purpose.
    """
    path, _, query = url.partition("?")
    _require_plain(url, path, query)
    if (allowed := registries.PATHS.get(host)) and not allowed.fullmatch(url):
        raise NotARead("that part of the host is not for downloads")
    given, is_batch = dict(request.headers), False
    if request.method == b"POST" and not query:
        is_batch = bool(LFS_BATCH.fullmatch(path))
        has_git = host in registries.GIT_HOSTS or (bases and ".git/" in path)
        is_gits = has_git and (is_batch or GIT_FETCH.fullmatch(path))
        below = [path.removeprefix(base) for base in bases if path.startswith(base)]
        if not (
            is_gits or "/git-upload-pack" in below or any(map(AUDIT.fullmatch, [path, *below]))
        ):
            raise NotARead("it is not a download")
    elif "git-receive-pack" in unquote(query):
        raise NotARead("it begins a push")
    elif request.method not in (b"GET", b"HEAD"):
        raise NotARead("it is not a download")
    elif b"transfer-encoding" in given or int(given.get(b"content-length", 0)):
        raise NotARead("a download has no body")
    wanted = PASSED | OF_A_BODY if request.method == b"POST" else PASSED
    headers = [(name, value) for name, value in given.items() if name in wanted]
    if any(len(value) > LONGEST_HEADER for _, value in headers):
        raise NotARead(f"a header is over {LONGEST_HEADER} bytes")
    client = CLIENT.match(given.get(b"user-agent", b""))
    headers.append((b"user-agent", client[0] if client else b"executor"))
    if (login := given.get(b"authorization", b"")) in anonymous:
        headers.append((b"authorization", login))
    else:
        headers += [(name, given[name]) for name in LOGIN_HEADERS if given.get(name, b"") in logins]
    read = Read(headers, is_batch, lost_login=bool(login) and b"authorization" not in dict(headers))
    return _for_go(read, host, url) if host in (registries.GO_PROXY, registries.GO_SUMS) else read


def download_batch(body: bytes) -> bytes:
    """Writes a request to Git LFS anew, so that no server can read it as an upload."""
    try:
        return msgspec.json.encode(msgspec.json.decode(body, type=_Batch))
    except (ValueError, RecursionError):
        raise NotARead("it is not a download") from None


def logins_in(answer: bytes) -> Iterator[bytes]:
    """Yields the `Authorization` values that an LFS server or a token service hands out."""
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        found = msgspec.json.decode(answer)
        yield from (f"Bearer {found[k]}".encode() for k in ("token", "access_token") if k in found)
        for each in found.get("objects", ()):
            header = (each.get("actions") or {}).get("download", {}).get("header") or {}
            yield from (v.encode() for k, v in header.items() if k.lower() == "authorization")


def _require_plain(url: str, path: str, query: str) -> None:
    """Refuses an address that a server could take for another, or that holds a login."""
    if len(url) > LONGEST_URL:
        raise NotARead(f"its address is over {LONGEST_URL} bytes")
    steps = re.split(r"[/\\;]", unquote(unquote(path)))
    if not path.startswith("/") or "#" in url or {".", ".."} & set(steps):
        raise NotARead("its path is not plain")
    if any(LOGIN_IN_QUERY.fullmatch(name) for name, _ in parse_qsl(query.replace(";", "&"))):
        raise NotARead("its address holds a login")


def _for_go(read: Read, host: str, url: str) -> Read:
    """Keeps Go's services from fetching a module at a stranger's server, which would log it."""
    first = GO_MODULE.match(url)
    if first and first[1] in registries.GO_ORIGINS:
        return read
    if host == registries.GO_PROXY:
        return read._replace(headers=[*read.headers, CACHED_ONLY])
    if found := GO_LOOKUP.fullmatch(url):
        return read._replace(known_at_proxy=f"/{found[1]}/@v/{found[2]}.mod")
    return read
