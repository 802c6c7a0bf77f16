"""This module finds a home's supervisor by its lock, and talks to it over its control socket.

Every command imports it, so it must stay quick to import.
"""

import fcntl
import json
import os
import select
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from executor.config.home import Home
from executor.process.channel import Channel

ANSWER_TIMEOUT = 30.0
REHEARSAL_TIMEOUT = 120.0  # For the installed version to prove itself before a restart.
FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid.


def json_channel(sock: socket.socket) -> Channel:
    """Wraps either end of a connection to the control socket, whose messages are JSON."""
    return Channel(sock, lambda message: json.dumps(message).encode(), json.loads)


@contextmanager
def socket_address(home: Home) -> Iterator[str]:
    """Yields a short path to the control socket, which is valid within the block.

    A socket's path may have only 107 bytes, and a home's may have more.
    """
    folder = os.open(home.path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{home.control_socket.name}"
    finally:
        os.close(folder)


def take_supervisor_lock(home: Home) -> int | None:
    """Takes the home's lock for good, and returns its descriptor, or None if another has it.

    It is a POSIX lock, which unlike flock is not inherited by a fork, and names its holder. It
    covers only the first byte, which tells it from the lock of version 0.1.0.
    """
    fd = os.open(home.supervisor_lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
    except (BlockingIOError, PermissionError):
        os.close(fd)
        return None
    return fd


def supervisor_pid(home: Home) -> int | None:
    """Returns the pid of the home's supervisor, or None if none runs.

    The supervisor itself must not call this: closing the file would give up its lock.
    """
    try:
        with home.supervisor_lock.open("rb") as file:
            found = fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, 0, 1, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = FLOCK.unpack(found)
    return None if kind == fcntl.F_UNLCK else int(pid)


def connect(home: Home) -> Channel | None:
    """Connects to the control socket. Returns None if no supervisor accepts there."""
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(ANSWER_TIMEOUT)
    try:
        with socket_address(home) as address:
            sock.connect(address)
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        sock.close()
        return None
    return json_channel(sock)


def ask_over(channel: Channel, command: str, **arguments: object) -> Any:
    """Sends a command and returns the answer, or None if the supervisor leaves or stays silent."""
    channel.send({"command": command, **arguments})
    rehearsal = REHEARSAL_TIMEOUT if command == "restart" else 0
    return channel.await_message(ANSWER_TIMEOUT + rehearsal)


def ask(home: Home, command: str, **arguments: object) -> dict[str, Any] | None:
    """Sends the supervisor a command, and returns its answer, or None if no supervisor runs.

    A supervisor that is just starting, restarting or leaving is waited for.
    """
    give_up = time.monotonic() + ANSWER_TIMEOUT
    while (pid := supervisor_pid(home)) is not None:
        if channel := connect(home):
            with closing(channel):
                if answer := ask_over(channel, command, **arguments):
                    return dict(answer)
        if time.monotonic() > give_up:
            raise TimeoutError(f"the supervisor (pid {pid}) does not answer")
        time.sleep(0.01)
    return None


def await_exit(pid: int, timeout: float | None) -> bool:
    """Waits up to `timeout` seconds for a process to exit, and says whether it has."""
    from executor.process import syscalls  # It loads ctypes, which most commands do not need.

    try:
        pidfd = syscalls.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([pidfd], [], [], timeout)[0])
    finally:
        os.close(pidfd)
