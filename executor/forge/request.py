"""One request and its reply, bounded in time and in size."""

import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import requests
import urllib3

from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.process.clock import now

MAX_BODY = 32 * 2**20
CHUNK = 2**16


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str]
    body: object = None
    tail: int | None = None  # Keep only so many of the reply's last bytes.


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: str | None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            message = "The forge's reply is not JSON. Is forge_url right?"
            raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, message) from None

    @property
    def message(self) -> str:
        """The forge's own words for a refusal."""
        try:
            said = self.json()
            details = [
                e.get("message", e) if isinstance(e, dict) else e for e in said.get("errors") or []
            ]
            text = ": ".join(map(str, [said["message"], *details]))
        except (AttemptError, AttributeError, KeyError, TypeError):
            text = self.body[:CHUNK].decode(errors="replace")
        return bounded(" ".join(text.split()), 500)


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even when told not to follow a redirect, `requests` would read its whole body."""


def exchange(request: Request, deadline: float) -> Reply:
    """Raises OSError. A socket's timeout bounds neither a name lookup nor dripping headers."""
    outcome: Future[Reply] = Future()

    def work() -> None:
        try:
            outcome.set_result(_exchange(request, deadline))
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            outcome.set_exception(OSError(error))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(deadline - now())


def _exchange(request: Request, deadline: float) -> Reply:
    with (
        _Session() as session,
        session.request(
            request.method,
            request.url,
            headers=request.headers,
            json=request.body,
            auth=lambda prepared: prepared,  # With none, `.netrc` would replace the token.
            timeout=deadline - now(),
            stream=True,
        ) as response,
    ):
        body = _read(response, request.tail, deadline)
        next_page = response.links.get("next", {}).get("url")
        return Reply(response.status_code, response.headers, body, next_page)


def _read(response: requests.Response, tail: int | None, deadline: float) -> bytes:
    body = bytearray()
    while chunk := response.raw.read1(CHUNK, decode_content=True):
        body += chunk
        if tail:
            del body[:-tail]
        if len(body) > MAX_BODY:
            raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, "The forge's reply is too large.")
        if now() > deadline:
            raise TimeoutError
    return bytes(body)
