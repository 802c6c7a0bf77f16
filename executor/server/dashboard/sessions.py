"""A browser's session is only a cookie. Nothing is stored for it, so every server knows it.

The cookie holds the token under a mask that is drawn from the token's stored digest. So the
cookie alone does not yield the token, and the database alone cannot make a cookie.
"""

import hashlib
import hmac
import re
import secrets

from fastapi import HTTPException, Request

from executor.config.settings import TOKEN_NAME
from executor.queue.db.protocol import Transaction
from executor.queue.store import tokens

COOKIE = "executor_session"
LIFETIME = 7 * 86400

_SESSION = re.compile(
    rf"(?P<head>(?P<name>{TOKEN_NAME.pattern}):(?P<ends>[0-9]{{1,12}}):[0-9a-f]{{32}})"
    r":(?P<masked>(?:[0-9a-f]{2})+)"
)


def begin(name: str, secret: str, now: float) -> str:
    """Returns the cookie of a new session for this token."""
    head = f"{name}:{int(now) + LIFETIME}:{secrets.token_hex(16)}"
    return f"{head}:{_mask(secret.encode(), tokens.digest_of(secret), head).hex()}"


def digest_of(tx: Transaction, request: Request) -> str:
    """Returns the digest of the session's token, or refuses a request that has no session."""
    session = _SESSION.fullmatch(request.cookies.get(COOKIE, ""))
    if session and (digest := tokens.digest_by_name(tx, session["name"])):
        secret = _mask(bytes.fromhex(session["masked"]), digest, session["head"])
        shown = tokens.digest_of(secret.decode(errors="replace"))
        if hmac.compare_digest(shown, digest) and tx.now < int(session["ends"]):
            return shown
    raise HTTPException(401, "you are not signed in")


def form_key(request: Request) -> str:
    """Returns what a form carries to show that it comes from a page of this session."""
    return hmac.new(request.cookies.get(COOKIE, "").encode(), b"form", "sha256").hexdigest()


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


def _mask(data: bytes, digest: str, head: str) -> bytes:
    pad = hashlib.shake_256(f"{digest}:{head}".encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, pad, strict=True))
