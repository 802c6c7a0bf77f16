"""A child is one program that an attempt runs, with its pipes, its exit and its termination.

Nothing here blocks on a pipe. A child is a watcher of the attempt's scope, so its output is read
and its input is fed whenever the attempt waits. It is ended by one SIGTERM, a grace period and a
SIGKILL.
"""

import fcntl
import os
import select
import signal
import subprocess
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from executor.process.cgroup import Cgroup
from executor.process.clock import NEVER, now
from executor.process.scope import KILL_PATIENCE, Scope, Watcher
from executor.process.tree import signal_group

Sink = Callable[[bytes], object]

READ_SIZE = 65536


def describe_exit(code: int | None) -> str:
    """Puts an exit code into words that follow a subject."""
    if code is None:
        return "could not be killed"
    if code >= 0:
        return f"exited with status {code}"
    return f"died of signal {-code} ({signal.strsignal(-code)})"


class Termination:
    """Ends one process. However many causes ask, it gets one SIGTERM and there is one timer."""

    def __init__(self, send: Callable[[signal.Signals], None]) -> None:
        self.requested = False
        self.kill_at = NEVER
        self._send: Callable[[signal.Signals], None] | None = send

    @property
    def due(self) -> float:
        """Returns the time at which `enforce` must next be called."""
        return self.kill_at if self._send else NEVER

    def request(self, kill_at: float) -> None:
        """Sends the SIGTERM, unless it was sent before, and sets the time of the SIGKILL.

        A later request can bring the SIGKILL forward, but never put it off.
        """
        self.kill_at = min(self.kill_at, kill_at)
        if self._send and not self.requested:
            self.requested = True
            self._send(signal.SIGTERM)

    def enforce(self) -> None:
        """Sends the SIGKILL if its time has come."""
        if self._send and now() >= self.kill_at:
            send, self._send = self._send, None
            send(signal.SIGKILL)

    def release(self) -> None:
        """Rules out further signals: the process was reaped, so its pid may be reused."""
        self._send = None


