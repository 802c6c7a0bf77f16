"""This module declares a way to sign. Unlike `kinds`, it is imported only for an agent."""

from typing import Literal, NamedTuple


class Signing(NamedTuple):
    """Says how the relay proves a request, where the key is not a fixed text."""

    way: Literal["aws", "google", "command"]
    region: str = ""  # These two are for AWS.
    service: str = ""
    command: tuple[str, ...] = ()  # It prints a key.
    carriers: tuple[tuple[str, str], ...] = (("authorization", "Bearer {}"),)  # Of that key.
