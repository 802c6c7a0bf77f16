"""Naming a process in a way that outlives us and survives the reuse of its pid."""

import functools
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
            pidfd = os.pidfd_open(self.pid)
            try:
                if self.alive:
                    signal.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)
