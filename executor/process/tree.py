"""Which processes are ours. Ownership comes from descent, never from a name.

Naming a process in a way that outlives us and survives the reuse of its pid.
"""

import functools
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from executor.process import syscalls

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def become_subreaper() -> None:
    """Inherit every orphan among our descendants, however it detached itself."""
    syscalls.prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent: int) -> None:
    syscalls.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        signal.raise_signal(signal.SIGKILL)


def children(pid: int) -> list[int]:
    """Direct children, zombies too. The kernel's list costs the same however busy the host is."""
    found: list[int] = []
    with suppress(OSError, psutil.Error):
        if not KERNEL_LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children()]
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                found += map(int, listing.read().split())
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def group_of(child: int) -> int:
    """An unreaped child pins its own id and its group's, so neither can have been recycled."""
    return os.getpgid(child)


def signal_group(group: int, number: signal.Signals) -> None:
    """A group is signalled at once, so a process cannot escape by forking."""
    if group == os.getpgrp():
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        if number is signal.SIGTERM:
            os.killpg(group, signal.SIGCONT)


def kill_children(pids: Iterable[int]) -> None:
    """For unreaped children of this process only."""
    for pid in pids:
        signal_group(group_of(pid), signal.SIGKILL)
        with suppress(PermissionError):
            os.kill(pid, signal.SIGKILL)


START_TIME_FIELD = 19  # Counted from the state, which follows the parenthesised name.


@functools.cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class ProcessId(NamedTuple):
    """Unique within one boot. Clock ticks since boot, unlike psutil's dates, never shift."""

    pid: int
    start_ticks: int

    @classmethod
    def of(cls, pid: int) -> "ProcessId | None":
        """None where the process has exited."""
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                fields = stat.read(4096).rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        only_thread_is_zombie = fields[0] in b"ZX" and fields[17] == b"1"
        return None if only_thread_is_zombie else cls(pid, int(fields[START_TIME_FIELD]))

    @property
    def alive(self) -> bool:
        return ProcessId.of(self.pid) == self

    def send(self, number: signal.Signals) -> None:
        """Open first and compare after: the descriptor then holds this process and no successor."""
        with suppress(ProcessLookupError, PermissionError):
            pidfd = syscalls.pidfd_open(self.pid)
            try:
                if self.alive:
                    syscalls.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
