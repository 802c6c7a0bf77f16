"""The supervisor's loop, and what signals and commands do to it.

The supervisor's end of the control socket.
"""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import json_channel, socket_address
from executor.host.systemd.sd_notify import Notifier
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.model.exchange import Host
from executor.process import cgroup
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import call_in_child
from executor.process.scope import SignalInbox
from executor.supervisor.attempts import Attempts
from executor.supervisor.dispatcher import Dispatcher
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

Handler = Callable[[Channel, dict[str, Any]], dict[str, Any]]


class ControlServer:
    """Only the home's owner can reach the socket, since only they can enter the home."""

    def __init__(self, loop: Loop, home: Home, handle: Handler) -> None:
        self._loop, self._home, self._handle = loop, home, handle
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        home.control_socket.unlink(missing_ok=True)
        with socket_address(home) as address:
            self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._home.control_socket.unlink(missing_ok=True)
        self._listener.close()

    def _accept(self) -> None:
        try:
            channel = json_channel(self._listener.accept()[0])
        except OSError as error:
            log.warning("could not accept a control connection: %s", error)
            return
        self._loop.listen(channel, lambda request: self._answer(channel, request), owned=True)

    def _answer(self, channel: Channel, request: Any) -> None:
        try:
            channel.send(self._handle(channel, request))
        except (KeyError, TypeError, ValueError) as error:
            channel.send({"error": f"the supervisor does not understand this request: {error!r}"})


STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
LAST_TRIES = 4  # At reaching the queue before exit. Reports that are still owed stay on disk.
FIXED_FOR_A_RUN = ("home", "queue", "token", "token_file", "ca_file", "name")
FIRST_PATRON_WAIT = 10.0


class Mode(Enum):
    SERVICE = "service"
    ONCE = "once"
    ON_DEMAND = "on demand"


def warn_of_idle_limits(cgroups: Path | None, settings: Settings) -> None:
    if missing := cgroup.unenforceable(cgroups, settings):
        log.warning(
            "the %s limits are not in force: they need a cgroup v2 delegated with those "
            "controllers, as by `executor install-service`",
            ", ".join(missing),
        )


