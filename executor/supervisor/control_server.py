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

    def __init__(
        self, loop: Loop, home: Home, obey: Callable[[Channel, Any], None], fd: int | None = None
    ) -> None:
        """Starts to listen, or goes on with `fd`, on which commands have waited for a restart."""
        self._loop, self._home, self._obey = loop, home, obey
        self._listener = socket.socket(socket.AF_UNIX, fileno=fd)
        self._listener.setblocking(False)
        self._listener.set_inheritable(False)
        if fd is None:
            home.control_socket.unlink(missing_ok=True)
            with socket_address(home) as address:
                self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
        self.fd = self._listener.fileno()
        loop.watch(self.fd, self._accept)

    def attend(self, channel: Channel) -> None:
        """Hears a connection's requests until it is closed."""
        self._loop.listen(channel, partial(self._hear, channel), owned=True)

    def close(self) -> None:
        self._home.control_socket.unlink(missing_ok=True)
        self._listener.close()

    def _accept(self) -> None:
        try:
            channel = json_channel(self._listener.accept()[0])
        except OSError as error:
            log.warning("could not accept a control connection: %s", error)
            return
        self.attend(channel)

    def _hear(self, channel: Channel, request: object) -> None:
        try:
            self._obey(channel, request)
        except (KeyError, TypeError, ValueError) as error:
            channel.send({"error": f"the supervisor does not understand this request: {error!r}"})
