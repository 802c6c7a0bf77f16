"""A program in a sandbox, which stops and ends just as one outside does."""

import marshal
import os
import select
import signal
import socket
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind
from executor.process import tree
from executor.process.child import Child, Command, Sink
from executor.process.scope import Scope
from executor.sandbox.bwrap import Sandbox

INIT = [
    os.path.realpath(sys.executable),
    "-I",
    "-S",
    str(Path(__file__).resolve().with_name("init.py")),
]
LONGEST_MESSAGE = 100


class ConfinedChild(Child):
    """`pid` is bubblewrap's. The program's own fate is what the sandbox's init tells us."""

    def __init__(
        self,
        scope: Scope,
        command: Command,
        sandbox: Sandbox,
        marks: Mapping[str, str],
        stdout: Sink,
        stderr: Sink | None = None,
    ) -> None:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        # bubblewrap runs outside, so a job's variables, such as LD_PRELOAD, must not be its own.
        self._request = marshal.dumps((list(command.argv), dict(command.env)))
        self._heard = b""
        self._listening, self._started = True, False
        self._failure: int | None = None
        self._confined_leftovers = 0
        argv = [*sandbox.argv(command.cwd), "--as-pid-1", *INIT, str(theirs.fileno())]
        with theirs:
            outer = replace(command, argv=argv, env=marks, pass_fds=[theirs.fileno()])
            super().__init__(scope, outer, stdout, stderr)
        self._await_start(command.argv[0])

    def __exit__(self, *_: object) -> None:
        with self._line:
            super().__exit__()

    @property
    def confined_leftovers(self) -> int | None:
        return self._confined_leftovers

    def ask_leftovers_to_end(self) -> None:
        self._tell(b"A")

    def descriptors(self) -> Iterator[tuple[int, int]]:
        if self._listening:
            yield self._line.fileno(), select.POLLIN | select.POLLOUT * bool(self._request)
        if self._started:
            yield from super().descriptors()

    def attend(self, ready: Container[int]) -> None:
        if self._listening and self._line.fileno() in ready:
            self._talk()
        super().attend(ready)

    def _await_start(self, program: str) -> None:
        while self._listening and not self._started and not self._scope.interrupted:
            self._scope.wait()
        if self._started:
            return
        complaint = bytearray()
        self._outputs = dict.fromkeys(self._outputs, complaint.extend)
        if self._listening:
            self.termination.request(0)
        self.wait()
        self.__exit__()
        self._scope.raise_if_interrupted()
        if self._failure:
            raise OSError(self._failure, os.strerror(self._failure), program)
        said = complaint.decode(errors="replace").strip()
        advice = "Check the repository's mounts in the settings, and run `executor doctor`."
        raise AttemptError(ErrorKind.SANDBOX_FAILED, f"The sandbox did not start: {said}. {advice}")

    def _talk(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            self._request = self._request[self._line.send(self._request, socket.MSG_NOSIGNAL) :]
        try:
            data = self._line.recv(LONGEST_MESSAGE)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._listening = bool(data)
        *lines, rest = (self._heard + data).split(b"\n")
        self._heard = rest[-LONGEST_MESSAGE:]
        for line in lines:
            with suppress(ValueError):
                self._hear(line.decode().split())

    def _hear(self, words: list[str]) -> None:
        match words:
            case ["started"]:
                self._started = True
            case ["failed", number]:
                self._failure = int(number)
            case ["exited", code, leftovers] if self.exit_code is None:
                self._confined_leftovers = min(max(0, int(leftovers)), 2**22)
                self.exit_code = min(max(-255, int(code)), 255)
                self.termination.release()

    def _tell(self, order: bytes) -> None:
        with suppress(OSError):
            self._line.send(order, socket.MSG_NOSIGNAL)

    def _signal(self, number: signal.Signals) -> None:
        if number is signal.SIGTERM:
            self._tell(b"T")
        else:
            self._confined_leftovers = max(0, len(self._inmates()) - 1)
            super()._signal(number)

    def _inmates(self) -> list[int]:
        """The processes below the sandbox's init."""
        inits = tree.children(self.pid)
        return [p for p in tree.with_descendants(inits) if p not in inits and tree.is_running(p)]

    def _exited(self, code: int) -> None:
        """Without the init's word, the sandbox was torn down, and that is never a clean exit."""
        if self._listening:
            self._talk()
        told = self.exit_code
        super()._exited(code)
        self.exit_code = told if told is not None else -signal.SIGKILL
