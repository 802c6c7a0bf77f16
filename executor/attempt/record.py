"""An attempt's record on disk: what it owns, how far it got, and at the end its report.

Each save appends a line and the last whole line counts, so a crash or a full disk can cost the
newest state but never the record. A finished record is the outbox: it is removed only when the
queue has acknowledged its report.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from executor.config.home import Home
from executor.model.exchange import Claim, Lease
from executor.model.outcome import Outcome
from executor.process.tree import ProcessId


@dataclass(kw_only=True)
class Record:
    lease: Lease
    submitted_at: float
    repo: str | None
    boot_id: str
    ownership_token: str | None = None  # None where nothing is known to have been started.
    attempt: ProcessId | None = None
    cgroup: str | None = None
    processes: list[ProcessId] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)
    finished: bool = False

    @classmethod
    def blank(cls, claim: Claim) -> Self:
        return cls(
            lease=claim.lease,
            submitted_at=claim.submitted_at,
            repo=claim.job.repo,
            boot_id=claim.boot_id,
        )

    def save(self, home: Home) -> None:
        line = b"\n" + _encoder.encode(self)
        fd = os.open(record_path(home, self.lease), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            while line:
                line = line[os.write(fd, line) :]
        finally:
            os.close(fd)


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Record)


def record_path(home: Home, lease: Lease) -> str:
    return f"{home.records}/{lease}.jsonl"


def read_record(path: Path | str) -> Record | None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in reversed(file.read().split(b"\n")):
            with suppress(msgspec.DecodeError):
                return _decoder.decode(line)
    return None


def retire(home: Home, lease: Lease) -> None:
    with suppress(FileNotFoundError):
        os.unlink(record_path(home, lease))
