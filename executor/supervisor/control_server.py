"""This module is the supervisor's end of the control socket. `host/control.py` is the other.

The socket needs no password: only the home's owner can enter the folder that holds it.
"""

import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from executor.config.home import Home
from executor.host.control import json_channel, socket_address
from executor.process.channel import Channel
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)


class ControlServer:
    """Passes each request to `obey`, which answers on the channel, at once or later."""

    def __init__(self, loop: Loop, home: Home, obey: Callable[[Channel, Any], None]) -> None:
        self._loop, self._home, self._obey = loop, home, obey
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
        self._loop.listen(channel, partial(self._hear, channel), owned=True)

    def _hear(self, channel: Channel, request: object) -> None:
        try:
            self._obey(channel, request)
        except (KeyError, TypeError, ValueError) as error:
            channel.send({"error": f"the supervisor does not understand this request: {error!r}"})
