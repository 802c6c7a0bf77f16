"""The supervisor, its courier and its attempts send each other tagged, versioned JSON.

A reader ignores a field that it does not know, so a message can gain one within a version.
"""

import socket
from collections.abc import Callable
from functools import partial

import msgspec

from executor.model.encoding import encode
from executor.process.channel import Channel

VERSION = 1  # Raise it for a change that an older reader would misread.


class Message(msgspec.Struct, tag=True, kw_only=True):
    """Is the base of every message. The name of the class is its tag."""

    version: int = VERSION

    def __post_init__(self) -> None:
        if self.version > VERSION:
            raise ValueError(f"a message of version {self.version} is too new to be read")


def channel_for(messages: object) -> Callable[[socket.socket], Channel]:
    """Returns the function that makes a channel for a union of `Message` types."""
    return partial(Channel, encode=encode, decode=msgspec.json.Decoder(messages).decode)
