"""This module is the gateway's process. It serves the listeners until the attempt says to end.

What a job sends cannot make it grow without limit. Each listener has a bounded number of threads,
each with fixed buffers, and further connections wait in the kernel's backlog.
"""

import os
import resource
import select
import socket
import struct
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import h11

from executor.gateway import upstream
from executor.gateway.http import IDLE_TIMEOUT
from executor.gateway.listeners import Listener, Purpose
from executor.gateway.mirror_access import MirrorAccess
from executor.gateway.names import Names
from executor.gateway.opened import Registries
from executor.gateway.proxy import serve_proxy, serve_registry
from executor.gateway.relay import relay
from executor.gateway.rules import Rules, Target
from executor.gateway.service import Service
from executor.process.channel import Channel
from executor.process.clock import now
from executor.process.messages import Message

MOST_CONNECTIONS = 256  # For each purpose, so that downloads cannot keep a worker from its model.
MOST_REFUSALS = 50
MOST_REASONS = 5  # For each target, so that one cannot crowd out the others.
STACK_SIZE = 2**19
LAST_WORDS = 1.0
RETRY_ACCEPT = 0.02
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Refused(Message):
    """Tells the attempt of a target that the rules did not allow."""

    target: str
    reason: str = ""  # Why a request was refused, where the target itself may be read.


@dataclass(frozen=True, kw_only=True)
class Duties:
    """Holds all that one gateway serves."""

    rules: Rules
    names: Names = field(default_factory=Names)
    service: Service | None = None
    login: bytes | None = None  # What a client of the proxy must show, on the host's network.
    authorities: Sequence[str] = ()  # In PEM. They may vouch for a registry, besides the host's.
    access: MirrorAccess = field(default_factory=MirrorAccess)


class Server:
    """Serves one program's listeners. To a service's handler it is the `Outside`."""

    connect = staticmethod(upstream.connect)

    def __init__(self, duties: Duties, channel: Channel) -> None:
        self._duties, self._channel, self._telling = duties, channel, threading.RLock()
        self._refused: dict[Target, set[str]] = {}
        self._registries = Registries(duties.rules, duties.authorities, self._report, duties.access)
        self._open: dict[Purpose, dict[socket.socket, threading.Thread]] = {p: {} for p in Purpose}

    def run(self, listeners: Mapping[socket.socket, Listener]) -> None:
        """Accepts connections until the attempt shuts its end of the channel."""
        threading.stack_size(STACK_SIZE)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for sock in listeners:
            sock.setblocking(False)
        while True:
            free = [s for s, each in listeners.items() if self._has_room(each.purpose)]
            poller = select.poll()
            for fd in (self._channel.fd, *(sock.fileno() for sock in free)):
                poller.register(fd, select.POLLIN)
            ready = dict(poller.poll(None if len(free) == len(listeners) else RETRY_ACCEPT * 1000))
            if self._channel.fd in ready:
                return self._end_service()
            for sock in free:
                if sock.fileno() in ready:
                    with suppress(BlockingIOError, ConnectionError):
                        self._take(sock, listeners[sock])

    def tell(self, message: Message) -> None:
        with self._telling:
            self._channel.send(message)
            self._channel.finish_sending()

    def _has_room(self, purpose: Purpose) -> bool:
        return len(self._open[purpose]) < MOST_CONNECTIONS

    def _take(self, sock: socket.socket, listener: Listener) -> None:
        if listener.purpose is Purpose.DNS:
            query, sender = sock.recvfrom(512)
            if reply := self._duties.names.answer(query):
                with suppress(OSError):
                    sock.sendto(reply, sender)
            return
        client = sock.accept()[0]
        thread = threading.Thread(target=self._attend, args=(client, listener), daemon=True)
        self._open[listener.purpose][client] = thread
        thread.start()

    def _attend(self, client: socket.socket, listener: Listener) -> None:
        try:
            with client, suppress(OSError, h11.ProtocolError):
                if client.family != socket.AF_UNIX:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(client, listener)
        except BaseException:  # A fault of ours must not pass for the job's own failure.
            traceback.print_exc()
            os._exit(1)
        del self._open[listener.purpose][client]

    def _serve(self, client: socket.socket, listener: Listener) -> None:
        duties = self._duties
        if listener.purpose is Purpose.SERVICE and duties.service:
            duties.service.handle(client, self)
        elif listener.purpose is Purpose.PROXY:
            serve_proxy(client, self._route, self._registries, login=duties.login)
        elif listener.purpose is Purpose.ABSTRACT:
            with socket.socket(socket.AF_UNIX) as server:
                server.connect(f"\0{listener.host}")
                relay(client, server, None)
        elif listener.target:
            self._carry(client, listener.target, None)  # A database's session may idle for long.
        else:
            address = client.getsockname()[0]
            target = Target(duties.names.name_at(address) or address, listener.port)
            if target.port == 80 and target not in duties.rules.forwarded:
                serve_proxy(client, self._route, self._registries, only=target)
            else:
                self._carry(client, target, IDLE_TIMEOUT)

    def _carry(self, client: socket.socket, target: Target, idle: float | None) -> None:
        """Relays a connection. A failure resets it, so that it cannot pass for a clean end."""
        try:
            route = self._route(target, "https")
            if self._registries.opens(target):
                with client.dup() as own:  # TLS takes over the socket that it is given.
                    serve_registry(own, route, self._registries)
            else:
                with route.open() as server:
                    relay(client, server, idle)
        except OSError:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)

    def _route(self, target: Target, scheme: str) -> upstream.Route:
        """Finds the way to a target. The attempt hears of a refusal before the program does."""
        try:
            return upstream.route_to(target, self._duties.rules, scheme)
        except upstream.Forbidden:
            self._report(target, "")
            raise

    def _report(self, target: Target, reason: str) -> None:
        with self._telling:
            if target not in self._refused and len(self._refused) < MOST_REFUSALS:
                self._refused[target] = set()
            told = self._refused.get(target)
            if told is not None and reason not in told and len(told) < MOST_REASONS:
                told.add(reason)
                self.tell(Refused(target=str(target), reason=reason))

    def _end_service(self) -> None:
        """Lets the service's handlers tell what they have yet to."""
        connections, give_up = self._open[Purpose.SERVICE].copy(), now() + LAST_WORDS
        for client in connections:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        for thread in connections.values():
            thread.join(max(0.0, give_up - now()))
