"""This module reads a forge's reply."""

import json
from typing import Any

from requests import Response

from executor.model.errors import AttemptError, ErrorKind, bounded

LONGEST_MESSAGE_READ = 2**16


class Reply:
    """Holds a reply's status, headers and body, and its link to the next page."""

    def __init__(self, response: Response, body: bytes) -> None:
        self.status, self.headers, self.body = response.status_code, response.headers, body
        self.ok = 200 <= self.status < 300
        self.is_kept = False  # The forge said "not modified", and this is its earlier reply.
        self.next_page = response.links.get("next", {}).get("url")

    def restore(self, body: bytes, next_page: str | None) -> None:
        """Turns a "not modified" into the earlier reply that it stands for."""
        self.status, self.ok, self.is_kept = 200, True, True
        self.body, self.next_page = body, self.next_page or next_page

    def json(self) -> Any:
        """Returns the parsed body, or fails as if the forge were unavailable."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            message = "The forge's reply is not JSON. Is forge_url right?"
            raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, message) from None

    @property
    def message(self) -> str:
        """Returns the forge's own words for a refusal, as one short line."""
        try:
            said = self.json()
            details = [
                e.get("message", e) if isinstance(e, dict) else e for e in said.get("errors") or []
            ]
            text = ": ".join(map(str, [said["message"], *details]))
        except (AttemptError, AttributeError, KeyError, TypeError):
            text = self.body[:LONGEST_MESSAGE_READ].decode(errors="replace")
        return bounded(" ".join(text.split()), 500)
