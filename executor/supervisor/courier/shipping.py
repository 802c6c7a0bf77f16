"""This module takes reports and logs to a server, so that none holds up a heartbeat or another.

A small report rides in the supervisor's exchange, with the end of its log. Everything else goes
from a thread with a connection of its own: logs as they grow, large reports, and whatever was in an
exchange that failed. An attempt's parcel of artifacts follows its log, in pieces of the same size.
The lease of a report that waits is renewed meanwhile.

Whoever follows a job stops at the report, so no report overtakes its log or its parcel. The server
says in each reply how much it has of both, so nothing here needs to outlive the courier.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from executor.attempt.log import make_way
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.encoding import encode
from executor.model.errors import InputError
from executor.model.evidence import Phase
from executor.model.exchange import (
    Answer,
    Heartbeat,
    Lease,
    LogPiece,
    ParcelPiece,
    Reply,
    Report,
    Request,
)
from executor.model.records import replace
from executor.process.clock import now
from executor.queue.http.client import LONGEST_EXCHANGE, HttpQueue
from executor.queue.http.line import RequestFailed
from executor.queue.parcel import Parcel
from executor.queue.protocol import Queue, QueueError, QueueRefused
from executor.supervisor.courier.outbox import Outbox
from executor.supervisor.courier.refused_reports import set_aside, smaller_forms

log = logging.getLogger(__name__)

INTERVAL = 0.5  # Between two looks at the logs.
RIDING_BYTES = 48 * 2**10  # Of reports and logs, in an exchange that also carries heartbeats.
SHORTEST_RIDE, LONGEST_RIDE = 1.25, 10.0  # How long reports may keep the next heartbeats waiting.
PIECE_OVERHEAD = 128  # Bytes, for the lease and the offset.
LONGEST_PAUSE = 5.0
MOST_CRASHES = 3  # Of the server on one message, before that counts as a refusal.
TIME_TO_FINISH = 1.0


@dataclass(eq=False)
class _Shipment:
    """Holds what is still to be sent of one attempt."""

    lease: Lease
    sent: int | None = 0  # Of its log. None once the server takes no more.
    parcel: Parcel | None = None  # Known once the attempt has ended, and None if refused.
    parcel_sent: int = 0
    report: Report | None = None
    size: int = 0  # Of the report as it was handed over.
    forms: list[Report] | None = None  # What is left to try, once it has been refused.
    answer: Answer | None = None  # To its report, until the supervisor is told.
    under_way: bool = False
    failures: int = 0  # After one, it travels alone.
    crashes: int = 0
    not_before: float = 0.0

    def note_sent(self, piece: LogPiece, size: int | None) -> None:
        """Notes how much the server has of this piece's stream. With None, it takes no more."""
        if not isinstance(piece, ParcelPiece):
            self.sent = size
        elif size is None:
            self.parcel = None
        else:
            self.parcel_sent = size