def warn_of_idle_monitoring(settings: Settings) -> None:
    if settings.queue and (settings.notify or settings.metrics):
        log.warning("notify and metrics do nothing on a host with a queue: its server has both")


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        load: Callable[[], Settings],
        host: Host,
        mode: Mode,
        cgroups: Path | None,
    ) -> None:
        self._load, self._host, self._mode, self._cgroups = load, host, mode, cgroups
        self._home = Home(settings.home)
        self._loop = Loop()
        self._signals = SignalInbox((*STOP_SIGNALS, signal.SIGHUP))
        self._loop.watch(self._signals.fd, self._obey_signals)
        self._attempts = Attempts(self._loop, self._home, cgroups)
        self._notifier = Notifier()
        self.dispatcher = Dispatcher(self._loop, settings, host, self._attempts)
        self._started_at = time.time()
        self._draining = self._paused = False
        self._terminate_at = NEVER
        self._patrons: dict[Channel, list[int]] = {}
        self._patron_due = now() + FIRST_PATRON_WAIT

    def run(self) -> None:
        control = ControlServer(self._loop, self._home, self._obey_command)
        try:
            self._attempts.recover(self.dispatcher.settings)
            self._notifier.ready()
            warn_of_idle_monitoring(self.dispatcher.settings)
            while True:
                due = min(
                    self._decide_appetite(),
                    self._attempts.enforce(self.dispatcher.courier.pid),
                    self.dispatcher.step(),
                    self._attempts.spares.step(self._settings_for_spares()),
                    self._notifier.step(self._headline()),
                )
                if self._done():
                    return
                self._loop.run_once(due)
        finally:
            control.close()
            self._attempts.spares.dismiss()
            self.dispatcher.courier.close()

    def _settings_for_spares(self) -> Settings | None:
        """A run from cron that finds nothing to do forks no attempt."""
        expects_claims = (
            self._mode is Mode.SERVICE or len(self._attempts.slots) or self._attempts.outbox
        )
        return (
            self.dispatcher.settings if expects_claims and self.dispatcher.appetite.open else None
        )

    def _done(self) -> bool:
        dispatcher = self.dispatcher
        if len(self._attempts.slots) or dispatcher.in_flight:
            return False
        leaving = self._draining or self._mode is Mode.ONCE or not dispatcher.appetite.remaining
        if dispatcher.undecided and dispatcher.appetite.open and not dispatcher.outage:
            return False
        hopeless = dispatcher.refusal or dispatcher.failures >= LAST_TRIES
        return bool(leaving and (dispatcher.settled or hopeless))

    def _decide_appetite(self) -> float:
        """Gives the time at which this must be decided again."""
        due = NEVER
        if self.dispatcher.refusal or now() >= self._terminate_at:
            self._terminate("The supervisor was stopped.")
        if self.dispatcher.asked_to_drain:
            self._drain(None)
        if self._mode is Mode.ON_DEMAND:
            due = self._follow_patrons()
        self.dispatcher.appetite.open = not (self._draining or self._paused)
        self.dispatcher.state = self._state()
        return min(due, self._terminate_at)

    def _follow_patrons(self) -> float:
        self._patrons = {line: jobs for line, jobs in self._patrons.items() if line.connected}
        self.dispatcher.appetite.only = [job for jobs in self._patrons.values() for job in jobs]
        # A drain cannot be undone, and would keep the next patron waiting for an abandoned job.
        if not self._patrons and not len(self._attempts.slots) and now() >= self._patron_due:
            self._draining = True
        return self._patron_due if now() < self._patron_due else NEVER

    def _drain(self, timeout: float | None) -> None:
        if not self._draining:
            log.info("draining: %d running", len(self._attempts.slots))
        self._draining = True
        if timeout is not None:
            self._terminate_at = min(self._terminate_at, now() + timeout)

    def _terminate(self, why: str) -> None:
        self._draining, self._terminate_at = True, NEVER
        self._attempts.slots.shut_down(AttemptError(ErrorKind.SHUTDOWN, why))

    def _reload(self) -> str | None:
        """Gives the reason, where the old settings stay. Running attempts keep theirs."""
        try:
            settings = call_in_child(self._load)
            for name in FIXED_FOR_A_RUN:
                if getattr(settings, name) != getattr(self.dispatcher.settings, name):
                    raise InputError(f"{name}: changing it takes a restart")
        except (InputError, OSError) as error:
            log.error("keeping the old settings: %s", error)
            return str(error)
        self.dispatcher.reconfigure(settings)
        log.info("settings reloaded")
        warn_of_idle_limits(self._cgroups, settings)
        warn_of_idle_monitoring(settings)
        return None

    def _obey_signals(self) -> None:
        for number in self._signals.take():
            if number == signal.SIGHUP:
                self._reload()
            else:
                log.info(
                    "%s: terminating %d running",
                    signal.Signals(number).name,
                    len(self._attempts.slots),
                )
                self._terminate(f"The supervisor got {signal.Signals(number).name}.")

    def _obey_command(self, line: Channel, request: dict[str, Any]) -> dict[str, Any]:
        match request["command"]:
            case "stop":
                self._drain(0 if request.get("now") else request.get("timeout"))
            case "pause" | "unpause":
                self._paused = request["command"] == "pause"
                if not self._paused:
                    self._end_agents_pauses()
                self.dispatcher.look_for_work()
            case "reload":
                if error := self._reload():
                    return {"error": error}
            case "serve":
                self._patrons[line], self._patron_due = list(request["jobs"]), 0.0
                self.dispatcher.look_for_work()
            case "leave":
                self._patrons.pop(line, None)
            case "status":
                pass
            case unknown:
                raise ValueError(unknown)
        self._decide_appetite()
        return self._status()

    def _end_agents_pauses(self) -> None:
        from executor.agents.state import AgentState

        for name in self.dispatcher.settings.all_agents:
            AgentState(self._home, name).end_pause()

    def _status(self) -> dict[str, Any]:
        dispatcher = self.dispatcher
        return {
            "pid": os.getpid(),
            "courier_pid": dispatcher.courier.pid,
            "host": self._host.name,
            "state": self._state(),
            "slots": dispatcher.settings.slots,
            "started_at": self._started_at,
            "blocked": dispatcher.blocked,
            "running": [
                {
                    "job_id": slot.lease.job_id,
                    "attempt": slot.lease.number,
                    "pid": slot.process.pid if slot.process else None,
                    "phase": slot.phase,
                    "seconds": round(now() - slot.began, 1),
                }
                for slot in self._attempts.slots
            ],
        }

    def _headline(self) -> str:
        use = f"{len(self._attempts.slots)} of {self.dispatcher.settings.slots} slots in use."
        return " ".join([f"{self._state().capitalize()}: {use}", *self.dispatcher.blocked])

    def _state(self) -> str:
        if self._attempts.slots.shutdown:
            return "stopping"
        return "draining" if self._draining else "paused" if self._paused else "running"
