"""One request and its reply, bounded in time and in size."""

import json
from typing import Any

from requests import Response

from executor.model.errors import AttemptError, ErrorKind, bounded

LONGEST_MESSAGE_READ = 2**16


class Reply:
    def __init__(self, response: Response, body: bytes) -> None:
        self.status, self.headers, self.body = response.status_code, response.headers, body
        self.ok = 200 <= self.status < 300
        self.next_page = response.links.get("next", {}).get("url")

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
            text = self.body[:LONGEST_MESSAGE_READ].decode(errors="replace")
        return bounded(" ".join(text.split()), 500)
