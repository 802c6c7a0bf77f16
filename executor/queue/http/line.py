"""This module calls one server of the queue.

It decides where the token may go, how long a call may take, and what a failure means. A body that
a proxy might refuse goes ahead in parts, which shrink until they pass.
"""

import ipaddress
import os
import re
import ssl
import time
import zlib
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from requests import Response, Timeout, utils
from urllib3.util import parse_url

from executor import __version__
from executor.config.settings import Settings
from executor.http_request import Session, is_refusal, root_cause
from executor.model.errors import InputError
from executor.model.exchange import PROTOCOL, PROTOCOL_HEADER
from executor.process.clock import now
from executor.queue.http.messages import STILL_WORKING, UPLOAD_HEADER, Part, Problem
from executor.queue.protocol import QueueError, QueueRefused, TokenRefused
from executor.secrets.files import read_token

CONNECT_TIMEOUT = 5.0
DEADLINE = 60.0
LARGEST_BODY = 512 * 2**10  # Half of what nginx takes by default.
SMALLEST_BODY = 2 * 2**10
SLOW_BODY = 16 * 2**10  # A smaller one is not the reason for a timeout.
ENVELOPE = 1024  # Bytes of a body that are not its payload.
ASK_AGAIN_AFTER = 1.0
NO_SUCH_ROUTE = "Not Found"  # What the servers of every version answer for a route that they lack.


class ServerTooOld(QueueRefused):
    """The server lacks a route that this version calls."""


class RequestFailed(QueueError):
    """The server was reached and broke down over this request. Others may pass."""


class _TooLarge(QueueRefused):
    """A proxy refused the body for its size."""


class _NotDone(QueueError):
    """The server is still at work on the request, or a proxy has tired of waiting for it."""


