"""This module writes outcomes, records and messages as JSON, and keeps them readable.

Two things must never cost a report. One is a name that git allows but that is not UTF-8, which
Python holds as lone surrogates. The other is a name that only a newer executor knows, since a
fleet is upgraded one machine at a time.
"""

import re
from enum import StrEnum
from typing import Any, Self

import msgspec


def encode(value: object) -> bytes:
    """Returns the value as JSON, with `?` in place of each lone surrogate."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_without_surrogates(msgspec.to_builtins(value)))


def storable(text: str) -> str:
    """Returns the text with `?` for each lone surrogate and NUL, which no text column can hold."""
    return text.encode(errors="replace").decode().replace("\0", "?")


class OpenEnum(StrEnum):
    """A set of names to which a later version may add.

    A name that is not a member is carried as it is: it has this type, and equals no member.
    """

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not (isinstance(value, str) and re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII)):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = value
        return unknown

    def __reduce_ex__(self, protocol: object) -> tuple[type[Self], tuple[str]]:
        """Pickles by value. Early releases of Python 3.11 would look the name up as a member."""
        return type(self), (self.value,)


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value
