"""This module defines what the supervisor and its courier tell each other.

The supervisor sends one `Exchange` at a time, and the courier answers it with `Delivered`,
`Undelivered` or `Refused`. It hands each report to a courier only once.
`Reconfigure` and `Doorbell` may come at any time, and get no answer.
"""

import json
from pathlib import Path
from typing import Self

import msgspec

from executor.config.settings import Settings
from executor.model.exchange import Blocker, Lease, Reply, Request
from executor.process.messages import Message, channel_for


class Exchange(Message):
    """Asks the courier to take a request to the queue."""

    request: Request


class Reconfigure(Message):
    """Carries new settings, as JSON from the standard library.

    That keeps a path that is not UTF-8 as it is, where a message would get `?` for its odd bytes.
    """

    text: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(json.dumps(msgspec.to_builtins(settings, enc_hook=str)))

    def settings(self) -> Settings:
        return msgspec.convert(json.loads(self.text), Settings, dec_hook=lambda _, path: Path(path))


class Delivered(Message):
    """Carries the queue's reply, and what the courier found out about the host."""

    reply: Reply
    reports: list[Lease]  # Those that are done with, of this request or an earlier one.
    blockers: tuple[Blocker, ...]
    probing: bool  # The host may soon offer more.


class Undelivered(Message):
    """Says that the queue could not be reached, or that its reply was lost."""

    cause: str
    lasting: bool = False  # It will not pass until a person mends it.


class Refused(Message):
    """Says that the queue refused the request, and that trying again cannot help."""

    cause: str
    for_token: bool


class Doorbell(Message):
    """Says that the queue may have news, or that the host may offer more."""


courier_channel = channel_for(Exchange | Reconfigure | Delivered | Undelivered | Refused | Doorbell)
