"""This module knows a browser by its session's cookie, and refuses forms from elsewhere.

The cookie holds only a random id. What it stands for is in the store, so every server knows it, and
signing out ends it everywhere.
"""

import hmac

from fastapi import HTTPException, Request

from executor.queue.db.protocol import Transaction
from executor.queue.store import sessions
from executor.queue.store.sessions import Kind

COOKIE = "executor_session"


def id_of(request: Request) -> str:
    """Returns the id that the browser has sent, which is empty if it sent none."""
    return request.cookies.get(COOKIE, "")


def digest_of(tx: Transaction, request: Request) -> str:
    """Returns the digest of the session's token, or refuses a request that has no session."""
    if digest := sessions.token_digest(tx, Kind.COOKIE, id_of(request)):
        return digest
    raise HTTPException(401, "you are not signed in")


def form_key(request: Request) -> str:
    """Returns what a form carries to show that it comes from a page of this session."""
    return hmac.new(id_of(request).encode(), b"form", "sha256").hexdigest()


def refuse_forgery(request: Request, key: str | None) -> None:
    """Refuses a form from another site or session. `key` is None if the form needs no session."""
    # Browsers send `Sec-Fetch-Site` only under TLS and to loopback, and `Origin` always.
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:
        _, _, origin = request.headers.get("origin", "").partition("://")
        is_ours = origin == request.headers.get("host")
    if not is_ours:
        raise HTTPException(403, "the request does not come from this dashboard's own pages")
    if key is not None and not hmac.compare_digest(key.encode(), form_key(request).encode()):
        raise HTTPException(403, "the form is from another session: load its page again")


def is_under_tls(request: Request) -> bool:
    """Says whether the browser uses TLS. The origin shows that even where a proxy has ended it."""
    return request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
