"""The relay carries one request to the model's service with the real key, and its answer back.

A request is read whole, since its model decides its price. An answer is passed on as it arrives,
and is counted before the agent gets it. No redirect is followed, and a key that the service echoes
is redacted. Each connection carries one exchange, in a thread of its own.
"""

import socket
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from urllib.parse import urlsplit

import h11
import msgspec

from executor.gateway import fetching
from executor.gateway.http import Peer
from executor.gateway.model import routes
from executor.gateway.model.answer import ENCODINGS, Answer, encoding_of, is_open
from executor.gateway.model.meter import Bill, CapError, Meter
from executor.gateway.model.refusals import account_fault
from executor.gateway.model.routes import Endpoint, Headers, Route
from executor.gateway.model.signing import Signer, SigningError
from executor.gateway.model.usage import Question, UsageReader, ask_for_usage, without_usage
from executor.model.errors import ErrorKind
from executor.process.clock import now
from executor.secrets.encodings import PLAIN_WORD
from executor.secrets.known import learn_variables
from executor.secrets.redactor import Redactor

LARGEST_REQUEST = 64 * 2**20
LARGEST_TOTAL = 256 * 2**20  # Of all the requests that are held at once.
REQUEST_TIMEOUT = 60.0  # For the agent to send a whole request.
ANSWER_TIMEOUT = 4 * 3600.0
PIECE = 2**20
LONGEST_REFUSAL = 1000
COUNT_EVERY = 50  # Tokens of output between reports, while the figure is only an estimate.
BROKEN = (OSError, h11.ProtocolError, zlib.error)

Connect = Callable[..., socket.socket]  # As `service.Outside.connect`.


