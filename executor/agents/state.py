"""This module keeps what a host remembers of an agent between attempts and restarts."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from executor.config.home import Home

T = TypeVar("T")


@dataclass(frozen=True)
class Identity:
    """Records which program an agent was when it was last probed."""

    fingerprint: str
    program: str
    version: str | None


@dataclass(frozen=True)
class Pause:
    """Records why no job is claimed for an agent, and until when."""

    until: float  # Seconds since the epoch.
    reason: str
    # The login's fingerprint: another login ends the pause. Version 0.1.0 made it in another way,
    # and under another name, so its pauses hold for any login.
    account: str | None = None


class AgentState:
    """Stores one agent's identity, pause and daily spending, as files in the home."""

    def __init__(self, home: Home, name: str) -> None:
        self._folder = home.agents / f"agent-{quote(name, safe='')[:200]}"

    def folder(self) -> Path:
        """Returns the agent's folder, making it if need be."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def identity(self) -> Identity | None:
        return self._read("identity", Identity)

    def remember(self, identity: Identity) -> None:
        self._write("identity", identity)

    def pause(self) -> Pause | None:
        """Returns the pause that is in force, if any."""
        pause = self._read("pause", Pause)
        return pause if pause and pause.until > time.time() else None

    def begin_pause(self, pause: Pause) -> None:
        self._write("pause", pause)

    def end_pause(self) -> None:
        (self._folder / "pause").unlink(missing_ok=True)

    def spent_today(self) -> float:
        """Returns the dollars spent since local midnight."""
        with suppress(FileNotFoundError):
            return sum(map(float, self._todays_spending().read_text().split()))
        return 0.0

    def add_spending(self, dollars: float) -> None:
        """Adds to today's spending, and forgets that of earlier days."""
        today = self._todays_spending()
        with (self.folder() / today.name).open("a") as spending:
            spending.write(f"{dollars:.6f}\n")
        for day in self._folder.glob("spent-*"):
            if day < today:
                day.unlink(missing_ok=True)

    def _todays_spending(self) -> Path:
        return self._folder / time.strftime("spent-%Y-%m-%d")

    def _read(self, name: str, shape: type[T]) -> T | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / name).read_bytes(), type=shape)
        return None

    def _write(self, name: str, value: object) -> None:
        draft = self.folder() / f"{name}.{os.getpid()}"
        draft.write_bytes(msgspec.json.encode(value))
        draft.replace(self._folder / name)
