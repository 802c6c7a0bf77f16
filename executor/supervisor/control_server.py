"""The supervisor's end of the control socket."""

import logging
import socket
from collections.abc import Callable
from typing import Any

from executor.config.home import Home
from executor.process.channel import Channel
from executor.supervisor.control import json_channel, socket_address
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

Handler = Callable[[Channel, dict[str, Any]], dict[str, Any]]


class ControlServer:
    """Only the home's owner can reach the socket, since only they can enter the home."""

    def __init__(self, loop: Loop, home: Home, handle: Handler) -> None:
        self._loop, self._home, self._handle = loop, home, handle
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        home.control_socket.unlink(missing_ok=True)
        with socket_address(home) as address:
            self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._home.control_socket.unlink(missing_ok=True)
        self._listener.close()

    def _accept(self) -> None:
        try:
            channel = json_channel(self._listener.accept()[0])
        except OSError as error:
            log.warning("could not accept a control connection: %s", error)
            return
        self._loop.listen(channel, lambda request: self._answer(channel, request), owned=True)

    def _answer(self, channel: Channel, request: Any) -> None:
        try:
            channel.send(self._handle(channel, request))
        except (KeyError, TypeError, ValueError) as error:
            channel.send({"error": f"the supervisor does not understand this request: {error!r}"})
