"""Markers that tie a field to the rule for what users may write there.

They are plain data in `Annotated`, so a process that merely holds these dataclasses never loads
the validator.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    """Turns what was written into the field's value, or raises `ValueError` with the cause."""

    read: Callable[[Any], object]


@dataclass(frozen=True)
class Shorthand:
    """Expands a short form into the full one, which is then validated as usual."""

    expand: Callable[[Any], object]


def shown(value: object, limit: int = 60) -> str:
    """A user's value, short and with its control characters escaped, for a message."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a table"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = repr(value[: limit + 1]) if isinstance(value, str) else str(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def printable(text: str) -> str:
    """One line, with control characters spelled out so that they cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
