"""A service is a loopback port for one program, whose connections a handler of ours answers."""

import socket
from collections.abc import Callable
from typing import Any, Protocol

from executor.process.messages import Message


class Outside(Protocol):
    """Describes what a handler may do from within the gateway. Any thread may call it."""

    def connect(self, host: str, port: int, *, tls: bool = False) -> socket.socket:
        """Connects through the company's proxy, if one applies. Raises `OSError` on failure."""

    def tell(self, message: Message) -> None:
        """Sends the attempt a small message."""


class Service:
    """Pairs a handler with its port. It serves one run of one program.

    `messages` is the type, or the union of types, that the handler tells.
    """

    def __init__(
        self,
        handle: Callable[[socket.socket, Outside], None],
        messages: Any = None,
        on_message: Callable[[Any], object] = lambda message: None,
    ) -> None:
        self.handle, self.messages, self.on_message = handle, messages, on_message
        # This holds the number on the host. It listens only if the program shares that network.
        self.reserved = socket.socket()
        self.reserved.bind(("127.0.0.1", 0))
        self.port: int = self.reserved.getsockname()[1]
