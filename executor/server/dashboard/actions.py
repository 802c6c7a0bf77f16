"""All that a browser can change."""

import re
import time

import msgspec
from fastapi import HTTPException, Response

from executor.queue.store import tokens
from executor.server.access import PEOPLE, SUBMITTERS
from executor.server.dashboard import sessions
from executor.server.dashboard.rendering import go_to
from executor.server.dashboard.routing import Visit, route

OWN_ADDRESS = re.compile(r"/(?!/)[\w/?&=%+.*~-]*", re.ASCII)


class Order(msgspec.Struct):
    id: int
    note: str | None = None


@route("POST /sign-in", None)
def sign_in(visit: Visit) -> Response:
    secret, wanted = visit.fields.get("token", ""), visit.fields.get("next", "/")
    try:
        token = visit.services.gate.admit(tokens.digest_of(secret), PEOPLE)
    except HTTPException as refusal:
        return visit.show("sign_in.html", 403, next=wanted, cause=refusal.detail)
    response = go_to(wanted if OWN_ADDRESS.fullmatch(wanted) else "/")
    response.set_cookie(
        sessions.COOKIE,
        sessions.begin(token.name, secret, time.time()),
        max_age=sessions.LIFETIME,
        secure=sessions.is_under_tls(visit.request),
        httponly=True,
        samesite="lax",  # So that a link in a chat opens its job.
    )
    return response


@route("POST /sign-out", PEOPLE)
def sign_out(visit: Visit) -> Response:
    response = go_to("/sign-in")
    response.delete_cookie(sessions.COOKIE)
    return response


@route("POST /jobs/{id}/cancel", SUBMITTERS)
def cancel(visit: Visit) -> Response:
    order = visit.read(Order)
    visit.store.cancel([order.id])
    return go_to(f"/jobs/{order.id}")


@route("POST /jobs/{id}/retry", SUBMITTERS)
def retry(visit: Visit) -> Response:
    order = visit.read(Order)
    visit.store.retry([order.id], note=order.note and order.note.replace("\r\n", "\n"))
    return go_to(f"/jobs/{order.id}")


@route("POST /hosts/drain", SUBMITTERS)
def drain(visit: Visit) -> Response:
    visit.store.drain(visit.fields.get("host", ""))
    return go_to("/hosts")
