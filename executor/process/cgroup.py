"""Each attempt's programs get a cgroup, where a cgroup v2 subtree has been delegated to us.

The cgroup enforces the limits on memory, CPU and processes, and lets all of them be killed at once.
Without delegation, jobs run with no cgroup and no limits.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from executor.config.settings import CgroupUse, Settings
from executor.process.clock import now
from executor.process.scope import KILL_PATIENCE

MOUNT = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "memory", "pids")
CPU_PERIOD = 100_000  # Microseconds.
DELEGATION_MARKS = {"trusted.delegate", "user.delegate"}


def adopt_delegation(use: CgroupUse) -> Path | None:
    """Takes over our own cgroup and returns its path, or returns None if it is not ours to use.

    This process moves into a leaf, since only a cgroup with no process can give its children
    controllers.
    """
    root = _own_cgroup()
    if use is CgroupUse.OFF or root is None or not (use is CgroupUse.ON or _is_marked(root)):
        return None
    # If another process shares the cgroup, such as a shell, it was not delegated to us.
    if (root / "cgroup.procs").read_text().split() != [str(os.getpid())]:
        return None
    leaf = Cgroup(root / "supervisor")
    leaf.path.mkdir(exist_ok=True)
    leaf.enter()
    offered = (root / "cgroup.controllers").read_text().split()
    for controller in set(CONTROLLERS).intersection(offered):
        (root / "cgroup.subtree_control").write_text(f"+{controller}")
    return root


def limits(settings: Settings) -> dict[str, str]:
    """Returns the values that the settings give the control files, by file name."""
    values: dict[str, str] = {}
    if settings.memory_limit:
        values |= {"memory.max": str(settings.memory_limit), "memory.oom.group": "1"}
    if settings.cpu_limit:
        values["cpu.max"] = f"{round(settings.cpu_limit * CPU_PERIOD)} {CPU_PERIOD}"
    if settings.process_limit:
        values["pids.max"] = str(settings.process_limit)
    return values


def unenforceable(root: Path | None, settings: Settings) -> list[str]:
    """Returns the controllers that the limits need and that `root` does not have."""
    enabled = (root / "cgroup.subtree_control").read_text().split() if root else []
    return sorted({name.partition(".")[0] for name in limits(settings)}.difference(enabled))


class Cgroup(Struct, frozen=True):
    """Holds an attempt's programs. The attempt stays outside, so it lives to report a kill."""

    path: Path

    def create(self, settings: Settings) -> None:
        """Makes the cgroup, and sets each limit for which it has a controller."""
        self.path.mkdir(exist_ok=True)
        # Swap would let a job past its limit crawl on instead of failing.
        no_swap = {"memory.swap.max": "0"} if settings.memory_limit else {}
        for name, value in (limits(settings) | no_swap).items():
            if (self.path / name).exists():
                (self.path / name).write_text(value)

    def enter(self) -> None:
        """Moves the calling process into the cgroup."""
        (self.path / "cgroup.procs").write_text("0")

    def kill(self) -> None:
        """Kills all its processes at once, which no fork bomb outruns. It needs Linux 5.14."""
        if (switch := self.path / "cgroup.kill").exists():
            switch.write_text("1")

    def breach(self) -> str | None:
        """Returns a sentence about the limit that the job ran into, if there is one."""
        if self._read("memory.events", "oom_kill"):
            # The host's own shortage kills too, but counts no `oom` here.
            limit = self._read("memory.events", "oom") and self._read("memory.max")
            cause = f"its memory limit of {limit // 2**20} MiB" if limit else "the host's memory"
            return f"The job was killed for exceeding {cause}."
        if self._read("pids.events", "max"):
            return "The job reached its limit on processes and threads."
        return None

    def peak_memory(self) -> int:
        """Returns the most bytes that it has held, or 0 where the kernel does not say."""
        return self._read("memory.peak")

    def remove(self) -> bool:
        """Kills its processes, removes it, and says whether it is gone.

        The kernel removes only an empty cgroup, so True proves that no process is left in it.
        """
        self.kill()
        give_up = now() + KILL_PATIENCE
        while self._read("cgroup.events", "populated") and now() < give_up:
            time.sleep(0.005)
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        return not self.path.exists()

    def _read(self, name: str, key: str | None = None) -> int:
        """Reads a number from a control file. Returns 0 if there is no such file or number."""
        with suppress(OSError, ValueError):
            words = (self.path / name).read_text().split()
            return int(words[words.index(key) + 1 if key else 0])
        return 0


def _own_cgroup() -> Path | None:
    if not (MOUNT / "cgroup.controllers").exists():
        return None
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return next((MOUNT / line[4:] for line in lines if line.startswith("0::/")), None)


def _is_marked(cgroup: Path) -> bool:
    """Says whether systemd marked it as delegated. A user's own service manager may not."""
    marks = DELEGATION_MARKS.intersection(os.listxattr(cgroup))
    return os.access(cgroup, os.W_OK) and any(os.getxattr(cgroup, mark) == b"1" for mark in marks)
