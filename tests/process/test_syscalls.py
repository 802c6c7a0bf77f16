import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

import executor
from executor.process import syscalls

DEPENDS_ON_THE_BUILD = re.compile(
    r"(?<!`)\b(os|signal)\.(pidfd_\w+|P_PIDFD|memfd_create|closerange|getrandom|copy_file_range)\b"
    r"|\bsetsid=True"  # An option of os.posix_spawn.
)


def test_the_source_makes_no_call_that_some_builds_of_python_lack():
    sources = Path(executor.__file__).parent.rglob("*.py")

    assert [path for path in sources if DEPENDS_ON_THE_BUILD.search(path.read_text())] == []


def test_a_pidfd_signals_its_process_and_is_refused_once_that_is_reaped():
    with subprocess.Popen(["sleep", "600"]) as process:
        pidfd = syscalls.pidfd_open(process.pid)
        syscalls.pidfd_send_signal(pidfd, signal.SIGKILL)
        select.select([pidfd], [], [])

    assert process.returncode == -signal.SIGKILL
    with pytest.raises(ProcessLookupError):
        syscalls.pidfd_send_signal(pidfd, signal.SIGKILL)
    os.close(pidfd)


def test_a_range_of_descriptors_includes_both_ends_and_may_be_empty():
    fd = syscalls.memfd_create("test")

    syscalls.close_range(fd, fd - 1)
    assert os.write(fd, b"open") == 4

    syscalls.close_range(fd, fd)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.write(fd, b"closed")
