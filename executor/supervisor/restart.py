"""This module is the old version's side of a restart in place. `successor.py` is the new one's.

First the installed version rehearses, in a child, while the supervisor goes on working. If that
ends with an offer, the supervisor waits for a moment at which nothing is half done, and executes
the program that rehearsed. Up to the exec itself, any failure leaves the supervisor as it was.
"""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from executor.host.control import REHEARSAL_TIMEOUT
from executor.host.installation import Installation
from executor.host.systemd.sd_notify import Notifier
from executor.model.errors import bounded
from executor.process import syscalls, tree
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import HANDLED_SIGNALS, Fork
from executor.process.scope import SignalInbox
from executor.supervisor import handover
from executor.supervisor.handover import Handover, Line, Offer
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

REHEARSE = "--rehearse"
USAGE_ERROR = 2  # Version 0.1.0 exits so, and names the option that it lacks.


class Restart:
    """Takes a supervisor through a restart. `describe` returns its present state."""

    def __init__(
        self, loop: Loop, installation: Installation, describe: Callable[[], Handover]
    ) -> None:
        self.offer: Offer | None = None  # Once it is set, `carry_out` is due.
        self._loop, self._installation, self._describe = loop, installation, describe
        self._askers: list[Channel] = []
        self._child: Fork | None = None
        self._files: list[int] = []  # The rehearsal's: for the handover, and for its output.
        self._give_up_at = NEVER

    @property
    def under_way(self) -> bool:
        return bool(self._child or self.offer)

    @property
    def changes_nothing(self) -> bool:
        """Says whether the offer is of the very build that runs."""
        build = self._installation.build
        return bool(self.offer and self.offer.build == (build and str(build.folder)))

    def begin(self, asker: Channel | None = None) -> None:
        """Starts a rehearsal. One that is under way is dropped: the files may have changed."""
        self._drop()
        if asker:
            self._askers.append(asker)
        try:
            for name in ("handover", "rehearsal"):
                self._files.append(syscalls.memfd_create(name))
            handover.write(self._files[0], self._describe())
            self._child = Fork(partial(self._rehearse, os.getpid()), kept=self._files)
        except OSError as error:
            self.refuse(f"the installed version could not be tried: {error}")
            return
        self._give_up_at = now() + REHEARSAL_TIMEOUT
        self._loop.on_exit(self._child, self._rehearsed)

    def step(self) -> float:
        """Gives up on a rehearsal that takes too long. Returns the time at which to call again."""
        if now() >= self._give_up_at:
            self.refuse(f"the installed version did not start within {REHEARSAL_TIMEOUT:g} seconds")
            return now()
        return self._give_up_at

    def refuse(self, why: str) -> None:
        """Ends the restart, and tells those who asked for it why."""
        self._drop()
        log.error("not restarting: %s", why)
        while self._askers:
            if (asker := self._askers.pop()).connected:
                asker.send({"refused": why})

    def carry_out(self, signals: SignalInbox, systemd: Notifier) -> None:
        """Becomes the new version. It returns only if that fails."""
        assert self.offer
        state = self._describe()
        state.offer, state.process_name = self.offer, Path("/proc/self/comm").read_text().strip()
        state.askers = [Line.of(asker) for asker in self._askers if asker.connected]
        descriptors = [self._files[0], *state.descriptors()]
        # A signal that is blocked stays pending through the exec, until the new inbox is open.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        try:
            for number in signals.take():
                signal.raise_signal(number)
            self._installation.leave(str(s.record.lease) for s in state.slots if not s.adopted)
            state.dismissed = self._dismiss_helpers({slot.pid for slot in state.slots})
            handover.write(self._files[0], state)
            for fd in descriptors:
                os.set_inheritable(fd, True)
            log.info("restarting, with %d running", len(state.slots))
            argv = [*self.offer.argv, f"--take-over={self._files[0]}"]
            os.execve(argv[0], argv, os.environ | systemd.hand_over())
        except OSError as error:
            for fd in descriptors:
                os.set_inheritable(fd, False)
            self.refuse(f"the installed version could not be executed: {error}")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _dismiss_helpers(self, attempts: set[int | None]) -> list[int]:
        """Kills every other child, and returns their pids.

        A courier that left in the usual way would tell the queue that the host has stopped.
        """
        helpers = [child for child in self._loop.children.values() if child.pid not in attempts]
        tree.kill_children(child.pid for child in helpers if not child.await_exit(0))
        return [child.pid for child in helpers]

    def _rehearse(self, supervisor: int, _channel: Channel) -> None:
        """Runs in the child, and becomes the installed program."""
        tree.die_with(supervisor)
        state, output = self._files
        os.set_inheritable(state, True)
        for stream in (1, 2):
            os.dup2(output, stream)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        argv = [*self._installation.command, f"{REHEARSE}={state}"]
        try:
            os.execv(argv[0], argv)
        except OSError as error:
            os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}"))
            os._exit(127)

    def _rehearsed(self, status: int) -> None:
        self._child, self._give_up_at = None, NEVER
        state, output = self._files
        if status == 0:
            with suppress(ValueError):
                self.offer = handover.read(state, Offer)
                return
        from executor.process.child import describe_exit

        said = os.pread(output, os.fstat(output).st_size, 0).decode(errors="replace").strip()
        if status == USAGE_ERROR and REHEARSE in said:
            said = "it is too old to restart in place"
        said = bounded(said.removeprefix("Error: ")) or f"it {describe_exit(status)}"
        self.refuse(f"the installed version cannot take over: {said}")

    def _drop(self) -> None:
        if self._child:
            self._loop.discard(self._child)
        while self._files:
            os.close(self._files.pop())
        self._child, self.offer, self._give_up_at = None, None, NEVER
