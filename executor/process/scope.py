"""A scope is the one place where an attempt waits, and so where it learns that it must stop.

Each wait also reaps children, takes in signals, checks the deadline and serves the watchers, such
as a program's pipes. Signal handlers do none of that work: they only take a note and wake the wait.
"""

import os
import select
import signal
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from executor.model.errors import AttemptError, ErrorKind
from executor.process import tree
from executor.process.clock import NEVER, now

# Timers do not run during a suspend, so a lease that ran out in one is noticed this soon after.
LONGEST_WAIT = 1.0
# No signal tells of an exit, or of the orphans that it hands us, unless our own child has exited.
EXIT_POLL = 0.02
# How long to wait after a SIGKILL. It can fail, as on a setuid program, or hang on a dead disk.
KILL_PATIENCE = 5.0

_handled: set[signal.Signals] = set()
_received: set[int] = set()


class SignalInbox:
    """Collects signals for a loop to act on. `fd` becomes readable when one arrives.

    A process has one at most. A forked child's replaces its parent's, and keeps its handlers.
    """

    def __init__(self, numbers: Iterable[signal.Signals]) -> None:
        self.fd, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _received.clear()
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        catch_signals(numbers)
        # A forked child starts with signals blocked, so that none is lost before this point.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def take(self) -> set[int]:
        """Returns the signals that have arrived since the last call."""
        with suppress(BlockingIOError):
            os.read(self.fd, 65536)
        received = set(_received)
        _received.difference_update(received)
        return received


def catch_signals(numbers: Iterable[signal.Signals]) -> None:
    """Has these signals noted for the inbox, if there is one, in place of their usual effect."""
    for number in set(numbers) - _handled:
        signal.signal(number, _note)
        _handled.add(number)


def _note(number: int, _frame: object) -> None:
    _received.add(number)


class Watcher(Protocol):
    """Describes something that must be served whenever the attempt waits.

    A subclass need define `descriptors` or `due` only if it has one.
    """

    def descriptors(self) -> Iterable[tuple[int, int]]:
        """Returns the descriptors to wait on, each with its `select.poll` events."""
        return ()

    def due(self) -> float:
        """Returns the time by which `attend` must be called, even if no descriptor is ready."""
        return NEVER

    def attend(self, ready: Container[int]) -> None:
        """Does whatever is due. It is called after every wait, with the ready descriptors."""


class Scope:
    """Owns a process's signals, and is its only reaper. A process has one at most."""

    def __init__(self, deadline: float, grace: float) -> None:
        tree.become_subreaper()
        self.deadline = deadline
        self.grace = grace
        self.watchers: list[Watcher] = []
        self.reason: AttemptError | None = None  # The first reason to stop stands.
        self._stopped_at = NEVER
        self._kill_at = NEVER
        self._shield: float | None = None
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._signals = SignalInbox((signal.SIGTERM, signal.SIGCHLD))

    def stop(self, reason: AttemptError, grace: float | None = None) -> None:
        """Asks the attempt to stop. `grace` replaces the usual time until the SIGKILL."""
        if self.reason is None:
            self.reason, self._stopped_at = reason, now()
        self._kill_at = min(self._kill_at, now() + (self.grace if grace is None else grace))

    @property
    def interrupted(self) -> bool:
        """Says whether a stop was asked for, and any shield against it has run out."""
        return now() >= self._stopped_at + (self._shield or 0)

    @property
    def kill_at(self) -> float:
        """Returns the time at which whatever still runs under an interrupted scope is killed."""
        return self._kill_at + (self._shield or 0)

    @contextmanager
    def shielded(self, seconds: float) -> Iterator[None]:
        """Lets the block go on for `seconds` after a stop, so that it can save work."""
        outer = self._shield
        self._shield = seconds + max(0.0, now() - self._stopped_at)
        try:
            yield
        finally:
            self._shield = outer

    def check(self) -> None:
        """Takes in any news without waiting, and raises the reason to stop if there is one."""
        self.wait(0)
        self.raise_if_interrupted()

    def raise_if_interrupted(self) -> None:
        if self.reason and self.interrupted:
            raise self.reason

    def sleep(self, seconds: float) -> None:
        """Waits for `seconds`, but raises the reason to stop as soon as there is one."""
        until = now() + seconds
        while now() < until:
            self.wait(until)
            self.raise_if_interrupted()

    def wait(self, until: float = NEVER) -> None:
        """Returns once anything has happened, or at `until`."""
        poller = select.poll()
        poller.register(self._signals.fd, select.POLLIN)
        for watcher in self.watchers:
            until = min(until, watcher.due())
            for fd, events in watcher.descriptors():
                poller.register(fd, events)
        if self.reason is None:
            until = min(until, self.deadline)
        ready = dict(poller.poll(max(0.0, min(until - now(), LONGEST_WAIT)) * 1000))
        received = self._signals.take() if self._signals.fd in ready else ()
        if signal.SIGCHLD in received:
            self.reap()
        # A watcher may itself wait here, after which `ready` is stale and the list may differ.
        for watcher in list(self.watchers):
            watcher.attend(ready)
        if signal.SIGTERM in received:
            # The supervisor gives its reason before its signal, but perhaps after our poll.
            self.wait(0)
            self.stop(AttemptError(ErrorKind.SHUTDOWN, "The attempt was sent SIGTERM."))
        if self.reason is None and now() >= self.deadline:
            self.stop(AttemptError(ErrorKind.TIMEOUT))

    def on_exit(self, pid: int, callback: Callable[[int], None]) -> None:
        """Has `callback` called with the exit code when the child `pid` is reaped."""
        self._on_exit[pid] = callback

    def reap(self) -> bool:
        """Collects the children that have exited, and says whether any is left.

        Every descendant of a subreaper is its child or has an ancestor that is, so False proves
        that none is left.
        """
        try:
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if callback := self._on_exit.pop(exited[0], None):
                    callback(os.waitstatus_to_exitcode(exited[1]))
        except ChildProcessError:
            return False
        return True

    def kill_descendants(self) -> set[int]:
        """Kills every descendant, giving up after `KILL_PATIENCE`. Returns the pids that it saw.

        Only children are signalled: theirs become ours as they die, until none is left.
        """
        found: set[int] = set()
        give_up = now() + KILL_PATIENCE
        while self.reap() and now() < give_up:
            children = tree.children(os.getpid())
            tree.kill_children(children)
            found.update(children)
            self.wait(now() + EXIT_POLL)
        return found
