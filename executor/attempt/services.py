"""This module runs a repository's services beside one program.

They start anew for each program, inside its sandbox, by way of `process/keeper.py`. So they have
its loopback and no more than its rights, and the sweep that follows it proves that they are gone.
What the keeper says is bounded and checked, since it runs beside the job's code.
"""

import errno
import itertools
import os
import select
import socket
import struct
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.attempt.log import Tail
from executor.config.services import ServiceSettings
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import Cleanup
from executor.model.records import replace
from executor.process import tree
from executor.process.child import READ_SIZE, Child, Command, Sink, describe_exit
from executor.process.clock import NEVER, now
from executor.process.scope import Watcher

KEEPER_SCRIPT = Path(tree.__file__).resolve().with_name("keeper.py")
KEEPER = [os.path.realpath(sys.executable), "-I", "-S", str(KEEPER_SCRIPT)]
FOLDER_VARIABLE = "EXECUTOR_SERVICE_DIR"
ALWAYS_READY = "true"
DATA_FILES = {"dump.rdb"}  # By default Redis saves this wherever it was started, at any time.
# An abstract socket's name is unique in a network, just as a port is, and is freed by a crash.
TURN = "\0executor-starts-services"
LOGGED, QUOTED = 2**18, 1200  # How much of the end of a service's output, in bytes.
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5
NEIGHBOUR_PATIENCE, NEIGHBOUR_PROBE = 30.0, 10
LATE_NEWS = 0.1  # A program can fail for a service's death before the keeper has told of it.
CREDENTIALS = struct.Struct("3i")


@dataclass
class _Running:
    settings: ServiceSettings
    number: int = -1
    output: Tail = field(default_factory=lambda: Tail(LOGGED))

    def failure(self, what: str, probe_output: str = "") -> AttemptError:
        said = str(self.output).strip()[-QUOTED:]
        parts = [f"The service `{self.settings.name}` {what}.", said, probe_output]
        return AttemptError(ErrorKind.SETUP_FAILED, "\n".join(filter(None, parts)))


