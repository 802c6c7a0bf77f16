"""One exchange with a host, from its reports to its claims."""

from executor.model.exchange import Answer, Heartbeat, Lease, Reply, Request
from executor.queue import claiming, gates, hosts, logs, reporting
from executor.queue.columns import possible_ids
from executor.queue.database import Transaction


def exchange(tx: Transaction, request: Request) -> Reply:
    drain = hosts.note_host(tx, request)
    sizes = {piece.lease.token: logs.append(tx, request.host.id, piece) for piece in request.logs}
    answers: dict[str, Answer] = {}
    for report in request.reports:
        answers[report.lease.token] = reporting.take_report(tx, request, report)
    for heartbeat in request.heartbeats or ():
        # Where an attempt sent both, the host needs the answer to its report.
        answers.setdefault(heartbeat.lease.token, _renew(tx, request, heartbeat))
    reporting.expire_leases(tx, request.retry_delay)
    held = _held(tx, request)
    answers |= {lease.token: Answer.STOP for lease, (must_stop, _) in held.items() if must_stop}
    forgotten = [claiming.describe(tx, lease) for lease in _forgotten(request, list(held))]
    gates.open_due(tx)
    claims, unmet = ([], []) if drain else claiming.claim(tx, request)
    return Reply(
        answers=answers,
        log_sizes={token: size for token, size in sizes.items() if size is not None},
        drain=drain,
        held=[lease.token for lease, (_, on_hold) in held.items() if on_hold],
        claims=claims,
        forgotten=forgotten,
        unmet=unmet,
        ready_in=gates.next_due_in(tx),
    )


def _renew(tx: Transaction, request: Request, heartbeat: Heartbeat) -> Answer:
    lease = heartbeat.lease
    renewed = possible_ids([lease.job_id]) and tx.change(
        """UPDATE attempts SET expires_at = ?, phase = ?, head = ?, pid = ?
           WHERE job_id = ? AND number = ? AND token = ? AND host_id = ? AND status = 'running'""",
        *(tx.now + request.lease_seconds, heartbeat.phase.value, heartbeat.head, heartbeat.pid),
        *(lease.job_id, lease.number, lease.token, request.host.id),
    )
    return Answer.ACCEPTED if renewed else Answer.STALE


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
