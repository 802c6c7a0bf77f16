"""This module logs in as a GitHub App: it mints tokens for its installation, and renews them.

A token lasts an hour. The host's jobs share one through a private file in the home, whose time of
modification is the token's expiry. The code for minting is imported apart, since it is seldom run.
"""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from executor.config.home import Home
from executor.forge.address import Address

RENEWED_BEFORE = 600.0  # A token that is handed to git must outlast the start of its transfer.


@dataclass(frozen=True)
class AppLogin:
    """Implements `Login` for the app's installation on a repository's owner."""

    app_id: str
    key_file: str
    address: Address
    home: Home

    def account(self) -> str:
        return f"{self.address.site} {self.address.owner.lower()} app {self.app_id}"

    def token(self) -> str:
        with suppress(OSError, ValueError):
            is_fresh = self._file.stat().st_mtime - time.time() > RENEWED_BEFORE
            if is_fresh and (token := self._file.read_text()):
                return token
        from executor.forge.github.minting import mint

        token, lasts = mint(self.app_id, self.key_file, self.address, self.home)
        # On a full disk, each request mints its own.
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._file.parent) as folder:
                (draft := Path(folder, "draft")).touch(0o600)
                draft.write_text(token)
                os.utime(draft, (time.time(), time.time() + lasts))
                draft.replace(self._file)
        return token

    def discard(self, token: str) -> bool:
        with suppress(OSError, ValueError):
            if self._file.read_text() == token:
                self._file.unlink()
        return True

    @property
    def _file(self) -> Path:
        return self.home.app_tokens / hashlib.sha256(os.fsencode(self.account())).hexdigest()[:32]
