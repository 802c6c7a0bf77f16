"""This module keeps a forge's replies in the home, since each look at a forge is a new process.

GitHub does not count a request against the rate limit if it answers "not modified". A kept reply
is used only after that answer, so it is never stale, and never shown to a token without access.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from executor.config.home import Home

UNUSED_FOR = 7 * 24 * 3600.0  # Then an entry is removed.
PRUNED_EVERY = 24 * 3600.0


class Kept(msgspec.Struct):
    """Holds a reply's body, with what is needed to ask whether it has changed."""

    body: bytes
    etag: str = ""
    next_page: str | None = None
    at: float = msgspec.field(default_factory=time.time)


class ReplyCache:
    """Stores one file for each key. A file that is lost or damaged costs one full request."""

    def __init__(self, home: Home) -> None:
        self._folder = home.path / "forge-replies"

    def read(self, key: str) -> Kept | None:
        try:
            os.utime(self._file(key))
            return msgspec.msgpack.decode(self._file(key).read_bytes(), type=Kept)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, key: str, kept: Kept) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._folder / f"draft-{os.urandom(8).hex()}"
            draft.write_bytes(msgspec.msgpack.encode(kept))
            draft.replace(self._file(key))
            self._prune()

    def _prune(self) -> None:
        mark = self._folder / "pruned"
        if mark.exists() and time.time() - mark.stat().st_mtime < PRUNED_EVERY:
            return
        mark.touch()
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > UNUSED_FOR:
                    file.unlink()

    def _file(self, key: str) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(key)).hexdigest()
