"""The courier is the process that holds the connection to the queue, and may block on it.

It does for the supervisor whatever can stall: it checks the host's readiness, carries each
exchange, ships logs, makes undelivered reports durable and starts housekeeping.
"""

import logging
import os
import select
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, cast

from executor.attempt.record import record_path, retire
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.gc.schedule import LOOK_EVERY, Housekeeper
from executor.host.readiness import Preflight
from executor.model.errors import InputError
from executor.model.exchange import Lease, Reply, Request
from executor.model.records import replace
from executor.process import files
from executor.process.channel import Channel
from executor.process.scope import catch_signals
from executor.queue import open_queue
from executor.queue.protocol import Queue, QueueError, QueueRefused, TokenRefused
from executor.supervisor.courier import messages
from executor.supervisor.courier.messages import Delivered, Refused, Undelivered
from executor.supervisor.courier.outbox import Outbox

if TYPE_CHECKING:
    from executor.queue.store.scheduler import Scheduler
    from executor.queue.store.store import Store
    from executor.supervisor.courier.monitoring import Monitor
    from executor.supervisor.courier.polling import Poller

log = logging.getLogger(__name__)


class Courier:
    """Runs in the forked courier, and answers the supervisor's messages."""

    def __init__(self, settings: Settings, channel: Channel) -> None:
        self._settings, self._channel = settings, channel
        self._home = Home(settings.home)
        self._news = os.eventfd(0)
        self._preflight = Preflight(settings, self._ring)
        self._queue: Queue | None = None
        self._housekeeper = Housekeeper()
        self._monitor: Monitor | None = None
        self._scheduler: Scheduler | None = None
        self._intake: Poller | None = None
        self._short_of_space = False
        self._outbox = _outbox_for(settings, self._ring)
        # The last request, emptied, for saying goodbye. It is None during an outage.
        self._empty_request: Request | None = None
        self._poller = select.poll()
        self._poller.register(channel.fd, select.POLLIN)
        self._poller.register(self._news, select.POLLIN)

    def serve(self) -> None:
        """Serves until the supervisor hangs up, and then ends this process."""
        # A signal to the whole service must not cut off the last reports.
        catch_signals((signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while self._channel.connected:
            for fd, _ in self._poller.poll(LOOK_EVERY * 1000):
                if fd == self._channel.fd:
                    self._attend_supervisor()
                else:
                    os.read(fd, 65536)
                    self._channel.send(messages.Doorbell())
                self._channel.finish_sending()
            if self._queue and self._channel.connected:
                self._housekeeper.attend(self._settings, short_of_space=self._short_of_space)
        self._outbox.close()
        if self._queue:
            self._say_goodbye(self._queue)
        if self._monitor:
            self._monitor.wind_up()
        if self._intake:
            self._intake.close()
        self._housekeeper.close(self._settings)
        if self._monitor:
            self._monitor.close()
        # The group is ours alone, and may still hold a probe of an agent.
        os.killpg(os.getpid(), signal.SIGKILL)

    def _ring(self) -> None:
        os.eventfd_write(self._news, 1)

    def _attend_supervisor(self) -> None:
        for message in self._channel.receive():
            match message:
                case messages.Reconfigure():
                    self._settings = message.settings()
                    self._preflight = Preflight(self._settings, self._ring)
                case messages.Exchange(request):
                    answer = self._exchange(request)
                    self._channel.send(answer)
                    self._channel.finish_sending()
                    delivered = answer.reports if isinstance(answer, Delivered) else []
                    self._settle_outbox(request, delivered)

    def _exchange(self, request: Request) -> Delivered | Undelivered | Refused:
        self._outbox.add(request.reports)
        try:
            ready = self._preflight.check()
            self._short_of_space = not ready.may_claim
            blockers = (*request.host.blockers, *ready.blockers)
            host = replace(
                request.host,
                offers=request.host.offers | ready.offers,
                blockers=blockers,
                faults=tuple(blocker.text for blocker in blockers),
            )
            wanted = request.wanted if ready.may_claim else 0
            request = replace(request, host=host, wanted=wanted, fallbacks=ready.fallbacks)
            if intake := self._intake_if_wanted():
                request = intake.completed(request, self._settings)
            reply, delivered = self._deliver(replace(request, reports=[]))
        except (QueueError, OSError) as error:
            self._empty_request = None
            return Undelivered(str(error), isinstance(error, QueueRefused))
        except InputError as error:
            return Refused(str(error), isinstance(error, TokenRefused))
        if reply.new_host_id:
            self._take_id(reply.new_host_id)
        if ready.fallbacks:
            from executor.host.agent_readiness import hand_over

            claims = [hand_over(claim, ready.fallbacks, self._settings) for claim in reply.claims]
            reply = replace(reply, claims=claims)
        probing = self._preflight.look_into(reply.unmet) or ready.probing
        if intake:
            probing |= intake.attend(self._settings, request, reply, delivered)
        return Delivered(reply, delivered, blockers, probing)

    def _deliver(self, request: Request) -> tuple[Reply, list[Lease]]:
        if self._queue is None:
            self._queue = open_queue(self._settings)
            self._poller.register(self._queue.doorbell(), select.POLLIN)
        self._attend_monitor()
        self._empty_request = request.emptied()
        due_in = self._attend_schedules(request) if self._settings.schedules else None
        reply, delivered = self._outbox.exchange(self._queue, request)
        if due_in is not None and (reply.ready_in is None or due_in < reply.ready_in):
            reply = replace(reply, ready_in=due_in)
        return reply, delivered

    def _attend_schedules(self, request: Request) -> float | None:
        """Queues what is due, ahead of the claims, and returns the seconds until more may be.

        A supervisor that is paused, is leaving or serves only `exec` leaves the times owed.
        """
        settings = self._settings
        if settings.queue or request.host.state != "running" or request.only is not None:
            return None
        if not self._scheduler or self._scheduler.settings is not settings:
            from executor.queue.store.scheduler import Scheduler

            self._scheduler = Scheduler(cast("Store", self._queue), settings)
        return self._scheduler.attend()

    def _intake_if_wanted(self) -> "Poller | None":
        repos = self._settings.repos.values()
        if not self._intake and any(repo.intake or repo.max_open_pulls for repo in repos):
            from executor.supervisor.courier.polling import Poller

            self._intake = Poller(self._ring)
        return self._intake

    def _take_id(self, host_id: str) -> None:
        """Keeps the id that the queue gave this host. Failing that, it is given at each start."""
        log.warning("another live supervisor has this host's id, so this one is now %s", host_id)
        if last := self._empty_request:
            self._empty_request = replace(last, host=replace(last.host, id=host_id))
        try:
            files.write_durably(self._home.host_id, host_id.encode())
        except OSError as error:
            log.warning("cannot store the new id: %s", error)

    def _attend_monitor(self) -> None:
        """Starts or updates metrics and notifications.

        This comes before the exchange, since a job that ended before they began is never told of.
        """
        settings = self._settings
        if not self._monitor and (settings.notify or settings.metrics) and not settings.queue:
            from executor.supervisor.courier.monitoring import Monitor

            self._monitor = Monitor(settings)
        if self._monitor:
            self._monitor.follow(settings)

    def _say_goodbye(self, queue: Queue) -> None:
        with suppress(QueueError, OSError, InputError), closing(queue):
            if last := self._empty_request:
                queue.exchange(replace(last, host=replace(last.host, state="stopped")))

    def _settle_outbox(self, request: Request, acknowledged: list[Lease]) -> None:
        """Removes the records of delivered reports, and syncs new ones to outlast a power cut."""
        for lease in acknowledged:
            with suppress(OSError):
                retire(self._home, lease)
        for report in request.reports:
            if report.lease not in acknowledged:
                with suppress(OSError):
                    files.sync(record_path(self._home, report.lease))
                    files.sync(self._home.records)


def _outbox_for(settings: Settings, on_news: Callable[[], None]) -> Outbox:
    if not settings.queue:
        return Outbox()
    from executor.supervisor.courier.shipping import Shipper

    return Shipper(settings, on_news)
