"""This route takes a large request's body ahead of the request.

A handler's docstring is its summary in the OpenAPI description.
"""

from executor.queue.http.messages import Part
from executor.queue.store import uploads
from executor.server.access import ANYONE, SUBMITTERS
from executor.server.routing import LARGE_BODY, LARGEST_SUBMISSION, Call, route
from executor.server.uploads import too_large


@route("POST /v1/parts", ANYONE)
def add_part(call: Call, body: Part) -> None:
    """Stores the next part of a zlib stream, for a request with the header `Executor-Upload`."""
    allowance = LARGEST_SUBMISSION if call.has_role(SUBMITTERS) else LARGE_BODY
    if body.offset + len(body.data) > allowance:
        raise too_large(allowance)
    with call.store.transaction(write=True, alone=False) as tx:
        uploads.add(tx, uploads.Upload(call.by[0], body.upload), body.offset, body.data, allowance)
