"""An attempt keeps a record on disk of what it owns, how far it got and, at the end, its report.

Each save appends a line and the last whole line counts, so a crash or a full disk can cost the
newest state but never the record. A finished record is the outbox: it is removed only when the
queue has acknowledged its report.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict

from executor.config.home import Home
from executor.model.encoding import encode
from executor.model.errors import ErrorKind
from executor.model.evidence import Cleanup, CleanupVerdict, Evidence
from executor.model.exchange import Claim, Lease
from executor.model.outcome import Classification, Outcome
from executor.process import files
from executor.process.tree import ProcessId

# Raise it when an older reader would lose something that matters by skipping unknown fields.
VERSION = 2
LONG_LINE, MOST_STATES = 4096, 3


class Header(Struct, kw_only=True):
    """Holds the fields that every version of a record has, and must keep."""

    lease: Lease
    submitted_at: float
    repo: str | None
    boot_id: str


class Record(Header, kw_only=True):
    """Holds all that a later supervisor needs to end the attempt and to deliver its report."""

    ownership_token: str | None = None  # None where nothing is known to have been started.
    attempt: ProcessId | None = None
    cgroup: str | None = None
    processes: list[ProcessId] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)
    finished: bool = False
    version: int = VERSION  # The records of 0.1.0 name none, and read as this version's.

    @classmethod
    def blank(cls, claim: Claim) -> Self:
        """Returns the record of an attempt that has not started anything yet."""
        return cls(
            lease=claim.lease,
            submitted_at=claim.submitted_at,
            repo=claim.job.repo,
            boot_id=claim.boot_id,
        )

    def save(self, home: Home, *, durably: bool = False) -> None:
        """Appends the present state. The newline comes first, to close a line that was torn."""
        line, path = b"\n" + encode(self), record_path(home, self.lease)
        if len(line) < LONG_LINE or not self._start_afresh(home, line):
            try:
                _append(path, line)
            except FileNotFoundError:
                home.records.mkdir(exist_ok=True)
                _append(path, line)
            except OSError:
                if not (self.finished and home.draw_on_reserve()):
                    raise
                _append(path, line)
        if durably:
            files.sync(path)
            files.sync(home.records)

    def _start_afresh(self, home: Home, line: bytes) -> bool:
        """Replaces a file that is mostly old states with this one, and says whether it did.

        Each state repeats the last, so the file would grow with the square of a job's checks.
        """
        path, draft = record_path(home, self.lease), home.scratch / str(self.lease) / "record"
        with suppress(OSError):
            if os.path.getsize(path) > MOST_STATES * len(line):
                draft.write_bytes(line)
                if self.repo:  # The file that it replaces may have been saved durably.
                    files.sync(draft)
                draft.replace(path)
                return True
        return False


def _append(path: str, data: bytes) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        while data:
            data = data[os.write(fd, data) :]
    finally:
        os.close(fd)


_decoder = msgspec.json.Decoder(Record)


def record_path(home: Home, lease: Lease) -> str:
    return f"{home.records}/{lease}.jsonl"


def read_record(path: Path | str) -> Record | None:
    """Returns the last state that was saved whole, or None if there is none.

    If this version cannot read that state, it never falls back on an earlier one, which would
    make a finished attempt look unfinished. It returns a report that parks the job instead.
    """
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in reversed(file.read().split(b"\n")):
            with suppress(msgspec.DecodeError):  # The line is torn.
                with suppress(msgspec.ValidationError):
                    if (record := _decoder.decode(line)).version <= VERSION:
                        return record
                return _set_aside(Path(path), msgspec.json.decode(line))
    return None


def retire(home: Home, lease: Lease) -> None:
    """Removes a record whose report the queue has acknowledged."""
    with suppress(FileNotFoundError):
        os.unlink(record_path(home, lease))


def _set_aside(path: Path, state: object) -> Record | None:
    """Links an unreadable record into `unreadable/`, and returns a report that says so."""
    kept = path.parent.with_name("unreadable") / path.name
    kept.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        os.link(path, kept)
    files.sync(kept.parent)
    outcome = Outcome(
        classification=Classification.LOST,
        error_kind=ErrorKind.UNSUPPORTED_SUCCESS,
        error_message=f"This version cannot read the attempt's record, which is kept at {kept}.",
        evidence=Evidence(cleanup=Cleanup(CleanupVerdict.UNCONFIRMED)),
    )
    with suppress(msgspec.ValidationError):
        return Record(**asdict(msgspec.convert(state, Header)), outcome=outcome, finished=True)
    return None
