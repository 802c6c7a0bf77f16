"""This module lists and signals the processes that descend from this one.

Ownership comes from descent, never from a name. A pid is safe to signal only while its process is
an unreaped child of ours, since the kernel reuses the number afterwards. Any other process is named
by a `ProcessId`, which can be stored, and which never matches a later process with that pid.
"""

import functools
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from executor.process import syscalls

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
# Fields of /proc/PID/stat, counted from the one that follows the parenthesised name.
STATE, THREADS, START_TIME, RESIDENT_PAGES = 0, 17, 19, 21
CPU_TICKS = slice(11, 15)  # In user and kernel mode, of the process and of the children it reaped.

if not KERNEL_LISTS_CHILDREN:
    import psutil  # It weighs on every fork, and most kernels do without it.


def become_subreaper() -> None:
    """Makes this process inherit every orphan among its descendants, however that one detached."""
    syscalls.prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent: int) -> None:
    """Has the kernel kill this process when `parent` dies. If that has happened, it dies now."""
    syscalls.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        signal.raise_signal(signal.SIGKILL)


def children(pid: int) -> list[int]:
    """Returns the direct children of `pid`, zombies included.

    The kernel's own list is used where there is one: it costs the same however busy the host is.
    """
    found: list[int] = []
    if not KERNEL_LISTS_CHILDREN:
        with suppress(OSError, psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Returns `pids` and all processes below them, parents first."""
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def running_descendants(pid: int) -> set[int]:
    """Returns the processes below `pid`, without the zombies."""
    return set(filter(is_running, with_descendants(children(pid))))


def stat_fields(pid: int) -> list[bytes]:
    """Returns the kernel's figures for a process, or none if it is gone or hidden."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            return stat.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def is_running(pid: int) -> bool:
    return ProcessId.of(pid) is not None


def signal_group(group: int, number: signal.Signals) -> None:
    """Signals a whole process group at once, so that no member can escape by forking.

    Our own group is never signalled. A SIGTERM is followed by a SIGCONT, to wake stopped members.
    """
    if group == os.getpgrp():
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        if number is signal.SIGTERM:
            os.killpg(group, signal.SIGCONT)


def kill_children(pids: Iterable[int]) -> None:
    """Kills unreaped children of this process, each with its whole group.

    An unreaped child pins its own id and its group's, so neither can have been recycled. A process
    can join only a group of its own session, so a program that was started in a new session cannot
    lead this to a process that we do not own.
    """
    for pid in pids:
        signal_group(os.getpgid(pid), signal.SIGKILL)
        with suppress(PermissionError):
            os.kill(pid, signal.SIGKILL)


@functools.cache
def boot_id() -> str:
    """Returns a text that changes each time the host boots."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class ProcessId(NamedTuple):
    """Names one process, uniquely within one boot.

    The start time is in clock ticks since boot, which never shift as psutil's dates can.
    """

    pid: int
    start_ticks: int

    @classmethod
    def of(cls, pid: int) -> "ProcessId | None":
        """Identifies the process that has `pid` now. Returns None if it has exited or is hidden."""
        if not (fields := stat_fields(pid)):
            return None
        only_thread_is_zombie = fields[STATE] in b"ZX" and fields[THREADS] == b"1"
        return None if only_thread_is_zombie else cls(pid, int(fields[START_TIME]))

    @property
    def alive(self) -> bool:
        return ProcessId.of(self.pid) == self

    def send(self, number: signal.Signals) -> None:
        """Signals the process, if it is still running.

        The pidfd is opened before the comparison, so it cannot belong to a successor with this pid.
        """
        with suppress(ProcessLookupError, PermissionError):
            pidfd = syscalls.pidfd_open(self.pid)
            try:
                if self.alive:
                    syscalls.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
