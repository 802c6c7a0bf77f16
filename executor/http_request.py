"""This module makes one HTTP request that ends by a deadline, for the queue, forges and webhooks.

The timeout of `requests` bounds each wait and not their sum, so it bounds neither a name lookup
nor a server that sends a byte at a time. The request therefore runs in a thread, which the caller
stops waiting for. No redirect is followed: the caller decides where its credentials may go.
"""

import threading
from concurrent.futures import Future
from typing import Any

import requests
import urllib3

from executor import __version__
from executor.process.clock import NEVER, now

CHUNK = 2**16


class Session(requests.Session):
    """Keeps connections open between requests, and bounds each request in time and in size."""

    def __init__(self, largest_body: float = NEVER, connect_timeout: float = NEVER) -> None:
        super().__init__()
        self._largest_body, self._connect_timeout = largest_body, connect_timeout
        self.headers["User-Agent"] = f"executor/{__version__}"

    def fetch(
        self, method: str, url: str, deadline: float, tail: int | None = None, **options: Any
    ) -> tuple[requests.Response, bytes]:
        """Returns the response and its body, or raises `OSError`, as it does at the deadline.

        With `tail`, only that many of the body's last bytes are kept; with 0, none is read.
        `options` are those of `requests`.
        """
        outcome: Future[tuple[requests.Response, bytes]] = Future()
        left = deadline - now()
        options |= {"timeout": (min(left, self._connect_timeout), left), "stream": True}

        def work() -> None:
            try:
                with self.request(method, url, **options) as response:
                    body = self._read(response, tail, deadline)
                outcome.set_result((response, body))
            except (urllib3.exceptions.HTTPError, ValueError) as error:
                outcome.set_exception(OSError(error))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return outcome.result(left)

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Hides redirects from `requests`, which reads one's whole body even if it stays put."""

    def _read(self, response: requests.Response, tail: int | None, deadline: float) -> bytes:
        body = bytearray()
        while tail != 0 and (chunk := response.raw.read1(CHUNK, decode_content=True)):
            body += chunk
            if tail:
                del body[:-tail]
            if len(body) > self._largest_body:
                raise OSError("the reply is too large")
            if now() > deadline:
                raise TimeoutError
        return bytes(body)


def is_refusal(status: int) -> bool:
    """Says whether the same request would get this failure again, however long one waited."""
    return 300 <= status < 500 and status not in (408, 409, 421, 423, 425, 429)


def root_cause(error: BaseException) -> BaseException:
    """Returns the system's own error. Unlike those that wrap it, it does not repeat the URL."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error
