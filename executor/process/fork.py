"""This module forks a child that shares nothing with its parent but memory and one channel.

The child starts a session of its own and closes every other descriptor, so a signal or a socket
of the parent's cannot reach it. The parent follows it by a pidfd.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

from executor.process import syscalls
from executor.process.channel import Channel, ChannelMaker, await_ready

T = TypeVar("T")

HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD)
MAX_DESCRIPTOR = 2**31 - 1


def _fork_context() -> Any:
    """Imports `multiprocess` without `dill`, which it can do without, and returns its fork context.

    A fork pickles nothing, and `dill` would add a megabyte to the process that every job copies.
    """
    hidden = sys.modules.setdefault("dill", None) is None  # type: ignore[arg-type]
    try:
        import multiprocess
    finally:
        if hidden:
            del sys.modules["dill"]
    return multiprocess.get_context("fork")


_context = _fork_context()


class Fork:
    """Forks a child that runs `main`, and is the parent's handle on it.

    `main` starts with signals blocked, so that none is lost. A `SignalInbox` lets them in.
    """

    def __init__(
        self,
        main: Callable[[Channel], None],
        make_channel: ChannelMaker = Channel,
        kept: Iterable[int] = (),
    ) -> None:
        ours, theirs = socket.socketpair()
        self.channel = make_channel(ours)
        arguments = (main, make_channel(theirs), kept)
        self._process = _context.Process(target=enter_child, args=arguments)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        try:
            with theirs:
                self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid: int = self._process.pid
        # Readable once the child has exited. Signals sent through it cannot reach a recycled pid.
        self.pidfd = syscalls.pidfd_open(self.pid)

    def send_signal(self, number: signal.Signals) -> None:
        """Signals the child, if it is still there. A stopped child is woken to act on SIGTERM."""
        with suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(self.pidfd, number)
            if number is signal.SIGTERM:
                syscalls.pidfd_send_signal(self.pidfd, signal.SIGCONT)

    def await_exit(self, timeout: float) -> bool:
        """Says whether the child has exited, waiting at most `timeout` for that."""
        return await_ready(self.pidfd, select.POLLIN, timeout)

    def reap(self) -> int:
        """Waits for the exit, closes the handle and returns the status: -N for signal N."""
        self._process.join()
        code: int = self._process.exitcode
        self._process.close()
        self.channel.close()
        os.close(self.pidfd)
        return code


def call_in_child(function: Callable[[], T]) -> T:
    """Calls a function in a child, so that what it imports does not weigh on later forks."""
    return begin_in_child(function)()


def begin_in_child(function: Callable[[], T]) -> Callable[[], T]:
    """Starts a call in a child, and returns the function that waits for its result."""
    # Where whoever started us ignores SIGCHLD, so do we, and the kernel drops every exit status.
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def answer(channel: Channel) -> None:
        try:
            channel.send((function(), None))
        except Exception as error:
            channel.send((None, error))
        channel.finish_sending()

    def result() -> Any:
        value, error = child.channel.await_message() or (None, ChildProcessError("a helper died"))
        child.reap()
        if error:
            raise error
        return value

    child = Fork(answer)
    return result


def enter_child(
    main: Callable[[Channel], None], channel: Channel, kept: Iterable[int] = ()
) -> NoReturn:
    """Runs in a child, which keeps the descriptors `kept`, and never returns to its caller."""
    code = 1
    try:
        # A collection would copy the parent's pages, and close descriptors that we have reused.
        gc.freeze()
        os.setsid()
        signal.set_wakeup_fd(-1)
        for below, above in pairwise(sorted([2, channel.fd, *kept, MAX_DESCRIPTOR])):
            syscalls.close_range(below + 1, above - 1)
        main(channel)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
