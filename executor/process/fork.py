"""Forking a child that shares nothing with its parent but memory and one channel."""

import gc
import os
import select
import signal
import socket
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

import multiprocess

from executor.process import syscalls
from executor.process.channel import Channel

T = TypeVar("T")

HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD)
MAX_DESCRIPTOR = 2**31 - 1

_context = multiprocess.get_context("fork")


class Fork:
    """The parent's handle. `main` starts with signals blocked; a `SignalInbox` lets them in."""

    def __init__(self, main: Callable[[Channel], None]) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        self._process = _context.Process(target=_enter, args=(main, theirs))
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
        try:
            syscalls.pidfd_send_signal(self.pidfd, number)
            if number is signal.SIGTERM:
                syscalls.pidfd_send_signal(self.pidfd, signal.SIGCONT)
        except ProcessLookupError:
            pass

    def await_exit(self, timeout: float) -> bool:
        poller = select.poll()
        poller.register(self.pidfd, select.POLLIN)
        return bool(poller.poll(timeout * 1000))

    def reap(self) -> int:
        """Wait for the exit and release the handle. Gives -N for death by signal N."""
        self._process.join()
        code: int = self._process.exitcode
        self._process.close()
        self.channel.close()
        os.close(self.pidfd)
        return code


def call_in_child(function: Callable[[], T]) -> T:
    """Call it in a child, so that what it imports does not weigh on every later fork."""
    return begin_in_child(function)()


def begin_in_child(function: Callable[[], T]) -> Callable[[], T]:
    """Gives the function that waits for the result."""
    # Where whoever started us ignores SIGCHLD, so do we, and the kernel drops every exit status.
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def answer(channel: Channel) -> None:
        try:
            channel.send((function(), None))
        except Exception as error:
            channel.send((None, error))
        channel.finish_sending()

    return partial(_result_of, Fork(answer))


def _result_of(child: Fork) -> Any:
    result, error = child.channel.await_message() or (None, ChildProcessError("a helper died"))
    child.reap()
    if error:
        raise error
    return result


def _enter(main: Callable[[Channel], None], sock: socket.socket) -> NoReturn:
    code = 1
    try:
        # A collection would copy the parent's pages, and close descriptors that we have reused.
        gc.freeze()
        os.setsid()
        signal.set_wakeup_fd(-1)
        syscalls.close_range(3, sock.fileno() - 1)
        syscalls.close_range(sock.fileno() + 1, MAX_DESCRIPTOR)
        main(Channel(sock))
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
