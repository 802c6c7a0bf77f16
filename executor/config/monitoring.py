"""The ``[[notify]]`` entries, and the address of a lone supervisor's metrics."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from executor.model.rules import Rule, shown
from executor.model.values import Argument, Line, line


class EventKind(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PARKED = "parked"
    AGENT_PAUSED = "agent_paused"


def webhook_url(value: object) -> str:
    """It is a secret, so the message does not repeat it."""
    if isinstance(value, str) and re.fullmatch(r"(?i)https?://[^\s/]\S*", url := value.strip()):
        return url
    raise ValueError("must be a URL that starts with http:// or https://")


def host_and_port(value: object) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^]]+)]|([^\s:/]+)):([0-9]{1,5})", line(value).strip())
    if not found or not 0 < int(found[3]) < 2**16:
        raise ValueError(f'must be an address such as "127.0.0.1:9642", not {shown(value)}')
    return found[1] or found[2], int(found[3])


def _address(value: object) -> str:
    host_and_port(value)
    return str(value).strip()


Address = Annotated[str, Rule(_address)]


@dataclass(frozen=True, kw_only=True)
class NotifySettings:
    command: list[Argument] = field(default_factory=list)
    url: Annotated[str, Rule(webhook_url)] | None = field(default=None, repr=False)
    url_file: Line | None = None
    secret_file: Line | None = None
    events: list[EventKind] = field(default_factory=lambda: list(EventKind))

    def __post_init__(self) -> None:
        if sum(map(bool, (self.command, self.url, self.url_file))) != 1:
            raise ValueError("needs exactly one of command, url and url_file")
        if self.command and self.secret_file:
            raise ValueError("a secret_file signs a webhook, and this is a command")
        if not self.events:
            raise ValueError("events is empty: leave it out to be told of all")
