"""One exchange with a host, from its reports to its claims."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from executor.model.errors import InputError
from executor.model.exchange import Answer, Heartbeat, Lease, Reply, Request
from executor.queue.db.protocol import Transaction
from executor.queue.store import claim, gates, hosts, logs
from executor.queue.store import report as reporting

T = TypeVar("T")


def exchange(tx: Transaction, request: Request, *, wary: bool = False) -> Reply:
    """A `wary` one spends more statements, so that a value that is refused spoils nothing else."""
    drain = hosts.note_host(tx, request)
    sizes = _take_logs(tx, request, wary)
    answers = _answer(tx, request, wary)
    ready_in = _let_time_pass(tx, request)
    held = _held(tx, request)
    answers |= {lease.token: Answer.STOP for lease, (must_stop, _) in held.items() if must_stop}
    forgotten = [claim.describe(tx, lease) for lease in _forgotten(request, list(held))]
    claims, unmet = ([], []) if drain else claim.claim(tx, request)
    if tx.has_news and ready_in is None:  # This host may itself have taken all that it freed.
        tx.has_news = gates.any_open(tx)
    return Reply(
        answers=answers,
        log_sizes=sizes,
        drain=drain,
        held=[lease.token for lease, (_, on_hold) in held.items() if on_hold],
        claims=claims,
        forgotten=forgotten,
        unmet=unmet,
        ready_in=ready_in,
    )


def _take_logs(tx: Transaction, request: Request, wary: bool) -> dict[str, int]:
    sizes = {}
    for piece in request.logs:
        if (size := _first(tx, wary, partial(logs.append, tx, request.host.id, piece))) is not None:
            sizes[piece.lease.token] = size
    return sizes


def _answer(tx: Transaction, request: Request, wary: bool) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    for report in request.reports:
        take = partial(reporting.take_report, tx, request)
        answer = _first(tx, wary, partial(take, report), partial(take, report, bare=True))
        answers[report.lease.token] = answer or Answer.STALE
    for heartbeat in request.heartbeats or ():
        renew, bare = partial(_renew, tx, request), replace(heartbeat, head=None, pid=None)
        answer = _first(tx, wary, partial(renew, heartbeat), partial(renew, bare))
        # Where an attempt sent both, the host needs the answer to its report.
        answers.setdefault(heartbeat.lease.token, answer or Answer.STALE)
    return answers


def _first(tx: Transaction, wary: bool, *ways: Callable[[], T]) -> T | None:
    """The result of the first of these whose values the queue can store."""
    if not wary:
        return ways[0]()
    for way in ways:
        tx.change("SAVEPOINT wary")
        try:
            result = way()
        except (InputError, UnicodeEncodeError):
            tx.change("ROLLBACK TO SAVEPOINT wary")
        else:
            tx.change("RELEASE SAVEPOINT wary")
            return result
    return None


def _renew(tx: Transaction, request: Request, heartbeat: Heartbeat) -> Answer:
    lease = heartbeat.lease
    renewed = tx.change(
        """UPDATE attempts SET expires_at = ?, reprieved = 0, phase = ?, head = ?, pid = ?
           WHERE job_id = ? AND number = ? AND token = ? AND host_id = ? AND status = 'running'""",
        *(tx.now + request.lease_seconds, heartbeat.phase.value, heartbeat.head, heartbeat.pid),
        *(lease.job_id, lease.number, lease.token, request.host.id),
    )
    return Answer.ACCEPTED if renewed else Answer.STALE


def _let_time_pass(tx: Transaction, request: Request) -> float | None:
    """End lapsed leases and delays. Gives the seconds until the next delayed job is due."""
    query = """SELECT (SELECT min(expires_at) FROM attempts WHERE status = 'running'),
                      (SELECT min(not_before) FROM jobs WHERE gate = 'time')"""
    [(lapses_at, due_at)] = tx.rows(query)
    # To wait for the turn while holding rows could deadlock. A later exchange will get it.
    if lapses_at is not None and lapses_at <= tx.now and tx.try_alone():
        reporting.expire_leases(tx, request.retry_delay)
        [(_, due_at)] = tx.rows(query)
    if due_at is not None and due_at <= tx.now:
        gates.open_due(tx)
        [(_, due_at)] = tx.rows(query)
    return None if due_at is None else max(0.0, float(due_at) - tx.now)


def _held(tx: Transaction, request: Request) -> dict[Lease, tuple[bool, bool]]:
    """The host's running attempts, each with whether it is to stop and whether it is on hold."""
    rows = tx.rows(
        """SELECT a.job_id, a.number, a.token, j.stop_requested, j.held
           FROM attempts a JOIN jobs j ON j.id = a.job_id
           WHERE a.host_id = ? AND a.status = 'running'""",
        request.host.id,
    )
    return {
        Lease(job_id=job_id, number=number, token=token): (bool(stop_requested), bool(on_hold))
        for job_id, number, token, stop_requested, on_hold in sorted(rows)
    }


def _forgotten(request: Request, held: list[Lease]) -> list[Lease]:
    if request.heartbeats is None:
        return []
    named = {heartbeat.lease for heartbeat in request.heartbeats}
    return [lease for lease in held if lease not in named]
