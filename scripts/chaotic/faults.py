"""What can go wrong. Every victim is found by descent from this run's own supervisor."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import psutil

from chaotic.host import Host
from chaotic.remote import Remote

SEARCH = 0.7
FREEZES = (0.1, 0.1, 0.3, 0.3, 0.5, 1, 1, 2, 7)  # The longest outlasts a lease.
OUTAGES = (0.3, 1, 2)


class Faults:
    """Faults overlap: one that lasts is undone by a timer while the next ones strike."""

    def __init__(self, random: Random, host: Host, remote: Remote) -> None:
        self.struck: Counter[str] = Counter()
        self._random, self._host, self._remote = random, host, remote
        self._timers: list[threading.Timer] = []
        self._deck: list[str] = []
        self._kinds: dict[str, Callable[[], bool]] = {
            "SIGKILL of supervisor and attempts": self._kill_together,
            "full disk": self._fill_disk,
            "unreachable remote": self._cut_remote,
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
                self.struck[kind] += 1
                with (self._host.folder / "supervisor.log").open("a") as log:
                    print(f"--- {kind}", file=log)

    def wait_out(self) -> None:
        for timer in self._timers:
            timer.join()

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
        ballast = self._host.disk / f"ballast-{len(self._timers)}"
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(2**20))
        self._after(self._random.choice(OUTAGES), ballast.unlink)
        return True

    def _cut_remote(self) -> bool:
        self._remote.reachable = False
        self._after(self._random.choice(OUTAGES), partial(setattr, self._remote, "reachable", True))
        return True

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.append(threading.Timer(seconds, action))
        self._timers[-1].start()

    def _victim(self, role: str) -> psutil.Process | None:
        give_up, draw = time.monotonic() + SEARCH, self._random.random()
        while not (cast := self._cast(role)) and time.monotonic() < give_up:
            time.sleep(0.01)
        return cast[int(draw * len(cast))] if cast else None

    def _cast(self, role: str) -> list[psutil.Process]:
        self._host.revive()
        supervisor = psutil.Process(self._host.supervisor.pid)
        everyone = [supervisor, *supervisor.children(recursive=True)]
        return [process for process in everyone if _role(process, supervisor) == role]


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
