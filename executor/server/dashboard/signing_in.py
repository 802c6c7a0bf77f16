"""These routes sign a browser in, with a token or a link, and out again."""

import msgspec
from fastapi import HTTPException, Response

from executor.queue.store import sessions as stored
from executor.queue.store import tokens
from executor.queue.store.sessions import Kind
from executor.server.access import READERS
from executor.server.dashboard import sessions
from executor.server.dashboard.rendering import go_to, own_address, set_cookie, show
from executor.server.routing import Call, route

SIGN_IN_BODY = 16 * 2**10  # Anyone may send this form, so it is kept small.


class SignIn(msgspec.Struct):
    token: str = ""
    code: str = ""  # From a link, in place of the token.
    next: str = "/"


@route("GET /sign-in", None)
def sign_in_form(call: Call, query: SignIn) -> Response:
    """Shows the form. A link is used up only once that is sent, so a chat's preview spares it."""
    if _is_signed_in(call) and not (query.code and _is_live(call, query.code)):
        return go_to(own_address(query.next))
    return _form(call, query.next, query.code)


@route("POST /sign-in", None, SIGN_IN_BODY)
def sign_in(call: Call, query: SignIn) -> Response:
    """Begins a session, and returns to the page that was wanted if that is one of ours."""
    try:
        digest = _use_up(call, query.code) if query.code else tokens.digest_of(query.token)
        call.services.tokens.admit(digest, READERS)
    except HTTPException as refusal:
        return _form(call, query.next, cause=refusal.detail)
    with call.store.transaction(write=True, alone=False) as tx:
        stored.end(tx, Kind.COOKIE, sessions.id_of(call.request))
        session = stored.begin(tx, Kind.COOKIE, digest)
    response = go_to(own_address(query.next))
    set_cookie(call, response, sessions.COOKIE, session, stored.LIFETIMES[Kind.COOKIE])
    return response


@route("POST /sign-out", READERS)
def sign_out(call: Call) -> Response:
    with call.store.transaction(write=True, alone=False) as tx:
        stored.end(tx, Kind.COOKIE, sessions.id_of(call.request))
    response = go_to("/sign-in")
    response.delete_cookie(sessions.COOKIE)
    return response


def _form(call: Call, wanted: str, code: str = "", cause: str | None = None) -> Response:
    origin = str(call.request.base_url).rstrip("/")
    values = {"next": wanted, "code": code, "cause": cause, "origin": origin}
    return show(call, "sign_in.html", 403 if cause else 200, **values)


def _is_signed_in(call: Call) -> bool:
    try:
        call.services.tokens.admit(call.store.read(sessions.digest_of, call.request), READERS)
    except HTTPException:
        return False
    return True


def _is_live(call: Call, code: str) -> bool:
    return bool(call.store.read(stored.token_digest, Kind.LINK, code))


def _use_up(call: Call, code: str) -> str:
    """Returns the digest of the token that a link stands for. Nobody can use the link again."""
    if _is_live(call, code):  # A stranger's guess must not take the database's write lock.
        with call.store.transaction(write=True, alone=False) as tx:
            if digest := stored.end(tx, Kind.LINK, code):
                return digest
    raise HTTPException(403, "the link has been used, or is too old")