class Services(Watcher):
    """Starts services, lets the program go once they are ready, and ends it if one dies."""

    def __init__(self, attempt: Attempt, wanted: Sequence[ServiceSettings], cwd: Path) -> None:
        self.failure: AttemptError | None = None
        self._attempt, self._scope, self._wanted, self._cwd = attempt, attempt.scope, wanted, cwd
        self._link, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._numbers = itertools.count()
        self._codes: dict[int, int | None] = {}  # By the number of the order. None until it ends.
        self._outputs: dict[int, Sink] = {}
        self._started: list[_Running] = []
        self._needed: list[_Running] = []  # The death of one of these ends the program.
        self._child: Child | None = None
        self._program = ""
        self._listening, self._launched = True, False
        self._keeper: int | None = None  # Its pid, as this process sees it.
        self._processes = 0
        self._files_at_start = _files_in(cwd)
        self._files_at_end: set[str] | None = None
        attempt.scratch.services.mkdir(exist_ok=True)
        self._scope.watchers.append(self)

    def wrap(self, command: Command, withheld: Iterable[str]) -> Command:
        """Returns the command that starts the keeper. No service gets the `withheld` variables."""
        self._program, link = command.argv[0], self._theirs.fileno()
        argv = [*KEEPER, str(link), " ".join(withheld), *command.argv]
        env = {**command.env, FOLDER_VARIABLE: str(self._attempt.scratch.services)}
        return replace(command, argv=argv, env=env, pass_fds=[link])

    def start(self, child: Child, until: float, *, shares_ports: bool, optional: bool) -> None:
        """Starts each service once the last is ready, and then the program.

        `shares_ports` says that another's server could answer in a service's place. With
        `optional`, the program goes on without a service that does not come up.
        """
        self._child = child
        self._theirs.close()
        with self._turn(until) if shares_ports else ExitStack():
            for settings in self._wanted:
                try:
                    self._bring_up(settings, until)
                except AttemptError as error:
                    if not optional or self.failure or error.kind is not ErrorKind.SETUP_FAILED:
                        raise
                    self._attempt.log.note(f"going on without it: {error.message.splitlines()[0]}")
        if number := self._result(self._order("go")):
            raise OSError(number, os.strerror(number), self._program)
        self._launched = True

    def release(self, child: Child) -> None:
        """Stops watching for deaths, since the sweep comes next, and notes what it will find."""
        if child.exit_code and not child.termination.requested:
            give_up = now() + LATE_NEWS
            while not self.failure and now() < give_up:
                self._scope.wait(give_up)
        self._scope.wait(0)
        self._listening = False
        if not self._launched:  # All that runs is ours, and none of it is a leftover.
            self._processes = sys.maxsize
        elif self._keeper and tree.is_running(self._keeper):
            self._processes = 1 + len(tree.running_descendants(self._keeper))
        with suppress(OSError):
            self._files_at_end = _files_in(self._cwd)

    def swept(self, cleanup: Cleanup) -> Cleanup:
        """Returns the sweep's count without the services, which are no leftovers."""
        killed = max(0, cleanup.killed - self._processes)
        cleanup = Cleanup(cleanup.verdict, killed, cleanup.survivors)
        self._remove_data_files(after_leftovers=bool(cleanup.killed))
        return cleanup

    def close(self) -> None:
        """Gives each service's output its part of the log."""
        self._scope.watchers.remove(self)
        for fd in list(self._outputs):
            self._read(fd)
        for fd in self._outputs:
            os.close(fd)
        self._link.close()
        self._theirs.close()
        log = self._attempt.log
        log.end_streams()
        for service in (each for each in self._started if each.output.total):
            part = "the end of the output" if service.output.total > LOGGED else "output"
            log.note(f"{part} of service {service.settings.name}:")
            log.write(bytes(service.output))
            log.end_streams()

    def descriptors(self) -> Iterator[tuple[int, int]]:
        yield from ((fd, select.POLLIN) for fd in self._outputs)
        if self._listening:
            yield self._link.fileno(), select.POLLIN

    def attend(self, ready: Container[int]) -> None:
        for fd in [fd for fd in self._outputs if fd in ready]:
            self._read(fd)
        if self._listening and self._link.fileno() in ready:
            self._hear()

    def _bring_up(self, settings: ServiceSettings, until: float) -> None:
        """Starts one service, and tries its `ready` until that succeeds."""
        log, service = self._attempt.log, _Running(settings)
        log.note(f"service {settings.name}: {settings.run}")
        service.number = self._order("service", settings.run, log.copy_to(service.output))
        self._started.append(service)
        began, pause, said = now(), FIRST_PAUSE, ""
        give_up = min(until, began + settings.timeout)

        def is_over() -> bool:
            return self._codes[service.number] is not None or now() >= give_up

        while not is_over():
            tail = Tail(QUOTED // 4)
            probe = self._order("probe", settings.ready, log.copy_to(tail))
            if self._result(probe, give_up, is_over) == 0 and self._codes[service.number] is None:
                self._needed.append(service)
                log.note(f"service {settings.name} is ready after {now() - began:.1f}s")
                return
            said = str(tail).strip() or said
            self._wait(min(give_up, now() + pause), is_over)
            pause = min(2 * pause, LONGEST_PAUSE)
        log.end_streams()
        if (code := self._codes[service.number]) is not None:
            raise service.failure(f"{describe_exit(code)} before it was ready")
        what = f"was not ready after {now() - began:.0f}s: `{settings.ready}` did not succeed"
        raise service.failure(what, said and f"That command said: {said}")

    @contextmanager
    def _turn(self, until: float) -> Iterator[None]:
        """Waits until nothing answers in a service's place. No other job starts one in the block.

        Otherwise two jobs could both find a port free, and both be served by the one that won it.
        """
        patience = min(NEIGHBOUR_PATIENCE, *(each.timeout for each in self._wanted))
        give_up, noted = NEVER, False
        while True:
            with socket.socket(socket.AF_UNIX) as turn:
                while not _bound(turn):
                    self._wait(now() + FIRST_PAUSE)
                if not (taken := next(filter(self._answers_already, self._wanted), None)):
                    yield
                    return
            if now() >= (give_up := min(give_up, until, now() + patience)):
                raise AttemptError(
                    ErrorKind.BUSY,
                    f"The service `{taken.name}` was not started, since `{taken.ready}` succeeds "
                    "without it: another server answers there, and this job shares the host's "
                    'ports. Stop that server, use another port, or set sandbox = "all" and '
                    "neither forward that port nor use the host's network.",
                )
            if not noted:
                noted = True
                self._attempt.log.note(f"another server answers for service {taken.name}; waiting")
            self._wait(now() + LONGEST_PAUSE)

    def _answers_already(self, settings: ServiceSettings) -> bool:
        if settings.ready == ALWAYS_READY:
            return False
        probe = self._order("probe", settings.ready, lambda _: None, NEIGHBOUR_PROBE)
        return self._result(probe) == 0

    def _order(
        self, kind: str, script: str = "", output: Sink | None = None, limit: int = 0
    ) -> int:
        """Sends the keeper an order, and returns the number under which it will answer."""
        number, theirs = next(self._numbers), list[int]()
        self._codes[number] = None
        if output:
            ours, *theirs = os.pipe()
            os.set_blocking(ours, False)
            self._outputs[ours] = output
        with suppress(ConnectionError):  # The next wait learns that the keeper is gone.
            socket.send_fds(self._link, [f"{kind} {number} {limit} {script}".encode()], theirs)
        for fd in theirs:
            os.close(fd)
        return number

    def _result(
        self, number: int, until: float = NEVER, is_over: Callable[[], bool] = bool
    ) -> int | None:
        self._wait(until, lambda: self._codes[number] is not None or is_over())
        return self._codes[number]

    def _wait(self, until: float, is_done: Callable[[], bool] = bool) -> None:
        while not is_done() and now() < until:
            if self.failure:
                raise self.failure
            self._scope.wait(until)
            self._scope.raise_if_interrupted()

    def _hear(self) -> None:
        try:
            room = socket.CMSG_SPACE(CREDENTIALS.size)
            said, extras, *_ = self._link.recvmsg(100, room, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            said = b""
        if not said:
            self._listening = False
            names = some_of([f"`{each.name}`" for each in self._wanted])
            message = f"The process that watches the services ({names}) was killed."
            if not (self._child and self._child.termination.requested):
                self._fail(AttemptError(ErrorKind.SETUP_FAILED, message))
            return
        with suppress(ValueError):
            number, code = map(int, said.split())
            if number in self._codes and abs(code) < 256:
                self._codes[number] = code
                # The keeper itself answers the last order, which starts the program.
                if extras and number == len(self._codes) - 1:
                    self._keeper = CREDENTIALS.unpack(extras[0][2])[0]
        for service in self._needed:
            if (ended := self._codes[service.number]) is not None and not self.failure:
                self._attempt.log.note(f"service {service.settings.name} {describe_exit(ended)}")
                self._fail(service.failure(f"{describe_exit(ended)} while it was needed"))

    def _fail(self, failure: AttemptError) -> None:
        self.failure = self.failure or failure
        if self._child and self._child.exit_code is None:
            self._child.terminate()

    def _read(self, fd: int) -> None:
        with suppress(BlockingIOError):
            if data := os.read(fd, READ_SIZE):
                self._outputs[fd](data)
            else:
                del self._outputs[fd]
                os.close(fd)

    def _remove_data_files(self, *, after_leftovers: bool) -> None:
        """Removes what services saved in the worktree's root, or checks would get it as work.

        A file that appeared during the sweep is theirs, unless a leftover could have written it.
        """
        with suppress(OSError):
            names = _files_in(self._cwd)
            theirs = (names & DATA_FILES) - self._files_at_start
            if not after_leftovers and self._files_at_end is not None:
                theirs |= names - self._files_at_end
            for name in sorted(theirs):
                (self._cwd / name).unlink()
                self._attempt.log.note(
                    f"removed {name}, which a service saved; its data belongs in ${FOLDER_VARIABLE}"
                )


def _files_in(path: Path) -> set[str]:
    with os.scandir(path) as entries:
        return {entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)}


def _bound(turn: socket.socket) -> bool:
    try:
        turn.bind(TURN)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
