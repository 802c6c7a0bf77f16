"""One cgroup for each attempt's programs, where a cgroup v2 subtree has been delegated to us."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from executor.config.settings import CgroupUse, Settings
from executor.process.clock import now

MOUNT = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "memory", "pids")
CPU_PERIOD = 100_000  # Microseconds.
DELEGATION_MARKS = {"trusted.delegate", "user.delegate"}
EMPTYING = 5.0


def adopt_delegation(use: CgroupUse) -> Path | None:
    """Move into a leaf of our cgroup, so that it can have controllers and further children."""
    root = _own_cgroup()
    if use is CgroupUse.OFF or root is None or not (use is CgroupUse.ON or _is_marked(root)):
        return None
    # Whoever shares it with us, such as a shell, is who it was delegated to.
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
    """The values of the control files, by name."""
    values: dict[str, str] = {}
    if settings.memory_limit:
        values |= {"memory.max": str(settings.memory_limit), "memory.oom.group": "1"}
    if settings.cpu_limit:
        values["cpu.max"] = f"{round(settings.cpu_limit * CPU_PERIOD)} {CPU_PERIOD}"
    if settings.process_limit:
        values["pids.max"] = str(settings.process_limit)
    return values


def unenforceable(root: Path | None, settings: Settings) -> list[str]:
    """The controllers that the limits need and that we do not have."""
    enabled = (root / "cgroup.subtree_control").read_text().split() if root else []
    return sorted({name.partition(".")[0] for name in limits(settings)}.difference(enabled))


@dataclass(frozen=True)
class Cgroup:
    """The attempt itself stays outside, so that it lives to report a job that was killed."""

    path: Path

    def create(self, settings: Settings) -> None:
        self.path.mkdir(exist_ok=True)
        # Swap would let a job past its limit crawl on instead of failing.
        no_swap = {"memory.swap.max": "0"} if settings.memory_limit else {}
        for name, value in (limits(settings) | no_swap).items():
            if (self.path / name).exists():
                (self.path / name).write_text(value)

    def enter(self) -> None:
        (self.path / "cgroup.procs").write_text("0")

    def kill(self) -> None:
        """All at once, which not even a fork bomb outruns. It needs Linux 5.14."""
        if (switch := self.path / "cgroup.kill").exists():
            switch.write_text("1")

    def breach(self) -> str | None:
        if self._read("memory.events", "oom_kill"):
            # The host's own shortage kills too, but counts no `oom` here.
            limit = self._read("memory.events", "oom") and self._read("memory.max")
            cause = f"its memory limit of {limit // 2**20} MiB" if limit else "the host's memory"
            return f"The job was killed for exceeding {cause}."
        if self._read("pids.events", "max"):
            return "The job reached its limit on processes and threads."
        return None

    def peak_memory(self) -> int:
        return self._read("memory.peak")

    def remove(self) -> bool:
        """Says whether it is gone. The kernel removes only a cgroup with no process in it."""
        self.kill()
        give_up = now() + EMPTYING
        while self._read("cgroup.events", "populated") and now() < give_up:
            time.sleep(0.005)
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        return not self.path.exists()

    def _read(self, name: str, key: str | None = None) -> int:
        """0 where the controller, the kernel or the file has no such number."""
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
    """The system's service manager marks what it delegates. A user's may not."""
    marks = DELEGATION_MARKS.intersection(os.listxattr(cgroup))
    return os.access(cgroup, os.W_OK) and any(os.getxattr(cgroup, mark) == b"1" for mark in marks)