class Command(Struct, frozen=True, kw_only=True):
    """Describes how to start a program."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: Path | None = None  # None is a pipe, fed by `Child.send`.
    pass_fds: Sequence[int] = ()
    cgroup: Cgroup | None = None


class Child(Watcher):
    """Runs a program in a session of its own. Without `stderr`, both streams go to `stdout`."""

    # How many processes the program left in its sandbox. None where it has no sandbox.
    confined_leftovers: int | None = None

    def __init__(
        self, scope: Scope, command: Command, stdout: Sink, stderr: Sink | None = None
    ) -> None:
        scope.check()
        self.exit_code: int | None = None
        self.timed_out = False
        self.cgroup = command.cgroup
        self.farewell = b""  # A last message, written to its stdin just before a SIGTERM.
        self._scope = scope
        self._outputs: dict[int, Sink] = {}
        self._stdin: int | None = None
        self._unsent = bytearray()
        self._close_when_sent = self._input_refused = False
        try:
            self._process = self._spawn(command, stdout, stderr)
        except BaseException:
            self._close_pipes()
            raise
        self.pid = self._process.pid
        self.termination = Termination(self._end)
        scope.on_exit(self.pid, self._exited)
        scope.watchers.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.watchers.remove(self)
        try:
            self._drain()
        finally:
            self._close_pipes()

    @property
    def delivered_input(self) -> bool:
        """Says whether all that was sent has been written to its stdin."""
        return not (self._unsent or self._input_refused)

    def ask_leftovers_to_end(self) -> None:
        """Sends SIGTERM to the processes that it left in its sandbox.

        Without a sandbox there is nothing to do: they become our children, and the sweep sees them.
        """

    def send(self, data: bytes) -> None:
        """Queues `data` for its stdin, and writes as much as the pipe takes now."""
        self._unsent += data
        self._feed()

    def close_stdin(self) -> None:
        """Closes its stdin once all that is queued has been written."""
        self._close_when_sent = True
        self._feed()

    def terminate(self) -> None:
        """Sends SIGTERM. `wait` follows that with SIGKILL after the scope's grace period."""
        self.termination.request(now() + self._scope.grace)

    def wait(self, until: float = NEVER) -> None:
        """Waits until the program exits, even if another process still holds its pipes open.

        It is terminated when `until` has passed or the scope is interrupted.
        """
        scope, termination = self._scope, self.termination
        while self.exit_code is None and now() < termination.kill_at + KILL_PATIENCE:
            if scope.interrupted:
                termination.request(scope.kill_at)
            elif now() >= until and not termination.requested:
                self.timed_out = True
                self.terminate()
            termination.enforce()
            scope.wait(termination.due if termination.requested else until)

    def descriptors(self) -> Iterator[tuple[int, int]]:
        for fd in self._outputs:
            yield fd, select.POLLIN
        if self._stdin is not None and self._unsent:
            yield self._stdin, select.POLLOUT

    def attend(self, ready: Container[int]) -> None:
        for fd in [fd for fd in self._outputs if fd in ready]:
            self._read(fd)
        if self._stdin in ready:
            self._feed()

    def _spawn(
        self, command: Command, stdout: Sink, stderr: Sink | None
    ) -> subprocess.Popen[bytes]:
        with ExitStack() as their_ends:

            def output(sink: Sink) -> int:
                ours, theirs = os.pipe()
                their_ends.callback(os.close, theirs)
                os.set_blocking(ours, False)
                self._outputs[ours] = sink
                return theirs

            if command.stdin:
                stdin = os.open(command.stdin, os.O_RDONLY)
            else:
                stdin, self._stdin = os.pipe()
                os.set_blocking(self._stdin, False)
            their_ends.callback(os.close, stdin)
            return subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.env,
                stdin=stdin,
                stdout=output(stdout),
                stderr=output(stderr) if stderr else subprocess.STDOUT,
                pass_fds=command.pass_fds,
                start_new_session=True,
                preexec_fn=command.cgroup.enter if command.cgroup else None,
            )

    def _end(self, number: signal.Signals) -> None:
        if number is signal.SIGTERM:
            self.send(self.farewell)
        self._signal(number)

    def _signal(self, number: signal.Signals) -> None:
        signal_group(self.pid, number)

    def _exited(self, code: int) -> None:
        # Setting `returncode` keeps `subprocess` from waiting on the pid as well.
        self.exit_code = self._process.returncode = code
        self.termination.release()

    def _read(self, fd: int) -> int:
        try:
            data = os.read(fd, READ_SIZE)
        except BlockingIOError:
            return 0
        if data:
            self._outputs[fd](data)
        else:
            del self._outputs[fd]
            os.close(fd)
        return len(data)

    def _drain(self) -> None:
        """Reads what the pipes hold now, and no more: a survivor could write for ever."""
        for fd in list(self._outputs):
            budget = fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ)
            while budget > 0 and (size := self._read(fd)):
                budget -= size

    def _feed(self) -> None:
        if self._stdin is None:
            return
        try:
            with suppress(BlockingIOError):
                while self._unsent:
                    del self._unsent[: os.write(self._stdin, self._unsent)]
        except BrokenPipeError:
            self._input_refused = True
            self._unsent.clear()
        if self._close_when_sent and not self._unsent:
            os.close(self._stdin)
            self._stdin = None

    def _close_pipes(self) -> None:
        for fd in (*self._outputs, self._stdin):
            if fd is not None:
                os.close(fd)
        self._outputs, self._stdin = {}, None


def run_tool(scope: Scope, cwd: Path, *argv: str | Path, ok: Container[int] = (0,)) -> bytes:
    """Runs one of the system's tools and returns its output. The attempt stays alert meanwhile."""
    env = {"PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())), "LC_ALL": "C"}
    command = Command(argv=list(map(str, argv)), cwd=cwd, env=env, stdin=Path(os.devnull))
    output, errors = bytearray(), bytearray()
    with Child(scope, command, output.extend, errors.extend) as child:
        child.wait()
    if child.exit_code not in ok:
        scope.raise_if_interrupted()
        said = errors.decode(errors="replace").partition("\n")[0]
        raise OSError(f"{argv[0]} {describe_exit(child.exit_code)}: {said}")
    return bytes(output)
