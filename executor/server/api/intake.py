"""This route takes what a host has found on a tracker.

A handler's docstring is its summary in the OpenAPI description.
"""

from executor.model.errors import InputError
from executor.model.intake import IntakeReply, IntakeRequest
from executor.model.records import replace
from executor.server.access import HOSTS
from executor.server.routing import LARGE_BODY, Call, route

LONGEST_TURN = 3600.0
LONGEST_NAME = 1024


@route("POST /v1/intake", HOSTS, LARGE_BODY)
def intake(call: Call, body: IntakeRequest) -> IntakeReply:
    """Takes writers' orders from a tracker. Their jobs run only on hosts that have its intake."""
    if any(len(name) > LONGEST_NAME for name in (body.repo, *(each.id for each in body.orders))):
        raise InputError(f"repo and each order's id must have at most {LONGEST_NAME} characters")
    bound = replace(body, host=f"{call.by[0]}/{body.host}", hold=min(body.hold, LONGEST_TURN))
    return call.store.intake(bound, call.by)
