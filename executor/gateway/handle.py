"""This module is the attempt's side of the gateway: it starts it, hears from it and ends it.

The process is forked only when the program first uses a listener, so a program that needs no
network pays for none. Connections wait in the listeners' backlogs meanwhile.
"""

import base64
import os
import select
import signal
import socket
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from executor.gateway import listeners
from executor.gateway.authority import authority_for
from executor.gateway.listeners import GATEWAY_ADDRESS, LOOPBACK, PROXY_PORT, Listener, Purpose
from executor.gateway.rules import Reach, Rules
from executor.gateway.server import LAST_WORDS, Duties, Refused, Server
from executor.gateway.service import Service
from executor.gateway.trust import trust_gateway
from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from executor.process import environment, tree
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import enter_child
from executor.process.messages import channel_for
from executor.process.scope import KILL_PATIENCE, Scope
from executor.sandbox.bwrap import Sandbox
from executor.sandbox.child import MOST_SOCKETS


class Gateway:
    """Serves one program. With no `rules`, the program shares the host's network.

    `secrets` and `given` name the variables whose logins are meant for it, and pass to mirrors.
    """

    def __init__(
        self,
        scope: Scope,
        rules: Rules | None,
        service: Service | None,
        on_refused: Callable[[Refused], object],
        *,
        secrets: Container[str] = (),
        given: Container[str] = (),
    ) -> None:
        self._secrets, self._given = secrets, given
        self.failure: AttemptError | None = None
        self._variables: dict[str, str] = {}  # For the program. They replace any of its own.
        self._files: dict[str, str] = {}  # The text of what stands in for the host's, by path.
        self._scope, self._service, self._on_refused = scope, service, on_refused
        self._duties = Duties(rules=rules or Rules(anyone=Reach.ANYWHERE), service=service)
        self._planned: list[Listener] = []
        self._sockets: dict[socket.socket, Listener] = {}
        self._link: socket.socket | None = None
        self._channel: Channel | None = None
        self._pid: int | None = None  # Until it is reaped.
        self._expected: tuple[int, ...] = ()  # The exit codes that are no failure.
        if rules:
            self._plan_own_network(rules)
        elif service:
            self._listen_on_host(service.reserved, Purpose.SERVICE)
        scope.watchers.append(self)

    @property
    def socket_kinds(self) -> list[tuple[int, int]]:
        """Lists the sockets that the sandbox must make and pass to `adopt`."""
        return listeners.socket_kinds(self._planned) if self._planned else []

    def furnish(
        self, sandbox: Sandbox | None, env: Mapping[str, str], cwd: Path
    ) -> tuple[Sandbox | None, dict[str, str]]:
        """Returns the program's sandbox and variables, with what leads it to the gateway."""
        if sandbox and self._duties.rules.opened:
            authority = authority_for(frozenset(each.host for each in self._duties.rules.mirrors))
            secrets = [value for name, value in env.items() if name in self._secrets]
            given = {name: value for name, value in env.items() if name in self._given}
            sandbox, env, authorities, access = trust_gateway(sandbox, env, cwd, authority)
            access = replace(access, secrets=secrets, given=given)
            self._duties = replace(self._duties, authorities=authorities, access=access)
        return sandbox and sandbox.with_files(self._files), {**env, **self._variables}

    def adopt(self, sockets: Sequence[socket.socket]) -> None:
        """Binds the sockets that the sandbox made, and takes charge of them."""
        self._sockets = dict(zip(sockets[1:], self._planned, strict=False))
        listeners.bind(self._planned, sockets)

    def stand_in_for_proxy(self) -> None:
        """Serves a program on the host's network as its proxy, so that it needs no password."""
        sock, login = socket.socket(), f"job:{os.urandom(16).hex()}"
        sock.bind((LOOPBACK, 0))
        self._listen_on_host(sock, Purpose.PROXY)
        self._duties = replace(self._duties, login=b"Basic " + base64.b64encode(login.encode()))
        url = f"http://{login}@{LOOPBACK}:{sock.getsockname()[1]}"
        self._variables = environment.proxy_variables(url, listeners.OWN_NAMES)

    def close(self) -> None:
        """Ends the process and reaps it, and delivers all that it told."""
        if self._link and self._pid:
            self._expected = (0,)
            self._link.shutdown(socket.SHUT_WR)
            self._await_exit(2 * LAST_WORDS)
        if self._pid:
            self._expected = (0, -signal.SIGKILL)
            os.kill(self._pid, signal.SIGKILL)
            self._await_exit(KILL_PATIENCE)
        self._scope.watchers.remove(self)
        self._hear()
        for sock in (*self._sockets, self._link, self._service and self._service.reserved):
            if sock:
                sock.close()

    def descriptors(self) -> Iterator[tuple[int, int]]:
        if not self._channel:
            yield from ((sock.fileno(), select.POLLIN) for sock in self._sockets)
        elif self._channel.connected:
            yield self._channel.fd, select.POLLIN

    def due(self) -> float:
        return NEVER

    def attend(self, ready: Container[int]) -> None:
        if self._channel:
            if self._channel.fd in ready:
                self._hear()
        elif not self.failure and any(sock.fileno() in ready for sock in self._sockets):
            try:
                self._fork()
            except OSError as error:
                self._fail(f"could not start: {error}")

    def _plan_own_network(self, rules: Rules) -> None:
        port = self._service.port if self._service else None
        self._planned = listeners.lay_out(rules, self._duties.names, port)
        if len(self.socket_kinds) > MOST_SOCKETS:
            message = (
                f"The settings forward too many ports: a sandbox has {MOST_SOCKETS} listeners."
            )
            raise AttemptError(ErrorKind.SANDBOX_FAILED, message)
        local = listeners.local_names(rules)
        self._files = listeners.resolver_files(local)
        exempt = [*listeners.OWN_NAMES, *(name for names in local.values() for name in names)]
        url = f"http://{GATEWAY_ADDRESS}:{PROXY_PORT}"
        self._variables = environment.proxy_variables(url, exempt)

    def _listen_on_host(self, sock: socket.socket, purpose: Purpose) -> None:
        sock.listen(listeners.BACKLOG)
        self._sockets[sock] = Listener(purpose, *sock.getsockname())

    def _fork(self) -> None:
        told = self._service.messages if self._service else None
        make_channel = channel_for(Refused | told if told else Refused)
        ours, theirs = socket.socketpair()
        parent = os.getpid()
        with theirs:
            # Not a `Fork`, whose library would wait for this pid although the scope reaps it.
            if not (pid := os.fork()):
                kept = [sock.fileno() for sock in self._sockets]
                enter_child(partial(self._serve, parent), make_channel(theirs), kept)
        self._pid, self._link, self._channel = pid, ours, make_channel(ours)
        self._scope.on_exit(pid, self._exited)
        # A listener would keep the sandbox's network alive, and accept with no one to answer.
        for sock in self._sockets:
            sock.close()

    def _serve(self, parent: int, channel: Channel) -> None:
        tree.die_with(parent)
        Server(self._duties, channel).run(self._sockets)

    def _hear(self) -> None:
        for message in self._channel.receive() if self._channel else ():
            if isinstance(message, Refused):
                self._on_refused(message)
            elif self._service:
                self._service.on_message(message)

    def _await_exit(self, patience: float) -> None:
        give_up = now() + patience
        while self._pid and now() < give_up:
            self._scope.wait(give_up)

    def _exited(self, code: int) -> None:
        self._pid = None
        if code not in self._expected:
            self._fail(f"died of signal {-code}" if code < 0 else f"exited with status {code}")

    def _fail(self, what: str) -> None:
        self.failure = AttemptError(ErrorKind.SANDBOX_FAILED, f"The sandbox's gateway {what}.")
        self._scope.stop(self.failure)
