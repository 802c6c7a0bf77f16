"""This module runs a program in a sandbox, where it stops and ends just as one outside does.

Our own child is bubblewrap, which neither passes on signals nor reports the program's true exit
status. So `init.py` runs as the sandbox's pid 1, and this side talks to it over a socket. What the
init says is bounded and checked, since it runs beside the job's code.
"""

import marshal
import os
import select
import signal
import socket
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from executor.process import tree
from executor.process.child import Child, Command, Sink
from executor.process.scope import Scope
from executor.sandbox.bwrap import Sandbox

INIT_SCRIPT = Path(__file__).resolve().with_name("init.py")
INIT = [os.path.realpath(sys.executable), "-I", "-S", str(INIT_SCRIPT)]
LONGEST_MESSAGE = 100
MOST_SOCKETS = 253  # The kernel passes no more in one message.


class Listeners(Protocol):
    """Describes what listens in a sandbox's network, from outside."""

    @property
    def socket_kinds(self) -> list[tuple[int, int]]:
        """Lists the family and type of each socket that it needs."""

    def adopt(self, sockets: Sequence[socket.socket]) -> None:
        """Takes the sockets, before the program starts. Raises `OSError` if they do not serve."""


class ConfinedChild(Child):
    """Runs a program in a sandbox. `pid` is bubblewrap's, but `exit_code` is the program's."""

    def __init__(
        self,
        scope: Scope,
        command: Command,
        sandbox: Sandbox,
        marks: Mapping[str, str],
        stdout: Sink,
        stderr: Sink | None = None,
        listeners: Listeners | None = None,
    ) -> None:
        self._listeners, kinds = listeners, listeners.socket_kinds if listeners else []
        self._network_fault = ""
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        # bubblewrap runs outside, so a job's variables, such as LD_PRELOAD, must not be its own.
        self._request = marshal.dumps((list(command.argv), dict(command.env), kinds))
        self._partial_line = b""
        self._listening, self._started = True, False
        self._failure: int | None = None
        self.confined_leftovers = 0
        passed = [theirs.fileno(), *command.pass_fds]
        argv = [*sandbox.argv(command.cwd), "--as-pid-1", *INIT, *map(str, passed)]
        with theirs:
            outer = replace(command, argv=argv, env=marks, pass_fds=passed)
            super().__init__(scope, outer, stdout, stderr)
        self._await_start(command.argv[0])

    def __exit__(self, *_: object) -> None:
        with self._socket:
            super().__exit__()

    def ask_leftovers_to_end(self) -> None:
        self._order(b"A")

    def descriptors(self) -> Iterator[tuple[int, int]]:
        if self._listening:
            events = select.POLLIN | select.POLLOUT if self._request else select.POLLIN
            yield self._socket.fileno(), events
        if self._started:
            yield from super().descriptors()

    def attend(self, ready: Container[int]) -> None:
        if self._listening and self._socket.fileno() in ready:
            self._exchange()
        super().attend(ready)

    def _await_start(self, program: str) -> None:
        """Waits until the init has started the program, and raises the cause if it never does."""
        while self._listening and not self._started and not self._scope.interrupted:
            self._scope.wait()
        if self._started:
            return
        output = bytearray()
        self._outputs = dict.fromkeys(self._outputs, output.extend)
        if self._listening:
            self.termination.request(0)
        self.wait()
        self.__exit__()
        self._scope.raise_if_interrupted()
        if self._failure:
            raise OSError(self._failure, os.strerror(self._failure), program)
        said = self._network_fault or output.decode(errors="replace").strip()
        advice = "Check its mounts and network in the settings, and run `executor doctor`."
        raise AttemptError(ErrorKind.SANDBOX_FAILED, f"The sandbox did not start: {said}. {advice}")

    def _exchange(self) -> None:
        """Sends the init more of the request, and takes in what it has said."""
        with suppress(BlockingIOError, ConnectionError):
            self._request = self._request[self._socket.send(self._request, socket.MSG_NOSIGNAL) :]
        try:
            data = self._socket.recv(LONGEST_MESSAGE) if self._started else self._receive_sockets()
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._listening = bool(data)
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[-LONGEST_MESSAGE:]
        for line in lines:
            with suppress(ValueError):
                self._take_message(line.decode().split())

    def _receive_sockets(self) -> bytes:
        """Reads from the init before the program runs, and hands on any sockets that come too."""
        data, numbers, *_ = socket.recv_fds(self._socket, LONGEST_MESSAGE, MOST_SOCKETS)
        for number in numbers:
            os.set_inheritable(number, False)
        if numbers and self._listeners:
            try:
                self._listeners.adopt([socket.socket(fileno=number) for number in numbers])
            except OSError as error:
                self._network_fault = f"its network could not be set up: {error}"
            self._order(b"T" if self._network_fault else b"G")
        return data

    def _take_message(self, words: list[str]) -> None:
        match words:
            case ["started"]:
                self._started = True
            case ["failed", number]:
                self._failure = int(number)
            case ["exited", code, leftovers] if self.exit_code is None:
                self.confined_leftovers = min(max(0, int(leftovers)), 2**22)
                self.exit_code = min(max(-255, int(code)), 255)
                self.termination.release()

    def _order(self, order: bytes) -> None:
        with suppress(OSError):
            self._socket.send(order, socket.MSG_NOSIGNAL)

    def _signal(self, number: signal.Signals) -> None:
        if number is signal.SIGTERM:
            self._order(b"T")
        else:
            # Below bubblewrap are the init and the program, and neither is a leftover.
            self.confined_leftovers = max(0, len(tree.running_descendants(self.pid)) - 2)
            super()._signal(number)

    def _exited(self, code: int) -> None:
        """Notes that bubblewrap has exited.

        If the init reported no exit, the sandbox was torn down, and the program counts as killed.
        """
        if self._listening:
            self._exchange()
        reported = self.exit_code
        super()._exited(code)
        self.exit_code = reported if reported is not None else -signal.SIGKILL
