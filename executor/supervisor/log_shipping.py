"""Sending attempts' logs to a server as they grow, and whole before their reports."""

from collections.abc import Iterable

from executor.config.home import Home
from executor.model.exchange import Lease, LogPiece, Reply, Request
from executor.queue.logs import LARGEST_READ, read_file

INTERVAL = 0.5
LARGEST_BATCH = 2 * LARGEST_READ


class LogShipper:
    """The server says how much it has, so nothing here needs to outlive the courier."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._sent: dict[Lease, int] = {}

    @property
    def active(self) -> bool:
        return bool(self._sent)

    def follow(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            self._sent.setdefault(lease, 0)

    def news(self, among: Iterable[Lease] | None = None) -> tuple[list[LogPiece], bool]:
        """The next pieces, and whether more may be waiting behind them."""
        pieces: list[LogPiece] = []
        size, more = 0, False
        # The least served first, so that one torrent does not starve the other logs.
        for lease in sorted(self._sent.keys() & (among or self._sent), key=self._sent.__getitem__):
            if size >= LARGEST_BATCH:
                return pieces, True
            offset = self._sent[lease]
            if data := read_file(self._home.log(lease.job_id, lease.number), offset):
                pieces.append(LogPiece(lease=lease, offset=offset, data=data))
                size, more = size + len(data), more or len(data) == LARGEST_READ
        return pieces, more

    def heard(self, request: Request, reply: Reply) -> None:
        for piece in request.logs:
            if (size := reply.log_sizes.get(piece.lease.token)) is None:
                del self._sent[piece.lease]
            else:
                self._sent[piece.lease] = size
        for report in request.reports:
            self._sent.pop(report.lease, None)
        self.follow(claim.lease for claim in reply.claims)
