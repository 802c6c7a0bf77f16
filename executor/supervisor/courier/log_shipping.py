"""This module sends attempts' logs to a server as they grow, and whole before their reports.

The server says in each reply how much it has, so nothing here needs to outlive the courier.
"""

from collections.abc import Iterable
from dataclasses import replace

from executor.config.home import Home
from executor.model.evidence import Phase
from executor.model.exchange import Heartbeat, Lease, LogPiece, Reply, Request
from executor.queue.store.logs import LARGEST_READ, read_file

INTERVAL = 0.5
REFUSED = 2**40  # An offset beyond the end of any log.
LARGEST_BATCH = 2 * LARGEST_READ


class LogShipper:
    """Remembers how much of each running attempt's log the server has."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._sent: dict[Lease, int] = {}

    @property
    def active(self) -> bool:
        """Says whether any log is being followed."""
        return bool(self._sent)

    def follow(self, leases: Iterable[Lease]) -> None:
        """Starts to ship these attempts' logs."""
        for lease in leases:
            self._sent.setdefault(lease, 0)

    def news(self, among: Iterable[Lease] | None = None) -> tuple[list[LogPiece], set[Lease]]:
        """Returns the next pieces, and the attempts whose logs may go on beyond them."""
        pieces: list[LogPiece] = []
        size, unfinished = 0, set()
        leases = self._sent.keys() if among is None else self._sent.keys() & among
        # The least served first, so that one huge log does not starve the other logs.
        for lease in sorted(leases, key=self._sent.__getitem__):
            offset = self._sent[lease]
            if size >= LARGEST_BATCH:
                unfinished.add(lease)
            elif data := read_file(self._home.log(lease.job_id, lease.number), offset):
                pieces.append(LogPiece(lease=lease, offset=offset, data=data))
                size += len(data)
                if len(data) == LARGEST_READ:
                    unfinished.add(lease)
        return pieces, unfinished

    def load(self, request: Request) -> Request:
        """Returns the request with its reports' logs added.

        Whoever follows a log stops at the report, so no report may overtake its log. One that must
        wait goes as a heartbeat instead. That way a long log holds up no other attempt's lease.
        """
        ended = [report.lease for report in request.reports]
        self.follow([*ended, *(beat.lease for beat in request.heartbeats or ())])
        pieces, unfinished = self.news(ended)
        waiting = [Heartbeat(lease=lease, phase=Phase.CHECKPOINT) for lease in unfinished]
        return replace(
            request,
            logs=pieces,
            reports=[report for report in request.reports if report.lease not in unfinished],
            heartbeats=None if request.heartbeats is None else request.heartbeats + waiting,
        )

    def heard(self, request: Request, reply: Reply) -> None:
        """Notes from a reply how much the server has, and which attempts ended or began."""
        for piece in request.logs:
            self._sent[piece.lease] = reply.log_sizes.get(piece.lease.token, REFUSED)
        for report in request.reports:
            self._sent.pop(report.lease, None)
        self.follow(claim.lease for claim in reply.claims)
