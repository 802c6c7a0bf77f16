"""These routes sign a browser in and out, and make the changes that its buttons ask for."""

import re
import time

import msgspec
from fastapi import HTTPException, Response

from executor.queue.store import tokens
from executor.server.access import READERS, SUBMITTERS
from executor.server.dashboard import sessions
from executor.server.dashboard.rendering import go_to, show
from executor.server.routing import Call, route

SIGN_IN_BODY = 16 * 2**10  # Anyone may send this form, so it is kept small.
OWN_ADDRESS = re.compile(r"/(?!/)[\w/?&=%+.*~-]*", re.ASCII)


class Order(msgspec.Struct):
    id: int
    note: str | None = None


class SignIn(msgspec.Struct):
    token: str = ""
    next: str = "/"


class Drain(msgspec.Struct):
    host: str = ""


@route("GET /sign-in", None)
def sign_in_form(call: Call, query: SignIn) -> Response:
    return show(call, "sign_in.html", next=query.next, cause=None)


@route("POST /sign-in", None, SIGN_IN_BODY)
def sign_in(call: Call, query: SignIn) -> Response:
    """Begins a session, and returns to the page that was wanted if that is one of ours."""
    try:
        token = call.services.tokens.admit(tokens.digest_of(query.token), READERS)
    except HTTPException as refusal:
        return show(call, "sign_in.html", 403, next=query.next, cause=refusal.detail)
    response = go_to(query.next if OWN_ADDRESS.fullmatch(query.next) else "/")
    response.set_cookie(
        sessions.COOKIE,
        sessions.begin(token.name, query.token, time.time()),
        max_age=sessions.LIFETIME,
        secure=sessions.is_under_tls(call.request),
        httponly=True,
        samesite="lax",  # So that a link in a chat opens its job.
    )
    return response


@route("POST /sign-out", READERS)
def sign_out(call: Call) -> Response:
    response = go_to("/sign-in")
    response.delete_cookie(sessions.COOKIE)
    return response


@route("POST /jobs/{id}/cancel", SUBMITTERS)
def cancel(call: Call, query: Order) -> Response:
    call.store.cancel([query.id])
    return go_to(f"/jobs/{query.id}")


@route("POST /jobs/{id}/retry", SUBMITTERS)
def retry(call: Call, query: Order) -> Response:
    note = query.note and query.note.replace("\r\n", "\n")
    call.store.retry([query.id], note=note, by=call.by)
    return go_to(f"/jobs/{query.id}")


@route("POST /hosts/drain", SUBMITTERS)
def drain(call: Call, query: Drain) -> Response:
    call.store.drain(query.host)
    return go_to("/hosts")
