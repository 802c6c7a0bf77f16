"""This module speaks HTTP/1.1 on a blocking socket. h11 does all the parsing."""

import mmap
import socket
from collections.abc import Iterable, Iterator
from http import HTTPStatus

import h11

from executor.process.clock import NEVER, now

LARGEST_HEAD = 2**16
READ_SIZE = 2**16
COPY_SIZE = 2**18
IDLE_TIMEOUT = 900.0
# These concern one connection, and are not passed on. h11 frames a body again by the others.
HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te upgrade "
    b"expect host".split()
)

Headers = list[tuple[bytes, bytes]]


class Peer:
    """Is our end of a connection, in the role `h11.SERVER` or `h11.CLIENT`."""

    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket = sock
        self.state = h11.Connection(role, max_incomplete_event_size=LARGEST_HEAD)
        self._copied = False  # The last body went past h11, which still waits for it.
        self._unread = b""  # What had arrived after that message.

    def receive(self, deadline: float = NEVER, read_size: int = READ_SIZE) -> object:
        """Returns the next event. Raises `TimeoutError` at the deadline, or after long silence."""
        while (event := self.state.next_event()) is h11.NEED_DATA:
            if now() >= deadline:
                raise TimeoutError("timed out")
            self.socket.settimeout(max(0.001, min(deadline - now(), IDLE_TIMEOUT)))
            self.state.receive_data(self.socket.recv(read_size))
        return event

    def response(self, deadline: float = NEVER, read_size: int = READ_SIZE) -> h11.Response:
        """Returns the head of the final response."""
        while not isinstance(event := self.receive(deadline, read_size), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionError("it closed the connection")
        return event

    def body(self) -> Iterator[bytes]:
        """Yields the body of the message whose head was just received, as it arrives."""
        if self.state.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def send(self, event: h11.Event) -> None:
        self.socket.settimeout(IDLE_TIMEOUT)
        self.socket.sendall(self.state.send(event) or b"")

    def send_message(self, head: h11.Request | h11.Response, body: Iterable[bytes] = ()) -> None:
        """Sends a whole message, each piece of its body as soon as there is one."""
        self.send(head)
        for piece in body:
            self.send(h11.Data(data=piece))
        self.send(h11.EndOfMessage())

    def copy_body(self, client: "Peer", length: int) -> None:
        """Passes a response's body of known length to a client that has been sent its head.

        It has nothing to be parsed, and h11 would copy it three times.
        """
        early = self.state.trailing_data[0]
        client.socket.sendall(early[:length])
        left = length - len(early)
        buffer = memoryview(mmap.mmap(-1, COPY_SIZE) if left > 0 else b"")
        self.socket.settimeout(IDLE_TIMEOUT)
        while left > 0:
            if not (size := self.socket.recv_into(buffer[:left])):
                raise ConnectionError("it closed the connection")
            client.socket.sendall(buffer[:size])
            left -= size
        self._copied, client._copied = left == 0, True
        client._unread = client.state.trailing_data[0]

    def start_next(self) -> bool:
        """Makes ready for another exchange, and says whether the connection can carry one."""
        state, (copied, self._copied) = self.state, (self._copied, False)
        # Where either side has asked to close, the request has ended in MUST_CLOSE.
        if copied and state.states[h11.CLIENT] is h11.DONE:
            self.state = h11.Connection(state.our_role, max_incomplete_event_size=LARGEST_HEAD)
            if self._unread:
                self.state.receive_data(self._unread)
        elif state.our_state is state.their_state is h11.DONE:
            state.start_next_cycle()
        else:
            return False
        return True

    def refuse(self, status: int, text: str, *headers: tuple[str, str]) -> None:
        """Answers with a line of plain text that ends with the connection."""
        fields = [("content-type", "text/plain"), ("connection", "close"), *headers]
        body = f"{text}\n".encode()
        fields.append(("content-length", str(len(body))))
        reason = HTTPStatus(status).phrase
        head = self.state.send(h11.Response(status_code=status, headers=fields, reason=reason))
        self.socket.sendall((head or b"") + body)


def end_to_end(message: h11.Request | h11.Response) -> Headers:
    """Returns the headers of a message that a proxy passes on."""
    is_chunked = any(name == b"transfer-encoding" for name, _ in message.headers)
    dropped = HOP_BY_HOP | {b"content-length"} if is_chunked else HOP_BY_HOP
    return [pair for pair in message.headers.raw_items() if pair[0].lower() not in dropped]
