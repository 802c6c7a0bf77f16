"""The supervisor is one thread in one loop, which `Supervisor.run` shows whole.

Each turn lets every part act on what has happened, and then waits for the next event or for the
earliest time that a part asked for. No part may block: whatever can stall is done by a child.
This module also says what signals and the commands of `executor-ctl` do.
"""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from executor import __version__
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import json_channel
from executor.host.installation import Installation
from executor.host.systemd.sd_notify import Notifier
from executor.model.errors import AttemptError, ErrorKind
from executor.model.exchange import Host
from executor.model.records import replace
from executor.process import files, tree
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.scope import SignalInbox
from executor.queue.protocol import TokenRefused
from executor.supervisor.attempts import Attempts
from executor.supervisor.control_server import ControlServer
from executor.supervisor.dispatcher import Dispatcher
from executor.supervisor.loop import Loop
from executor.supervisor.restarter import Restarter
from executor.supervisor.settings import SettingsReader, fit_to_host

if TYPE_CHECKING:
    from executor.supervisor.handover import Handover

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
LAST_TRIES = 4  # At reaching the queue before exit. Reports that are still owed stay on disk.
FIXED_FOR_A_RUN = ("home", "queue", "database", "token", "token_file", "ca_file", "name")
FIRST_CLIENT_WAIT = 10.0  # How long a supervisor that was started on demand waits to be asked.


class Mode(Enum):
    """Says how long a supervisor runs."""

    SERVICE = auto()  # Until it is stopped.
    ONCE = auto()  # Until no job is ready for it.
    ON_DEMAND = auto()  # While a client waits for jobs. It claims only those.


