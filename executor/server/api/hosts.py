"""These routes take what hosts say to the queue, and what operators say about hosts.

A handler's docstring is its summary in the OpenAPI description.
"""

from collections.abc import Iterator

from executor.config.settings import SandboxUse
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, HostRecord, Reply, Request
from executor.model.fields import MAX_INTEGER
from executor.model.job import SUBMITTER
from executor.model.records import replace
from executor.queue.http.messages import Drain, News, Pause, Poll
from executor.server.access import ANYONE, HOSTS, SUBMITTERS
from executor.server.presence import hosts_of
from executor.server.routing import LARGE_BODY, Call, route

LONGEST_TEXT = 1024
LONGEST_TIME = 1e12


@route(f"POST /v1/exchange/{PROTOCOL}", HOSTS, LARGE_BODY)
def exchange(call: Call, body: Request) -> Reply:
    """Takes a host's logs, reports and heartbeats, and gives it claims, in one transaction."""
    if fault := next(_faults(body), None):
        raise InputError(fault)
    host = replace(body.host, id=_bound_id(call, body.host.id))
    reply = call.store.exchange(replace(body, host=host))
    return replace(reply, new_host_id=_own_id(reply.new_host_id)) if reply.new_host_id else reply


@route("POST /v1/exchange", HOSTS, LARGE_BODY)
def exchange_1(call: Call, body: Request) -> Reply:
    """Serves the hosts of 0.1.0, whose outcomes are upgraded as they are read."""
    # Such a host runs any `argv` unsandboxed, so the server's settings say whose it may have.
    settings = call.services.settings
    trusted = ["*"] if settings.sandbox is SandboxUse.OFF else settings.trusted_submitters
    offers = body.host.offers.union(SUBMITTER + name for name in trusted)
    reply: Reply = exchange.handler(call, replace(body, host=replace(body.host, offers=offers)))
    return reply


@route("POST /v1/news", ANYONE)
async def news(call: Call, body: Poll) -> News:
    """Waits until an exchange may bring this host a claim, a cancel or a drain."""
    host_id = None if body.host is None else _bound_id(call, body.host)
    return await call.services.long_polls.wait(
        host_id, body.cursor, body.wait, call.request.receive
    )


@route("GET /v1/hosts", ANYONE)
def hosts(call: Call) -> list[HostRecord]:
    """Returns the hosts that have been heard from."""
    return [replace(host, id=_own_id(host.id)) for host in hosts_of(call.services)]


@route("POST /v1/drain", SUBMITTERS)
def drain(call: Call, body: Drain) -> None:
    """Asks the host with this name or id to drain."""
    call.store.drain(_as_stored(call, body.host))


@route("POST /v1/pause", SUBMITTERS)
def pause(call: Call, body: Pause) -> None:
    """Asks the host with this name or id to claim no jobs or, with `paused` false, to resume."""
    call.store.pause(_as_stored(call, body.host), body.paused)


def _as_stored(call: Call, name: str) -> str:
    """Turns a host's own id into its id in the queue. A name stays as it is."""
    by_id = [host for host in call.store.hosts() if _own_id(host.id) == name]
    return max(by_id, key=lambda host: host.seen_at).id if by_id else name


def _bound_id(call: Call, host_id: str) -> str:
    """Returns a host's id in the queue. It begins with the token's name, so none can be forged."""
    return f"{call.token and call.token.name}/{host_id}"


def _own_id(bound_id: str) -> str:
    """Returns the id by which the host knows itself."""
    return bound_id.split("/", 1)[-1]


def _faults(request: Request) -> Iterator[str]:
    """Yields a complaint for values of the right type that a column cannot hold."""
    host, beats = request.host, request.heartbeats or []
    parts = (request.reports, beats, request.logs, request.parcels)
    leases = [each.lease for part in parts for each in part]
    texts = [host.id, host.name, host.boot_id, host.run, host.seat, host.version, host.state]
    texts += [lease.token for lease in leases] + [beat.head or "" for beat in beats]
    if any(len(text) > LONGEST_TEXT or "\0" in text for text in texts):
        yield f"names, ids and tokens must have at most {LONGEST_TEXT} characters, and no NUL"
    if host.seat and host.seat.split() != [host.seat]:
        yield "seat must have no white space"
    counts = [host.slots, host.obeyed, request.wanted, *(lease.number for lease in leases)]
    if not all(0 <= count <= MAX_INTEGER for count in counts + [b.pid or 0 for b in beats]):
        yield f"slots, obeyed, wanted, number and pid must be from 0 to {MAX_INTEGER}"
    times = (request.lease_seconds, request.retry_delay, request.heartbeat_seconds)
    if not all(abs(time) <= LONGEST_TIME for time in times):
        yield f"heartbeat_seconds, lease_seconds and retry_delay must be at most {LONGEST_TIME:g}"
