"""An exchange takes a host's logs, reports and heartbeats, and gives it claims.

All of that is one transaction, and its cost does not grow with the queue.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from executor.model.errors import InputError
from executor.model.exchange import Answer, Heartbeat, Lease, LogPiece, Reply, Request
from executor.model.records import replace
from executor.queue.db.protocol import Transaction
from executor.queue.store import gates, hosts, logs, messages, parcels
from executor.queue.store.claims import claim
from executor.queue.store.history import describe
from executor.queue.store.report import expire_leases, take_report

T = TypeVar("T")
Piece = TypeVar("Piece", bound=LogPiece)


class _Orders(NamedTuple):
    """Holds what the operator asks of a running attempt, and its seat."""

    stop: int
    hold: int
    seat: str
    last_message: int
    last_heard: int


def exchange(tx: Transaction, request: Request, *, isolated: bool = False) -> Reply:
    """Applies a host's request, and returns the reply.

    With `isolated`, each log piece, report and heartbeat gets a savepoint of its own. That costs
    more statements, but a value that the database refuses then spoils nothing else.
    """
    given_id = request.host.id
    request, orders = hosts.note_host(tx, request)
    sizes = _take(tx, request.host.id, request.logs, logs.append, isolated)
    parcel_sizes = _take(tx, request.host.id, request.parcels, parcels.append, isolated)
    answers = _answer(tx, request, isolated)
    ready_in = _apply_deadlines(tx, request)
    running = _running(tx, request)
    answers |= {lease.token: Answer.STOP for lease, told in running.items() if told.stop}
    forgotten = [describe(tx, lease) for lease in _forgotten(request, running)]
    if request.pull_limits and request.wanted:
        from executor.queue.store.pull_limit import hold_back  # Few hosts have a limit.

        hold_back(tx, request.pull_limits)
    claims, unmet = claim(tx, request) if orders.allow_claims else ([], [])
    if tx.has_news and ready_in is None:  # This host may itself have taken all that it freed.
        tx.has_news = gates.any_open(tx)
    return Reply(
        answers=answers,
        log_sizes=sizes,
        parcel_sizes=parcel_sizes,
        drain=orders.drain,
        pause=orders.pause,
        new_host_id=None if request.host.id == given_id else request.host.id,
        held=[lease.token for lease, told in running.items() if told.hold],
        messages={
            lease.token: messages.of_job(tx, lease.job_id, after=told.last_heard)
            for lease, told in running.items()
            if told.last_message > told.last_heard
        },
        claims=claims,
        forgotten=forgotten,
        unmet=unmet,
        ready_in=ready_in,
    )


def _take(
    tx: Transaction,
    host_id: str,
    pieces: Sequence[Piece],
    append: Callable[[Transaction, str, Piece], int | None],
    isolated: bool,
) -> dict[str, int]:
    """Stores pieces of logs or of parcels, and returns how much there now is of each."""
    sizes = {}
    for piece in sorted(pieces, key=_row_order):
        if (size := _first_storable(tx, isolated, partial(append, tx, host_id, piece))) is not None:
            sizes[piece.lease.token] = size
    return sizes


def _answer(tx: Transaction, request: Request, isolated: bool) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    for report in request.reports:
        take = partial(take_report, tx, request)
        answer = _first_storable(
            tx, isolated, partial(take, report), partial(take, report, bare=True)
        )
        answers[report.lease.token] = answer or Answer.STALE
    for heartbeat in sorted(request.heartbeats or (), key=_row_order):
        renew, bare = partial(_renew, tx, request), replace(heartbeat, head=None, pid=None, heard=0)
        answer = _first_storable(tx, isolated, partial(renew, heartbeat), partial(renew, bare))
        # Where an attempt sent both, the host needs the answer to its report.
        answers.setdefault(heartbeat.lease.token, answer or Answer.STALE)
    return answers


def _row_order(part: Heartbeat | LogPiece) -> tuple[int, int]:
    """Orders the locks on attempts, since a host's logs and heartbeats arrive side by side."""
    return part.lease.job_id, part.lease.number


def _first_storable(tx: Transaction, isolated: bool, *ways: Callable[[], T]) -> T | None:
    """Tries each way in turn, and returns the result of the first whose values can be stored."""
    if not isolated:
        return ways[0]()
    for way in ways:
        tx.change("SAVEPOINT part")
        try:
            result = way()
        except (InputError, UnicodeEncodeError):
            tx.change("ROLLBACK TO SAVEPOINT part")
        else:
            tx.change("RELEASE SAVEPOINT part")
            return result
    return None


def _renew(tx: Transaction, request: Request, heartbeat: Heartbeat) -> Answer:
    lease = heartbeat.lease
    renewed = tx.change(
        """UPDATE attempts SET expires_at = ?, reprieved = 0, phase = ?, head = ?, pid = ?,
                               cost = coalesce(?, cost)
           WHERE job_id = ? AND number = ? AND token = ? AND host_id = ? AND status = 'running'""",
        *(tx.now + request.lease_seconds, heartbeat.phase.value, heartbeat.head, heartbeat.pid),
        *(heartbeat.cost, lease.job_id, lease.number, lease.token, request.host.id),
    )
    if renewed and heartbeat.heard:
        messages.note_heard(tx, lease.job_id, lease.number, heartbeat.heard)
    return Answer.ACCEPTED if renewed else Answer.STALE


def _apply_deadlines(tx: Transaction, request: Request) -> float | None:
    """Ends lapsed leases and delays, and returns the seconds until the next delayed job is due."""
    query = """SELECT (SELECT min(expires_at) FROM attempts WHERE status = 'running'),
                      (SELECT min(not_before) FROM jobs WHERE gate = 'time')"""
    [(lapses_at, due_at)] = tx.rows(query)
    # To wait for the turn while holding rows could deadlock. A later exchange will get it.
    if lapses_at is not None and lapses_at <= tx.now and tx.try_alone():
        expire_leases(tx, request.retry_delay)
        [(_, due_at)] = tx.rows(query)
    if due_at is not None and due_at <= tx.now:
        gates.open_due(tx)
        [(_, due_at)] = tx.rows(query)
    return None if due_at is None else max(0.0, float(due_at) - tx.now)


def _running(tx: Transaction, request: Request) -> dict[Lease, _Orders]:
    """Returns the host's running attempts, each with its orders."""
    rows = tx.rows(
        """SELECT a.job_id, a.number, a.token, j.stop_requested, j.held, a.seat,
                  j.last_message, j.last_heard
           FROM attempts a JOIN jobs j ON j.id = a.job_id
           WHERE a.host_id = ? AND a.status = 'running'""",
        request.host.id,
    )
    return {
        Lease(job_id=job_id, number=number, token=token): _Orders(*orders)
        for job_id, number, token, *orders in sorted(rows)
    }


def _forgotten(request: Request, running: dict[Lease, _Orders]) -> list[Lease]:
    """Returns the running attempts that a full round of heartbeats did not name.

    One of another seat is left to its lease, since a twin may be running it.
    """
    if request.heartbeats is None:
        return []
    named = {heartbeat.lease for heartbeat in request.heartbeats}
    own = ("", request.host.seat)
    return [lease for lease, at in running.items() if lease not in named and at.seat in own]
