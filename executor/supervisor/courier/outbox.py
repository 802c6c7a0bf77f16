"""The courier holds each report from when the supervisor hands it over until the queue has it."""

from collections.abc import Iterable

from executor.model.exchange import Lease, Reply, Report, Request
from executor.model.records import replace
from executor.queue.protocol import Queue


class Outbox:
    """Sends all its reports with each exchange, which suits a queue that needs no server."""

    def __init__(self) -> None:
        self._reports: dict[Lease, Report] = {}

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            self._reports[report.lease] = report

    def exchange(self, queue: Queue, request: Request) -> tuple[Reply, list[Lease]]:
        """Makes an exchange. Returns the reply, and the reports that are now done with."""
        reply = queue.exchange(replace(request, reports=list(self._reports.values())))
        taken = [lease for lease in self._reports if lease.token in reply.answers]
        for lease in taken:
            del self._reports[lease]
        return reply, taken

    def close(self) -> None:
        """Stops sending. What is left is in the attempts' records, for the next run."""