class RefusalError(Exception):
    """Ends an exchange with an error of the relay's own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Relay:
    """Serves one launch of an agent. `read_keys` returns the real keys as they are now, by name."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        read_keys: Callable[[], Mapping[str, str]],
        meter: Meter,
        connect: Connect,
        signers: Mapping[str, Signer] = {},  # By dialect.
        *,
        may_fetch: bool = False,  # The provider may fetch addresses for the job.
    ) -> None:
        self._endpoints, self._read_keys = endpoints, read_keys
        self._meter, self._connect, self._signers = meter, connect, signers
        self._may_fetch = may_fetch
        self._lock = threading.Lock()
        self._held = 0
        self._used_keys: set[str] = set()
        self._secrets = _redactor(endpoints, ())  # Replaced, never changed: threads share it.

    def serve(self, sock: socket.socket) -> None:
        """Answers the request on a connection from the sandbox. The caller closes it."""
        agent = Peer(sock, h11.SERVER)
        # An answer that breaks off is left unfinished, so that the agent sees that it did.
        with suppress(*BROKEN), ExitStack() as stack:
            try:
                self._exchange(agent, stack)
            except RefusalError as refusal:
                _refuse(agent, refusal.status, self._secrets.redact(str(refusal)))
            except SigningError as error:
                said = self._secrets.redact(str(error))
                self._meter.note_refusal(ErrorKind.NOT_LOGGED_IN, said)
                _refuse(agent, 401, said)
            except CapError as error:
                _refuse(agent, 402, str(error))

    def _exchange(self, agent: Peer, stack: ExitStack) -> None:
        request, body = self._read_request(agent, stack)
        method, target = request.method.decode(), request.target.decode("latin-1")
        if not (route := routes.find_route(self._endpoints, method, target)):
            raise RefusalError(404, "Only the model's own routes are relayed, and this is none.")
        if not (self._may_fetch or fetching.confine(body, route.endpoint.dialect, route.name)):
            raise RefusalError(400, fetching.REFUSAL)
        bill, question, hides_usage = None, Question(), False
        if route.spends:
            question = _question_in(body)
            if route.model:
                question.model, question.stream = route.model, route.streams
            if self._meter.terms.has_cap and route.name == "POST /chat/completions":
                hides_usage = ask_for_usage(question, body)
            url = urlsplit(route.endpoint.url)
            host = f"{url.scheme}://{url.hostname}"
            is_wanted = partial(is_open, agent.socket)
            bill = stack.enter_context(self._meter.admit(question, len(body), host, is_wanted))
        # A stream stops when its reader leaves. Any other answer is paid for, so it is awaited.
        reader = agent.socket if question.stream or not bill else None
        service, head = self._ask(route, request, body, reader, stack)
        pieces = service.content(head)
        if bill and head.status_code < 300:
            usage = UsageReader(len(body))
            pieces = self._counted(pieces, bill, usage)
            stack.callback(self._close_bill, iter(()) if reader else pieces, bill, usage)
        elif bill:
            pieces = self._judged(route, head.status_code, pieces)
        self._answer(agent, head, without_usage(pieces) if hides_usage else pieces)

    def _read_request(self, agent: Peer, stack: ExitStack) -> tuple[h11.Request, bytearray]:
        deadline, body = now() + REQUEST_TIMEOUT, bytearray()
        taken = 0
        stack.callback(lambda: self._hold(-taken))
        try:
            if not isinstance(request := agent.receive(deadline), h11.Request):
                raise ConnectionAbortedError
            if agent.state.they_are_waiting_for_100_continue:
                agent.send(h11.InformationalResponse(status_code=100, headers=[]))
            while isinstance(event := agent.receive(deadline), h11.Data):
                body += event.data
                taken = len(body)
                if self._hold(len(event.data)) > LARGEST_TOTAL:
                    raise RefusalError(503, "Too many large requests are under way.")
                if taken > LARGEST_REQUEST:
                    raise RefusalError(413, f"The request is over {LARGEST_REQUEST >> 20} MiB.")
        except h11.RemoteProtocolError as error:
            raise RefusalError(error.error_status_hint, "The request is not valid HTTP.") from error
        return request, body

    def _hold(self, size: int) -> int:
        with self._lock:
            self._held += size
            return self._held

    def _ask(
        self,
        route: Route,
        request: h11.Request,
        body: bytearray,
        reader: socket.socket | None,
        stack: ExitStack,
    ) -> tuple[Answer, h11.Response]:
        """Sends the request to the service, and returns the head of its answer."""
        url = urlsplit(route.endpoint.url)
        signer = self._signers.get(route.endpoint.dialect)
        keys = self._fresh_keys(signer.login() if signer else {})
        headers = routes.request_headers(route.endpoint, list(request.headers), keys)
        if signer:
            host, sent = dict(headers)[b"host"].decode(), body if request.method == b"POST" else b""
            proof = signer.headers(request.method.decode(), host, route.target, sent)
            replaced = {b"authorization", *dict(proof)}
            headers = [*(each for each in headers if each[0] not in replaced), *proof]
        headers.append((b"connection", b"close"))
        if request.method == b"POST":
            headers.append((b"content-length", b"%d" % len(body)))
        try:
            asked = h11.Request(
                method=request.method, target=route.target.encode(), headers=headers
            )
        except h11.LocalProtocolError:  # Its message would quote the header.
            raise RefusalError(401, "The key or the base URL is not fit for HTTP.") from None
        try:
            tls = url.scheme == "https"
            sock = self._connect(url.hostname, url.port or (443 if tls else 80), tls=tls)
            service = Answer(stack.enter_context(sock), reader, now() + ANSWER_TIMEOUT)
            pieces = (bytes(body[at : at + PIECE]) for at in range(0, len(body), PIECE))
            service.send_message(asked, pieces if request.method == b"POST" else ())
            head = service.response()
        except BROKEN as error:
            raise RefusalError(502, f"{url.hostname} could not be reached: {error}.") from error
        if 300 <= head.status_code < 400 and head.status_code != 304:
            message = f"{url.hostname} redirects the request, and the key does not follow."
            raise RefusalError(502, f"{message} Give the agent the base URL that it leads to.")
        if encoding_of(head) not in ENCODINGS:
            raise RefusalError(502, f"{url.hostname} answers in an encoding that was not offered.")
        return service, head

    def _judged(self, route: Route, status: int, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Passes on a refusal, and first tells the attempt if it is of the whole account."""
        start = list(islice(pieces, 4))
        text = self._secrets.redact(b"".join(start).decode(errors="replace"))[:LONGEST_REFUSAL]
        if kind := account_fault(text, status):
            self._meter.note_refusal(kind, f"The model's service answered {status}: {text}")
            if signer := self._signers.get(route.endpoint.dialect):
                signer.forget()
        return chain(start, pieces)

    def _fresh_keys(self, fetched: Mapping[str, str]) -> Mapping[str, str]:
        """Reads the keys again, since a login may have been renewed, and learns to redact them."""
        names = fetched.keys() - {"x-goog-user-project"}
        with self._lock:
            keys = self._read_keys()
            used = {*keys.values(), *(fetched[name].removeprefix("Bearer ") for name in names)}
            if not self._used_keys.issuperset(used):
                self._used_keys.update(used)
                self._secrets = _redactor(self._endpoints, self._used_keys)
            return keys

    def _counted(self, pieces: Iterator[bytes], bill: Bill, usage: UsageReader) -> Iterator[bytes]:
        """Passes on an answer, and has the meter count each piece first."""
        for piece in pieces:
            usage.feed(piece)
            tokens, counted = usage.tokens, bill.tokens
            has_grown = tokens.output >= counted.output + COUNT_EVERY
            if usage.is_final or has_grown or tokens.input != counted.input:
                self._meter.count(bill, tokens, is_final=usage.is_final)
            yield piece

    def _close_bill(self, unread: Iterator[bytes], bill: Bill, usage: UsageReader) -> None:
        """Counts an answer for the last time, with any of it that the agent did not wait for."""
        with suppress(*BROKEN):
            for _ in unread:
                pass
        usage.finish()
        self._meter.count(bill, usage.tokens, is_final=True)

    def _answer(self, agent: Peer, head: h11.Response, pieces: Iterator[bytes]) -> None:
        def clean(text: bytes) -> bytes:
            return self._secrets.redact(text.decode("latin-1")).encode("latin-1")

        headers = [(name, clean(value)) for name, value in routes.answer_headers(head.headers)]
        agent.send(_head(head.status_code, headers))
        stream = self._secrets.stream(lambda data: agent.send(h11.Data(data=data)))
        for piece in pieces:
            stream.write(piece)
        stream.finish()
        agent.send(h11.EndOfMessage())


def _redactor(endpoints: Iterable[Endpoint], keys: Iterable[str]) -> Redactor:
    secrets = Redactor()
    for endpoint in endpoints:
        headers = {name.replace("-", "_"): value for name, value in endpoint.headers.items()}
        learn_variables(secrets, headers | {"URL": endpoint.url})
    # A local server's key may be a word such as "anything", which answers use too.
    for key in keys:
        if not PLAIN_WORD.fullmatch(key):
            secrets.add(key)
    return secrets


def _question_in(body: bytearray) -> Question:
    try:
        question = msgspec.json.decode(body, type=Question)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"The request must be plain JSON: {error}.") from error
    if question.background:
        raise RefusalError(400, "The tokens of a request in the background cannot be counted.")
    return question


def _head(status: int, headers: Headers) -> h11.Response:
    return h11.Response(status_code=status, headers=[*headers, (b"connection", b"close")])


def _refuse(agent: Peer, status: int, message: str) -> None:
    """Answers with an error in the shape that both makers' clients read."""
    error = {"type": "api_error" if status >= 500 else "invalid_request_error"}
    body = msgspec.json.encode(
        {"type": "error", "error": error | {"message": f"executor: {message}"}}
    )
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    agent.send_message(_head(status, headers), [body])