class Shipper(Outbox):
    """Is the outbox of a host whose queue is behind a server. It calls `on_news` for a delivery."""

    def __init__(self, settings: Settings, on_news: Callable[[], None]) -> None:
        self._home, self._on_news = Home(settings.home), on_news
        self._settings = settings
        self._changed = threading.Condition()  # Guards what follows. Never held over a call.
        self._shipments: dict[Lease, _Shipment] = {}
        self._set_aside: set[Lease] = set()
        self._empty: Request | None = None  # The last request, emptied. None during an outage.
        self._closed = self._is_idle = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    @cached_property
    def _queue(self) -> HttpQueue:
        """Returns the thread's own connection. It is opened once the courier's has been."""
        return HttpQueue(self._settings)

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            lease, names = report.lease, report.outcome.evidence.artifacts
            has_parcel = names or report.outcome.diff
            parcel = Parcel(self._home, lease.job_id, lease.number, names) if has_parcel else None
            with self._changed:
                shipment = self._follow(lease)
                if not shipment.report:
                    shipment.parcel = parcel
                shipment.report, shipment.size = report, len(encode(report))

    def exchange(self, queue: Queue, request: Request) -> tuple[Reply, list[Lease]]:
        assert isinstance(queue, HttpQueue)
        try:
            reply = self._exchange(queue, request)
        except BaseException:
            self._empty = None
            raise
        for claim in reply.claims:  # The attempt would do this too late to keep it from the server.
            with suppress(OSError):
                make_way(self._home.log(claim.lease.job_id, claim.lease.number))
        with self._changed:
            self._empty = request.emptied()
            if not self._thread.ident:
                self._thread.start()
            for each in (*reply.claims, *(request.heartbeats or ())):
                self._follow(each.lease)
            done = {lease: each.answer for lease, each in self._shipments.items() if each.answer}
            for lease in done:
                del self._shipments[lease]
            if self._ended() or (self._is_idle and self._shipments):
                self._changed.notify()
            # Their leases must run out. Taken over, they would be reported as never launched.
            forgotten = [claim for claim in reply.forgotten if claim.lease not in self._set_aside]
        answers = reply.answers | {lease.token: answer for lease, answer in done.items()}
        return replace(reply, answers=answers, forgotten=forgotten), list(done)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread.ident:
            self._thread.join(TIME_TO_FINISH)

    def _follow(self, lease: Lease) -> _Shipment:
        return self._shipments.setdefault(lease, _Shipment(lease))

    def _exchange(self, queue: HttpQueue, request: Request) -> Reply:
        """Makes the supervisor's exchange. If that is refused with riders, it goes without them."""
        with self._changed:
            riders, logs = self._choose_riders()
            ended = self._ended()

        def renewing(shipments: Iterable[_Shipment]) -> Request:
            if request.heartbeats is None:
                return request
            beats = [Heartbeat(lease=each.lease, phase=Phase.CHECKPOINT) for each in shipments]
            return replace(request, heartbeats=request.heartbeats + beats)

        if riders:
            with suppress(InputError, QueueRefused, RequestFailed):
                loaded = renewing(each for each in ended if each not in riders)
                within = min(max(request.lease_seconds / 8, SHORTEST_RIDE), LONGEST_RIDE)
                return self._send(queue, loaded, riders, logs, reporting=True, within=within)
        return queue.exchange(renewing(ended))

    def _choose_riders(self) -> tuple[list[_Shipment], list[LogPiece]]:
        """Takes the reports that fit into the supervisor's exchange with the rest of their logs."""
        riders, logs, room = [], [], min(RIDING_BYTES, self._queue.room)
        for each in self._shipments.values():
            if not each.report or each.answer or each.under_way or each.failures:
                continue
            if each.parcel and each.parcel_sent < each.parcel.size:
                continue
            if (left := room - each.size - PIECE_OVERHEAD) <= 0:
                continue
            piece = self._next_piece(each, left)
            if not piece or len(piece.data) < left:
                each.under_way, room = True, left - (len(piece.data) if piece else 0)
                riders.append(each)
                logs += [piece] if piece else []
        return riders, logs

    def _next_piece(self, shipment: _Shipment, most: int) -> LogPiece | None:
        """Returns more of a log, and then of a parcel.

        One that cannot be read has no more, so its report goes on.
        """
        lease, offset = shipment.lease, shipment.sent
        if offset is not None:
            with suppress(OSError), self._home.log(lease.job_id, lease.number).open("rb") as file:
                file.seek(offset)
                if data := file.read(most):
                    return LogPiece(lease=lease, offset=offset, data=data)
        if shipment.parcel and (data := shipment.parcel.read(shipment.parcel_sent, most)):
            return ParcelPiece(lease=lease, offset=shipment.parcel_sent, data=data)
        return None

    def _send(
        self,
        queue: HttpQueue,
        request: Request,
        shipments: list[_Shipment],
        pieces: list[LogPiece],
        *,
        reporting: bool,
        within: float = LONGEST_EXCHANGE,
    ) -> Reply:
        """Sends a request with these shipments' pieces or reports added, and notes what it did."""
        reports = [each.report for each in shipments if reporting and each.report]
        parcels = [piece for piece in pieces if isinstance(piece, ParcelPiece)]
        logs = [piece for piece in pieces if not isinstance(piece, ParcelPiece)]
        reply = None
        try:
            loaded = replace(request, reports=reports, logs=logs, parcels=parcels)
            reply = queue.exchange(loaded, within)
            return reply
        finally:
            with self._changed:
                for piece in pieces if reply else ():
                    assert reply
                    sizes = (
                        reply.parcel_sizes if isinstance(piece, ParcelPiece) else reply.log_sizes
                    )
                    self._shipments[piece.lease].note_sent(piece, sizes.get(piece.lease.token))
                for each in shipments:
                    each.under_way = False
                    if reply and reporting:
                        each.answer = reply.answers.get(each.lease.token)
                    if reply and (each.answer or not reporting):
                        each.failures = each.crashes = 0
                    else:
                        each.failures += 1
                        pause = INTERVAL / 4 * (2 ** min(each.failures - 1, 10) - 1)
                        each.not_before = now() + min(pause, LONGEST_PAUSE)

    def _run(self) -> None:
        try:
            while not self._closed:
                self._ship_next()
        except BaseException:
            # With no thread, reports would wait for ever. The supervisor starts another courier.
            log.exception("the courier failed")
            os._exit(1)

    def _ship_next(self) -> None:
        with self._changed:
            empty = self._empty
            shipments, logs, is_all = self._choose_load() if empty else ([], [], True)
        if empty and shipments:
            self._ship(empty, shipments, logs)
        with self._changed:
            has_reports = self._empty and any(map(_is_due, self._ended()))
            if is_all and not (self._closed or has_reports):
                self._is_idle = not self._shipments
                self._changed.wait(None if self._is_idle else INTERVAL)

    def _ended(self) -> list[_Shipment]:
        return [each for each in self._shipments.values() if each.report]

    def _choose_load(self) -> tuple[list[_Shipment], list[LogPiece], bool]:
        """Takes one report that has nothing ahead of it, or else pieces. Says if none are left."""
        due = [each for each in self._shipments.values() if _is_due(each)]
        whole = [each for each in due if each.report and not self._next_piece(each, 1)]
        if whole:
            first = min(whole, key=lambda each: (each.failures, each.size))
            first.under_way = True
            return [first], [], False
        shipments: list[_Shipment] = []
        logs, room = [], self._queue.room
        # The least served first, so that one huge log does not starve the others.
        for each in sorted(due, key=_turn):
            if piece := self._next_piece(each, room):
                each.under_way, room = True, room - len(piece.data) - PIECE_OVERHEAD
                shipments.append(each)
                logs.append(piece)
                if room <= 0 or each.failures:
                    return shipments, logs, False
        return shipments, logs, True

    def _ship(self, empty: Request, shipments: list[_Shipment], logs: list[LogPiece]) -> None:
        first = shipments[0]
        try:
            self._send(self._queue, empty, shipments, logs, reporting=not logs)
        except (InputError, QueueRefused, RequestFailed) as error:
            first.crashes += isinstance(error, RequestFailed)
            is_final = first.crashes >= MOST_CRASHES or not isinstance(error, RequestFailed)
            if is_final and len(shipments) == 1 and self._passes(empty):
                self._give_way(first, logs[0] if logs else None, str(error))
        except (QueueError, OSError):
            pass  # It is tried again. The supervisor's own exchange tells of an outage.
        if first.answer:
            self._on_news()

    def _passes(self, empty: Request) -> bool:
        """Says whether the server takes an empty request, so that it refused only the content."""
        with suppress(InputError, QueueError, OSError):
            return bool(self._queue.exchange(empty))
        return False

    def _give_way(self, shipment: _Shipment, piece: LogPiece | None, cause: str) -> None:
        """Gives up the rest of a refused log or parcel, or tries a smaller form of a report."""
        lease, report = shipment.lease, shipment.report
        shipment.failures, shipment.crashes, shipment.not_before = 1, 0, 0.0
        if piece:
            what = "artifacts" if isinstance(piece, ParcelPiece) else "log"
            log.warning(
                "the rest of the %s of attempt %s stays on this host: %s", what, lease, cause
            )
            shipment.note_sent(piece, None)
            return
        assert report
        if shipment.forms is None:
            try:
                kept = set_aside(self._home, report)
            except OSError as error:
                log.warning("cannot set the report of attempt %s aside: %s", lease, error)
                shipment.not_before = now() + LONGEST_PAUSE
                return
            log.warning(
                "the report of attempt %s was refused, and is at %s: %s", lease, kept, cause
            )
            shipment.forms = smaller_forms(report, kept)
        with self._changed:
            if shipment.forms:
                shipment.report = shipment.forms.pop(0)
            else:
                self._set_aside.add(lease)
                shipment.answer = Answer.STALE


def _turn(shipment: _Shipment) -> tuple[bool, int]:
    return not shipment.failures, (shipment.sent or 0) + shipment.parcel_sent


def _is_due(shipment: _Shipment) -> bool:
    return not (shipment.answer or shipment.under_way) and now() >= shipment.not_before