class Supervisor:
    """Runs the loop, and holds what the operator has asked of it."""

    def __init__(
        self,
        settings: Settings,
        load: Callable[[], Settings],
        mode: Mode,
        cgroups: Path | None,
        installation: Installation,
        lock: int,
        handover: "Handover | None" = None,
    ) -> None:
        self._home, self._mode, self._cgroups = Home(settings.home), mode, cgroups
        self._installation, self._lock = installation, lock
        host = _host(self._home, settings, handover.host if handover else None)
        self._loop = Loop()
        self._signals = SignalInbox((*STOP_SIGNALS, signal.SIGHUP))
        self._loop.watch(self._signals.fd, self._obey_signals)
        self._attempts = Attempts(self._loop, self._home, cgroups, installation)
        self._systemd = Notifier()
        self.dispatcher = Dispatcher(self._loop, settings, host, self._attempts)
        self._settings_reader = SettingsReader(self._loop, load, self._finish_reload)
        self._awaiting_reload: list[Channel] = []
        self._started_at = time.time()
        self._draining = self._paused = False
        self._terminate_at = NEVER
        self._clients: dict[Channel, list[int]] = {}  # On demand: the jobs that each waits for.
        self._first_client_due = now() + FIRST_CLIENT_WAIT
        self._restarter = Restarter(self._loop, installation, self._handover)
        listener = handover.listener if handover else None
        self._control = ControlServer(self._loop, self._home, self._obey_command, listener)
        if handover:
            self._adopt(handover)

    def run(self) -> None:
        """Runs until there is nothing more to do. After an exception, the caller must exit."""
        with closing(self._control):
            self._attempts.take_over_records(self.dispatcher.settings)
            if self._mode is not Mode.ONCE:  # A run from cron first asks whether any job is ready.
                self.dispatcher.offer_job_types()
            self._systemd.ready()
            while True:
                due = min(
                    self._settings_reader.step(),
                    self._update_state(),
                    self._attempts.step(),
                    self._restart_if_due(),
                    self.dispatcher.step(),
                    self._prefork(),
                    self._systemd.step(self._headline()),
                )
                if self._done():
                    break
                self._loop.run_once(due)
        self._attempts.idle_children.dismiss()
        self.dispatcher.courier.close()
        self._loop.close()

    def _update_state(self) -> float:
        """Acts on stops and drains that are due, and tells the dispatcher what it may claim.

        Returns the time at which to call this again.
        """
        is_refused = self.dispatcher.refusal and not self._awaits_newer_version()
        if is_refused or now() >= self._terminate_at:
            self._terminate("The supervisor was stopped.")
        if self.dispatcher.asked_to_drain:
            self._drain(None)
        if order := self.dispatcher.pause_order:
            self.dispatcher.pause_order = None
            self.dispatcher.host = replace(self.dispatcher.host, obeyed=order.number)
            self._pause(order.paused)
        due = self._serve_clients() if self._mode is Mode.ON_DEMAND else NEVER
        self.dispatcher.state = self._state()
        return min(due, self._terminate_at)

    def _awaits_newer_version(self) -> bool:
        """Says whether a restart may yet get past the queue's refusal, and begins one if it may."""
        has_more_to_do = self._attempts.slots or self._mode is Mode.SERVICE
        if has_more_to_do and not isinstance(self.dispatcher.refusal, TokenRefused):
            self._restarter.begin_for_refusal()
        return bool(self._restarter.under_way)

    def _restart_if_due(self) -> float:
        """Executes the new version once nothing is half done. Returns when to call this again."""
        attempts = self._attempts
        if not (restart := self._restarter.under_way):
            return self._restarter.load_ahead(attempts.slots, is_service=self._mode is Mode.SERVICE)
        if attempts.slots.shutdown:
            restart.refuse("the supervisor is stopping")
        elif not restart.offer:
            return restart.step()
        elif self.dispatcher.refusal and restart.changes_nothing:
            restart.refuse("the installed version is the one that the queue refuses")
        elif self.dispatcher.in_flight or self._settings_reader.busy or attempts.in_flux:
            return NEVER  # The reply to an exchange may hold claims, which would be lost.
        else:
            restart.carry_out(self._signals, self._systemd)
        return now()

    def _handover(self) -> "Handover":
        from executor.supervisor.handover import Handover, fixed_of

        return Handover(
            command=self._installation.command,
            fixed=fixed_of(self.dispatcher.settings),
            host=self.dispatcher.host,
            cgroups=str(self._cgroups) if self._cgroups else None,
            started_at=self._started_at,
            paused=self._paused,
            draining=self._draining,
            terminate_at=self._terminate_at,
            claims_left=self.dispatcher.claims_left,
            slots=self._attempts.saved_slots(),
            outbox=list(self._attempts.outbox.values()),
            strangers=list(self._attempts.orphans.exempt),
            lock=self._lock,
            listener=self._control.fd,
        )

    def _adopt(self, handover: "Handover") -> None:
        """Goes on as this process was before its restart, and tells those who asked for that."""
        os.set_inheritable(self._lock, False)
        self._started_at, self._terminate_at = handover.started_at, handover.terminate_at
        self._paused, self._draining = handover.paused, handover.draining
        self.dispatcher.claims_left = handover.claims_left
        self._attempts.adopt(handover, self.dispatcher.settings)
        for asker in (line.reopen(json_channel) for line in handover.askers):
            self._control.attend(asker)
            asker.send(self._status())

    def _serve_clients(self) -> float:
        """Limits claims to the jobs that clients wait for, and drains once all have left."""
        self._clients = {line: jobs for line, jobs in self._clients.items() if line.connected}
        self.dispatcher.only = [job for jobs in self._clients.values() for job in jobs]
        if now() < self._first_client_due:
            return self._first_client_due
        # Not while a job runs: a drain cannot be undone, so the next client would have to wait
        # for the end of a job that its own client has abandoned.
        if not self._clients and not self._attempts.slots:
            self._draining = True
        return NEVER

    def _prefork(self) -> float:
        """Keeps a child forked while a claim is to be expected."""
        attempts = self._attempts
        expected = self._mode is Mode.SERVICE or attempts.slots or attempts.outbox
        if expected and self.dispatcher.claiming and attempts.loader.offers:
            return attempts.idle_children.refill(self.dispatcher.settings)
        attempts.idle_children.dismiss()
        return NEVER

    def _done(self) -> bool:
        dispatcher = self.dispatcher
        if self._attempts.slots or dispatcher.in_flight:
            return False
        if dispatcher.refusal and self._awaits_newer_version():
            return False
        if dispatcher.probing and dispatcher.claiming and not dispatcher.outage:
            return False
        leaving = self._draining or self._mode is Mode.ONCE or not dispatcher.claims_left
        hopeless = dispatcher.refusal or dispatcher.barred or dispatcher.failures >= LAST_TRIES
        return bool(leaving and (dispatcher.settled or hopeless))

    def _drain(self, timeout: float | None) -> None:
        """Stops claiming for good. Attempts that outlast the timeout are terminated."""
        if not self._draining:
            log.info("draining: %d running", len(self._attempts.slots))
        self._draining = True
        if timeout is not None:
            self._terminate_at = min(self._terminate_at, now() + timeout)

    def _pause(self, paused: bool) -> None:
        """Stops claiming for a while, or claims again, also for agents that were paused."""
        self._paused = paused
        if not paused:
            self._end_agents_pauses()
        self.dispatcher.look_for_work()

    def _terminate(self, why: str) -> None:
        """Stops claiming for good, and terminates every attempt."""
        self._draining, self._terminate_at = True, NEVER
        self._attempts.slots.shut_down(AttemptError(ErrorKind.SHUTDOWN, why))

    def _finish_reload(self, result: Settings | str) -> None:
        """Takes on new settings, or says why the old ones stay. Running attempts keep theirs."""
        error = result if isinstance(result, str) else self._reconfigure(result)
        if error:
            log.error("keeping the old settings: %s", error)
        elif self._restarter.under_way:
            self._restarter.begin()  # Its rehearsal may have read the settings from before.
        while self._awaiting_reload:
            self._awaiting_reload.pop().send({"error": error} if error else self._status())

    def _reconfigure(self, settings: Settings) -> str | None:
        """Takes on new settings, or returns the reason for refusing them."""
        for name in FIXED_FOR_A_RUN:
            if getattr(settings, name) != getattr(self.dispatcher.settings, name):
                return f"{name}: changing it takes a restart"
        log.info("settings reloaded")
        self._attempts.loader.load_types()
        self.dispatcher.reconfigure(fit_to_host(settings, self._cgroups))
        return None

    def _obey_signals(self) -> None:
        for number in map(signal.Signals, self._signals.take()):
            if number is signal.SIGHUP:
                self._settings_reader.start()
            else:
                log.info("%s: terminating %d running", number.name, len(self._attempts.slots))
                self._terminate(f"The supervisor got {number.name}.")

    def _obey_command(self, line: Channel, request: dict[str, Any]) -> None:
        match request["command"]:
            case "stop":
                self._drain(0 if request.get("now") else request.get("timeout"))
            case "pause":
                self._pause(True)
            case "unpause":
                self._pause(False)
            case "reload":
                self._awaiting_reload.append(line)
                self._settings_reader.start()
                return
            case "restart":
                self._restarter.begin(line)
                return
            case "serve":
                self._clients[line] = [int(job_id) for job_id in request["jobs"]]
                self._first_client_due = 0.0
                self.dispatcher.look_for_work()
            case "leave":
                self._clients.pop(line, None)
            case "status":
                pass
            case unknown:
                raise ValueError(unknown)
        self._update_state()
        line.send(self._status())

    def _end_agents_pauses(self) -> None:
        from executor.agents.state import AgentState

        for name in self.dispatcher.settings.all_agents:
            AgentState(self._home, name).end_pause()

    def _status(self) -> dict[str, Any]:
        dispatcher = self.dispatcher
        return {
            "pid": os.getpid(),
            "courier_pid": dispatcher.courier.pid,
            "version": __version__,
            "host": dispatcher.host.name,
            "state": self._state(),
            "slots": dispatcher.settings.slots,
            "started_at": self._started_at,
            "blocked": dispatcher.blocked,
            "running": [
                {
                    "job_id": slot.lease.job_id,
                    "attempt": slot.lease.number,
                    "pid": slot.pid,
                    "phase": slot.phase,
                    "seconds": round(now() - slot.began, 1),
                }
                for slot in self._attempts.slots
            ],
        }

    def _headline(self) -> str:
        """Returns the line that `systemctl status` shows."""
        use = f"{len(self._attempts.slots)} of {self.dispatcher.settings.slots} slots in use."
        return " ".join([f"{self._state().capitalize()}: {use}", *self.dispatcher.blocked])

    def _state(self) -> str:
        if self._attempts.slots.shutdown:
            return "stopping"
        if self._draining:
            return "draining"
        return "paused" if self._paused else "running"


def _host(home: Home, settings: Settings, before_restart: Host | None) -> Host:
    name = settings.name or socket.gethostname()
    if before_restart:
        return replace(before_restart, name=name, version=__version__)
    if not home.host_id.exists():
        files.write_durably(home.host_id, os.urandom(8).hex().encode())
    return Host(
        id=home.host_id.read_text().strip(),
        name=name,
        boot_id=tree.boot_id(),
        run=os.urandom(8).hex(),
        version=__version__,
    )
