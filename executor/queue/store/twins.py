"""This module keeps two live supervisors from being one host, as clones of a machine would be.

A *seat* is one copy of a home, in one boot of one machine. Its lock lets only one supervisor run
there, so a restart in the same seat is never in doubt. A new seat may be a reboot or a clone. It
takes the id over and claims at once, but each attempt belongs to the seat that claimed it. If an
earlier seat then speaks again, the later ones are twins, and each gets an id of its own.
"""

import zlib

from executor.model.exchange import Host, Report, Request
from executor.model.records import replace
from executor.queue.db.protocol import Transaction

MOST_SEATS = 200  # That are remembered for one id.
HEARTBEATS_MISSED = 2.5  # Before an earlier seat is taken for dead.


def take_seat(tx: Transaction, request: Request) -> Host:
    """Admits a host that is not in its id's present seat, and returns it under the id to use."""
    host = request.host
    query = "SELECT seats, twins, unsure_until FROM hosts WHERE id = ? {for_update}"
    [(*lists, unsure_until)] = tx.rows(query, host.id)
    seats, twins = (text.split() for text in lists)
    if host.seat in twins:
        return _rename(tx, host)
    if host.seat in seats:
        place = seats.index(host.seat) + 1
        seats, twins = seats[:place], twins + seats[place:]
    else:
        seats, unsure_until = [*seats, host.seat], _next_heard_by(tx, request)
    tx.change(
        "UPDATE hosts SET seats = ?, twins = ?, unsure_until = ? WHERE id = ?",
        *(" ".join(seats[-MOST_SEATS:]), " ".join(twins[-MOST_SEATS:]), unsure_until, host.id),
    )
    return host


def own_reports(tx: Transaction, request: Request) -> list[Report]:
    """Leaves out the reports on attempts that another seat may still be running.

    A clone of a busy machine finds their records, and would report them as interrupted.
    """
    query = """SELECT token FROM attempts
               WHERE host_id = ? AND status = 'running' AND seat NOT IN ('', ?)"""
    others = {token for (token,) in tx.rows(query, request.host.id, request.host.seat)}
    return [report for report in request.reports if report.lease.token not in others]


def _next_heard_by(tx: Transaction, request: Request) -> float:
    """Returns the time by which an earlier seat that is running attempts would have spoken."""
    query = "SELECT max(expires_at) FROM attempts WHERE host_id = ? AND status = 'running'"
    [(expires_at,)] = tx.rows(query, request.host.id)
    if expires_at is None:
        return 0.0
    renewed_at = min(tx.now, float(expires_at) - request.lease_seconds)
    return renewed_at + HEARTBEATS_MISSED * max(request.heartbeat_seconds, 1.0)


def _rename(tx: Transaction, host: Host) -> Host:
    """Gives a twin its id, with its own attempts. It is the same id if the reply is lost."""
    renamed = replace(host, id=f"{host.id}-{zlib.crc32(host.seat.encode()):08x}")
    tx.change(
        """UPDATE attempts SET host_id = ?
           WHERE host_id = ? AND status = 'running' AND seat = ?""",
        *(renamed.id, host.id, host.seat),
    )
    return renamed
