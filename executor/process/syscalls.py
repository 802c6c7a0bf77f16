"""The Linux system calls that Python does not offer on every build.

Whether `os` has a call depends on the headers that the interpreter was compiled with, not on the
kernel that it runs on. conda-forge's builds lack `os.pidfd_open`, for one, and their
`os.closerange` tries every number in turn. So all builds make these calls through the C library.
Each raises `OSError` as its namesake in `os` would.
"""

import ctypes
import os

# Calls added since Linux 5.1 have the same number on every architecture but Alpha and MIPS.
SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN, SYS_CLOSE_RANGE = 424, 434, 436
MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _prctl = _libc.syscall, _libc.prctl
_syscall.argtypes = _prctl.argtypes = [ctypes.c_long] * 5


def pidfd_open(pid: int) -> int:
    """Returns a descriptor that names the process for good, and is readable once it has exited."""
    return _checked(_syscall(SYS_PIDFD_OPEN, pid, 0, 0, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    """Signals the process behind `pidfd`, and never another that was given its pid."""
    _checked(_syscall(SYS_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0))


def close_range(first: int, last: int) -> None:
    """Closes the descriptors from `first` to `last`, both included. The range may be empty."""
    if first <= last:
        _checked(_syscall(SYS_CLOSE_RANGE, first, last, 0, 0))


def memfd_create(name: str) -> int:
    """Returns a descriptor for a new file that lives only in memory."""
    return _checked(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def inotify_init() -> int:
    """Returns a descriptor from which events on files are read, without blocking."""
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def inotify_add_watch(fd: int, path: str, events: int) -> int:
    """Watches a path, and returns the number that its events will carry."""
    return _checked(_libc.inotify_add_watch(fd, os.fsencode(path), events))


def prctl(option: int, value: int) -> None:
    """Sets one of the kernel's options for this process."""
    _checked(_prctl(option, value, 0, 0, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