class Line:
    """Calls one server with the host's token, in clear text only on loopback or if allowed."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.url = settings, (settings.queue or "").rstrip("/")
        nearby = _is_loopback(_host_of(self.url))
        if self.url.startswith("http:") and not (nearby or settings.allow_cleartext):
            raise InputError(
                f"queue: the token would travel to {self.url} in clear text: "
                "use https://, or set allow_cleartext = true"
            )
        self._session = session = Session(connect_timeout=CONNECT_TIMEOUT)
        session.trust_env = False  # Or an entry in .netrc would replace the token.
        session.proxies = {} if nearby else utils.get_environ_proxies(self.url)
        session.verify = _authorities(settings) or True
        self._token = _token(settings)
        # The largest body that a proxy takes, and that the network carries in time.
        self._allowed = self._carried = LARGEST_BODY

    @property
    def room(self) -> int:
        """Returns how many bytes of binary data fit into one request, where JSON has base64."""
        return (min(self._allowed, self._carried) - ENVELOPE) * 3 // 4

    def call(
        self,
        path: str,
        body: bytes | None = None,
        deadline: float = DEADLINE,
        *,
        has_receipt: bool = False,
    ) -> bytes:
        """Returns the answer to a GET or, with a body, a POST. `deadline` is for each request.

        A call that failed may still have had its effect. With `has_receipt`, the server performs
        an upload only once, so its answer is asked for until it comes.
        """
        if body is None or len(body) <= min(self._allowed, self._carried):
            try:
                return self._request(path, body, deadline)
            except _TooLarge:
                if body is None or len(body) <= SMALLEST_BODY:
                    raise
        try:
            upload = self._upload(body, min(deadline, DEADLINE))
        except ServerTooOld:
            return self._request(path, body, deadline)
        if has_receipt:
            return self._await_receipt(path, upload, deadline)
        return self._request(path, b"", deadline, upload)

    def close(self) -> None:
        self._session.close()

    def _upload(self, body: bytes, seconds: float) -> str:
        """Sends a body in compressed parts, and returns the name by which to refer to it."""
        upload, packed, offset = os.urandom(16).hex(), zlib.compress(body, 1), 0
        while data := packed[offset : offset + self.room]:
            part = msgspec.json.encode(Part(upload, offset, data))
            try:
                self._request("/parts", part, seconds)
                offset += len(data)
            except _TooLarge:
                if len(part) <= SMALLEST_BODY:
                    raise
        return upload

    def _await_receipt(self, path: str, upload: str, seconds: float) -> bytes:
        """Asks until the server has performed an upload, or has been away for a minute."""
        give_up, heard_at = now() + seconds, now()
        while True:
            try:
                return self._request(path, b"", max(give_up - now(), ASK_AGAIN_AFTER), upload)
            except (QueueRefused, RequestFailed):
                raise
            except QueueError as error:
                if isinstance(error, _NotDone):
                    heard_at = now()
                if now() >= min(give_up, heard_at + DEADLINE):
                    doubt = "Either all of the jobs are queued or none: see `executor-ctl list`."
                    raise QueueError(f"{str(error).rstrip('.')}. {doubt}") from None
            time.sleep(ASK_AGAIN_AFTER)

    def _request(self, path: str, body: bytes | None, seconds: float, upload: str = "") -> bytes:
        """Makes one request, and once more if the token is refused and its file has changed."""
        response, content = self._send(path, body, seconds, upload)
        if response.status_code == 401 and (token := _token(self._settings)) != self._token:
            self._token = token
            response, content = self._send(path, body, seconds, upload)
        if response.status_code == 200:
            return content
        failure = self._failure(path, response, content)
        if isinstance(failure, _TooLarge):
            self._allowed = max(min(self._allowed, len(body or b"") // 2), SMALLEST_BODY)
        raise failure

    def _send(
        self, path: str, body: bytes | None, seconds: float, upload: str
    ) -> tuple[Response, bytes]:
        method, url = "GET" if body is None else "POST", f"{self.url}/v1{path}"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        headers[PROTOCOL_HEADER] = str(PROTOCOL)
        if upload:
            headers[UPLOAD_HEADER] = upload
        began, size = now(), len(body or b"")
        try:
            answer = self._session.fetch(method, url, began + seconds, data=body, headers=headers)
        except OSError as error:
            cause = root_cause(error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise QueueRefused(f"The queue at {self.url} is not trusted: {cause}") from error
            # Some proxies hang up on a large body, and on a slow network it never arrives.
            if size > SLOW_BODY and not isinstance(cause, ConnectionRefusedError):
                self._carried = max(size // 2, SLOW_BODY)
            text = "" if isinstance(error, Timeout) else str(cause)
            text = text or f"no answer within {seconds:g}s"
            raise QueueError(f"The queue at {self.url} cannot be reached: {text}") from error
        if size > self._carried / 2 and now() - began < seconds / 8:
            self._carried = min(self._carried * 5 // 4, LARGEST_BODY)
        return answer

    def _failure(self, path: str, response: Response, content: bytes) -> Exception:
        """Returns the error for an answer. Only the server's own word condemns input or a token."""
        status, said = response.status_code, None
        with suppress(msgspec.DecodeError):
            said = msgspec.json.decode(content, type=Problem).error
        if said == NO_SUCH_ROUTE:
            return ServerTooOld(
                f"The server at {self.url} is older than this executor ({__version__}), and has "
                f"no route /v1{path.partition('?')[0]}: upgrade the server first."
            )
        if said and status in (400, 404, 413):
            return InputError(said)
        message = f"The queue at {self.url} answered {status}: {said or response.reason}"
        if said and status in (401, 403):
            return TokenRefused(message)
        if status in (STILL_WORKING, 504):
            return _NotDone(message)
        if status == 413:
            return _TooLarge(f"{message}. Raise the limit of the proxy in front of it.")
        if is_refusal(status):
            source = "a redirect, which is not followed" if response.is_redirect else "not its own"
            advice = "check the setting `queue`, and any proxy in front of it"
            return QueueRefused(f"{message}. That answer is {source}: {advice}.")
        return RequestFailed(message) if status == 500 else QueueError(message)


def _host_of(url: str) -> str:
    """Returns a URL's host, refusing one on which the two parsers of `requests` could disagree."""
    with suppress(ValueError):
        parts = parse_url(url)
        host = (parts.host or "").strip("[]")
        if host and "@" not in urlsplit(url).netloc and not re.search(r"[?#\\]", url):
            return host
    raise InputError("queue: must be a URL with a host, and with no user, password or query")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _authorities(settings: Settings) -> str | None:
    if settings.ca_file and not os.path.exists(settings.ca_file):
        raise InputError(f"ca_file: {settings.ca_file} does not exist")
    return settings.ca_file or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("SSL_CERT_FILE")


def _token(settings: Settings) -> str:
    if settings.token:
        return settings.token
    if not settings.token_file:
        raise TokenRefused(f"The queue at {settings.queue} needs a token: set token or token_file")
    return read_token(settings.token_file, "token_file")
