"""The dispatcher decides when to go to the queue, what to ask of it, and what to do with a reply.

One exchange is in flight at a time. So under load, reports and claims gather into batches by
themselves. The courier does the talking, and the dispatcher never waits for it.
"""

import logging
import os

from executor.attempt.protocol import LeaseTerms
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.model.exchange import Answer, Blocker, Host, Lease, PauseOrder, Reply, Report, Request
from executor.model.records import replace
from executor.process.clock import NEVER, lease_now, now
from executor.queue.protocol import TokenRefused
from executor.supervisor.attempts import Attempts
from executor.supervisor.courier.handle import CourierHandle
from executor.supervisor.courier.messages import Delivered, Doorbell, Refused, Undelivered
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

FIRST_RETRY = 0.1
BATCH_WINDOW = 0.04


class Dispatcher:
    """Builds each request from the attempts' state, and applies each reply to it."""

    def __init__(self, loop: Loop, settings: Settings, host: Host, attempts: Attempts) -> None:
        self.settings = settings
        self.courier = CourierHandle(loop, settings, self._hear)
        # The supervisor sets these three.
        self.state = "running"  # As the queue is told. In any other, nothing is claimed.
        self.claims_left = NEVER
        self.only: list[int] | None = None  # Claim no other jobs than these.
        # The answers to requests set these.
        self.blockers: tuple[Blocker, ...] = ()
        self.asked_to_drain = False
        self.pause_order: PauseOrder | None = None  # The supervisor takes it.
        self.probing = False  # An agent is being probed for a job that is ready.
        self.outage: str | None = None
        self.barred = False  # The outage will not pass until a person mends it.
        self.failures = 0  # Exchanges in a row that did not reach the queue.
        self.refusal: InputError | None = None

        self.host = replace(host, seat=_seat(host, settings))
        self._attempts, self._loader = attempts, attempts.loader
        self.in_flight: Request | None = None
        # When the last request was made, by the lease clock, and under which settings.
        self._asked_at, self._asked_with = 0.0, settings
        self._news = True  # Something has happened that the queue or we should hear of.
        self._maybe_work = True  # The queue has not said since that nothing is ready.
        self._heartbeat_at = 0.0
        self._work_due_at = NEVER
        self._retry_at = self._sent_at = 0.0

    @property
    def claiming(self) -> bool:
        """Says whether a free slot is to be filled."""
        return self.state == "running"

    @property
    def blocked(self) -> list[str]:
        """Lists in words why the host claims less than it might."""
        outage = [f"The queue cannot be reached: {self.outage}"] if self.outage else []
        return outage + [blocker.text for blocker in self.blockers]

    @property
    def settled(self) -> bool:
        """Says whether nothing is in flight, owed to the queue, or thought to wait there."""
        return not (self.in_flight or self._attempts.outbox or self._news or self._wants_work())

    def look_for_work(self) -> None:
        """Has the queue asked again as soon as possible."""
        self._news = self._maybe_work = True

    def offer_job_types(self) -> None:
        """Loads the job types and tells the queue of them, unless that has been done."""
        if not (self._loader.offers or self._loader.blockers):
            self._loader.load_types()
            self.look_for_work()

    def reconfigure(self, settings: Settings) -> None:
        self.settings, self._heartbeat_at = settings, 0.0
        self.courier.reconfigure(settings)
        self.look_for_work()

    def step(self) -> float:
        """Sends a request if one is due. Returns the time at which to call this again."""
        if now() >= self._work_due_at:
            self._work_due_at, self._maybe_work = NEVER, True
        if not self.in_flight and not self.refusal and now() >= self._next_request_at():
            self._send()
        if self.in_flight:
            return self.courier.step()
        return NEVER if self.refusal else min(self._next_request_at(), self._work_due_at)

    def _next_request_at(self) -> float:
        if self._news or self._attempts.confirmation_wanted:
            return self._retry_at
        if not (self._wants_work() or self._new_reports()):
            return max(self._retry_at, self._heartbeat_at)
        # While most slots are still at work, reports that come close together share an exchange.
        if 2 * len(self._attempts.slots) > self.settings.slots:
            return max(self._retry_at, self._sent_at + BATCH_WINDOW)
        return self._retry_at

    def _wants_work(self) -> bool:
        return self._maybe_work and self._wanted() > 0

    def _new_reports(self) -> list[Report]:
        """Lists the reports that the courier lacks. It rings when it has delivered one later."""
        outbox = self._attempts.outbox
        return [report for token, report in outbox.items() if token not in self.courier.holds]

    def _wanted(self) -> int:
        if not self.claiming or self._attempts.recovering:
            return 0
        free = self.settings.slots - len(self._attempts.slots)
        return int(max(0, min(free, self.claims_left)))

    def _quotas(self) -> dict[str, int]:
        """Returns how many more jobs may be claimed for each need that has a limit."""
        agents = self.settings.all_agents
        quotas = {f"agent:{name}": agent.max_concurrent for name, agent in agents.items()}
        for slot in self._attempts.slots:
            for need in slot.needs.intersection(quotas):
                quotas[need] -= 1
        return quotas | dict.fromkeys(self._loader.blockers, 0)

    def _terms(self) -> list[LeaseTerms]:
        """Lists the terms that an exchange must honour. A reload leaves attempts their own."""
        return [LeaseTerms.of(self.settings), *(slot.terms for slot in self._attempts.slots)]

    def _heartbeat(self) -> float:
        return min(terms.heartbeat for terms in self._terms())

    def _send(self) -> None:
        attempts, self._sent_at = self._attempts, now()
        beating = now() >= self._heartbeat_at or attempts.confirmation_wanted
        if beating:
            self._heartbeat_at, attempts.confirmation_wanted = now() + self._heartbeat(), False
        self._news, self._asked_at, self._asked_with = False, lease_now(), self.settings
        self.in_flight = Request(
            host=replace(
                self.host,
                slots=self.settings.slots,
                state=self.state,
                offers=self._loader.offers,
                blockers=tuple(self._loader.blockers.values()),
            ),
            lease_seconds=max(terms.length for terms in self._terms()),
            retry_delay=self.settings.retry_delay,
            heartbeat_seconds=self._heartbeat(),
            reports=self._new_reports(),
            heartbeats=[slot.heartbeat() for slot in attempts.slots] if beating else None,
            wanted=self._wanted(),
            quotas=self._quotas(),
            only=self.only,
        )
        self.courier.send(self.in_flight)

    def _hear(self, message: object) -> None:
        if isinstance(message, Doorbell):
            self.look_for_work()
            return
        request, self.in_flight = self.in_flight, None
        assert request
        match message:
            case Delivered(reply, reports, blockers, probing):
                self.probing = probing
                self._note_health(blockers)
                self._drop_delivered(reports, reply)
                self._apply(request, reply)
            case Undelivered(cause, lasting):
                self.barred = lasting
                self._back_off(cause)
            case Refused(cause, for_token):
                self.refusal = TokenRefused(cause) if for_token else InputError(cause)

    def _drop_delivered(self, reports: list[Lease], reply: Reply) -> None:
        for lease in reports:
            del self._attempts.outbox[lease.token]
            self.courier.holds.discard(lease.token)
            if reply.answers.get(lease.token) is Answer.STALE:
                log.warning("the queue had already given up on attempt %s", lease)

    def _apply(self, request: Request, reply: Reply) -> None:
        attempts = self._attempts
        self._pass_on_answers(request, reply)
        self.asked_to_drain |= reply.drain
        self.pause_order = reply.pause
        if reply.new_host_id:
            self.host = replace(self.host, id=reply.new_host_id)
        for claim in reply.forgotten:
            attempts.take_over(claim, self.settings)
        for claim in reply.claims:
            attempts.start(claim, self._asked_with, self._asked_at)
        self.claims_left -= len(reply.claims)
        if reply.unmet:
            self.offer_job_types()
        self._maybe_work = self._news or len(reply.claims) >= request.wanted
        self._work_due_at = NEVER if reply.ready_in is None else now() + reply.ready_in

    def _pass_on_answers(self, request: Request, reply: Reply) -> None:
        # Messages go first, or an attempt that awaits its renewal would push without them.
        for token, messages in reply.messages.items():
            if slot := self._attempts.slots.get(token):
                slot.say(messages)
        beaten = {heartbeat.lease.token for heartbeat in request.heartbeats or ()}
        for token, answer in reply.answers.items():
            if not (slot := self._attempts.slots.get(token)):
                continue
            if answer is Answer.STALE:
                slot.terminate(AttemptError(ErrorKind.LEASE_LOST))
                continue
            # The stop goes first, or an attempt that awaits its renewal would push.
            if answer is Answer.STOP:
                slot.terminate(AttemptError(ErrorKind.CANCELLED))
            if token in beaten:
                slot.renew(self._asked_at, token in reply.held)

    def _note_health(self, blockers: tuple[Blocker, ...]) -> None:
        if self.outage:
            log.warning("the queue answers again")
        for blocker in blockers:
            if blocker not in self.blockers:
                log.warning("%s", blocker.text)
        self.blockers, self.outage, self.failures, self.barred = blockers, None, 0, False

    def _back_off(self, cause: str) -> None:
        if cause != self.outage:
            log.warning("cannot reach the queue: %s", cause)
        pause = min(FIRST_RETRY * 2 ** min(self.failures, 10), self._heartbeat())
        self.outage, self.failures = cause, self.failures + 1
        # The lost reply may have held claims, and only a round of heartbeats brings those to light.
        self._retry_at, self._heartbeat_at = now() + pause, 0.0
        self.look_for_work()


def _seat(host: Host, settings: Settings) -> str:
    """Names this copy of the home in this boot. A queue that lies in the home has no use for it."""
    if not (settings.queue or settings.database):
        return ""
    home = os.stat(settings.home)
    return f"{host.boot_id}:{home.st_dev}:{home.st_ino}"
