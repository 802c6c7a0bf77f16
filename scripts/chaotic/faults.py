"""This module strikes the faults. Every victim is found by descent from this run's own process."""

import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from random import Random

import psutil

from chaotic.host import Host
from chaotic.observation import running_descendants
from chaotic.remote import Remote

SEARCH = 1.2
FREEZES = (0.1, 0.1, 0.3, 0.3, 0.5, 1, 1, 2, 7)  # The longest outlasts a lease.
OUTAGES = (0.3, 1, 2)
STEPS = (3, 60, 3600, 5 * 86400)
PATIENCE = 90.0


class Faults:
    """Faults overlap: one that lasts is undone by a timer while the next ones strike."""

    def __init__(self, random: Random, host: Host, remote: Remote) -> None:
        self.struck: Counter[str] = Counter()
        self.refused_restarts: list[int] = []  # The last status of each.
        self._random, self._host, self._remote = random, host, remote
        self._power = threading.Lock()  # No timer may wake a process or write during a cut.
        self._offset = 0
        self._restarts: list[subprocess.Popen[bytes]] = []
        self._timers: list[threading.Timer] = []
        self._deck: list[str] = []
        self._kinds: dict[str, Callable[[], bool]] = {
            "SIGKILL of supervisor and attempts": self._kill_together,
            "full disk": self._fill_disk,
            "unreachable remote": self._cut_remote,
            "restart in place": self._restart,
            "restart in place, among the next faults": self._begin_restart,
            "clock step forward": partial(self._step_clock, 1),
            "clock step back": partial(self._step_clock, -1),
        }
        for role in ("supervisor", "courier", "attempt", "git"):
            self._kinds[f"SIGKILL of {role}"] = partial(self._kill, role)
            self._kinds[f"SIGSTOP of {role}"] = partial(self._freeze, role)

    def strike(self) -> None:
        """Kinds are dealt like cards, so each comes up. One that finds no victim is not counted."""
        self._deck = self._deck or self._random.sample(list(self._kinds), len(self._kinds))
        kind = self._deck.pop()
        with suppress(psutil.NoSuchProcess):
            if self._kinds[kind]():
                self._count(kind)

    def cut_power(self) -> None:
        """Ends every process of the host, which comes back with what had reached its disk."""
        self._victim("attempt", patience=3 * SEARCH)
        time.sleep(self._random.uniform(0, SEARCH / 2))
        with self._power:
            self._host.disk.cut_power(*(process.pid for process in self._of_the_host()))
            kill_all(self._of_the_host)  # Any that was orphaned while the rest were being stopped.
        self._count("power cut")
        self._after(self._random.choice(OUTAGES), self._free_disk)  # The cut may undo a deletion.

    def wait_out(self) -> None:
        for timer in self._timers:
            timer.join()
        for restart in self._restarts:
            self._await(restart)

    def _count(self, kind: str) -> None:
        self.struck[kind] += 1
        self._host.log(kind)

    def _of_the_host(self) -> list[psutil.Process]:
        with self._remote.starting:
            ours = running_descendants()
            return [process for process in ours if not self._remote.owns(process)]

    def _restart(self) -> bool:
        """Asks until it is done, since the supervisor may be starting or its disk may be full."""
        give_up = time.monotonic() + PATIENCE
        while status := self._await(self._host.start("executor-ctl", "restart")):
            if time.monotonic() > give_up:
                self.refused_restarts.append(status)
                break
        return True

    def _begin_restart(self) -> bool:
        if not self._victim("attempt"):
            return False
        self._restarts.append(self._host.start("executor-ctl", "restart"))
        return True

    def _await(self, command: subprocess.Popen[bytes]) -> int:
        while command.poll() is None:
            self._host.revive()
            time.sleep(0.05)
        return command.returncode

    def _step_clock(self, direction: int) -> bool:
        self._offset += direction * self._random.choice(STEPS)
        self._host.clock.set(self._offset)
        self._host.log(f"the clock is off by {self._offset} s")
        return True

    def _kill(self, role: str) -> bool:
        if victim := self._victim(role):
            victim.kill()
        return bool(victim)

    def _kill_together(self) -> bool:
        if not self._victim("attempt"):
            return False
        for victim in self._cast("attempt") + self._cast("supervisor"):
            _signal(victim, signal.SIGSTOP)
            self._after(0.01, partial(_signal, victim, signal.SIGKILL))
        return True

    def _freeze(self, role: str) -> bool:
        if victim := self._victim(role):
            victim.suspend()
            self._after(self._random.choice(FREEZES), partial(_signal, victim, signal.SIGCONT))
        return bool(victim)

    def _fill_disk(self) -> bool:
        with self._power:
            self._host.disk.fill()
        self._after(self._random.choice(OUTAGES), self._free_disk)
        return True

    def _free_disk(self) -> None:
        (self._host.disk.path / "filler").unlink(missing_ok=True)

    def _cut_remote(self) -> bool:
        self._remote.reachable = False
        self._after(self._random.choice(OUTAGES), partial(setattr, self._remote, "reachable", True))
        return True

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        def act() -> None:
            with self._power:
                action()

        self._timers.append(threading.Timer(seconds, act))
        self._timers[-1].start()

    def _victim(self, role: str, patience: float = SEARCH) -> psutil.Process | None:
        give_up, draw = time.monotonic() + patience, self._random.random()
        while not (cast := self._cast(role)) and time.monotonic() < give_up:
            time.sleep(0.02)
        return cast[int(draw * len(cast))] if cast else None

    def _cast(self, role: str) -> list[psutil.Process]:
        self._host.revive()
        supervisor = psutil.Process(self._host.supervisor.pid)
        everyone = [supervisor, *supervisor.children(recursive=True)]
        return [process for process in everyone if _role(process, supervisor) == role]


def kill_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    while left := find():
        for process in left:
            _signal(process, signal.SIGKILL)


def _role(process: psutil.Process, supervisor: psutil.Process) -> str | None:
    with suppress(psutil.Error, OSError):
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if process == supervisor:
            return "supervisor"
        if process.name().startswith("git"):
            return "git"
        if process.ppid() == supervisor.pid and process.name() == supervisor.name():
            if any(file.path.endswith("queue.db") for file in process.open_files()):
                return "courier"
            # Neither the fork that reads the settings nor one that awaits a claim has a log.
            return (
                "attempt"
                if any(
                    file.path.endswith(".log") and "/logs/" in file.path
                    for file in process.open_files()
                )
                else None
            )
    return None


def _signal(victim: psutil.Process, number: signal.Signals) -> None:
    with suppress(psutil.NoSuchProcess):
        victim.send_signal(number)
