"""An attempt keeps a record on disk of what it owns, how far it got and, at the end, its report.

Each save appends a line and the last whole line counts, so a crash or a full disk can cost the
newest state but never the record. A long state leaves out the checks that earlier lines hold. A
finished record is the outbox: it is removed only when the queue has acknowledged its report.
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
from executor.model.evidence import CheckResult, Cleanup, CleanupVerdict, Evidence
from executor.model.exchange import Claim, Lease
from executor.model.outcome import Classification, Outcome
from executor.model.records import replace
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
        if len(line) < LONG_LINE:
            self._append(home, line)
        else:
            self._save_long(home, line, may_amend=not (durably or self.finished))
        if durably:
            files.sync(path)
            files.sync(home.records)

    def _append(self, home: Home, line: bytes) -> None:
        path = record_path(home, self.lease)
        try:
            _append(path, line)
        except FileNotFoundError:
            home.records.mkdir(exist_ok=True)
            _append(path, line)
        except OSError:
            if not (self.finished and home.draw_on_reserve()):
                raise
            _append(path, line)

    def _save_long(self, home: Home, line: bytes, *, may_amend: bool) -> None:
        """Saves a long state, with only the changed checks if the file is as this process left it.

        Every check is followed by a save, so whole states would cost the square of their number.
        """
        path, verification = record_path(home, self.lease), self.outcome.evidence.verification
        checks, before = verification.checks, _checks_on_disk.get(_version_of(path), [])
        _checks_on_disk.clear()
        if not self._start_afresh(home, line):
            if may_amend and checks and len(checks) == len(before):
                changed = {at: check for at, check in enumerate(checks) if check != before[at]}
                evidence = replace(
                    self.outcome.evidence, verification=replace(verification, checks=[])
                )
                rest = replace(self, outcome=replace(self.outcome, evidence=evidence))
                line = b"\n" + encode((rest, changed))
            self._append(home, line)
        if version := _version_of(path):
            _checks_on_disk[version] = [replace(check) for check in checks]

    def _start_afresh(self, home: Home, line: bytes) -> bool:
        """Replaces a file that is mostly old states with this one, and says whether it did."""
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


def _version_of(path: str) -> tuple[int, int] | None:
    """Returns the inode and size of a file, which change if it is replaced or added to."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size
    return None


# An amendment is a state without its checks, and those that differ from the line before, by index.
Amendment = tuple[Record, dict[int, CheckResult]]
_decoder = msgspec.json.Decoder(Record)
_checks_on_disk: dict[tuple[int, int] | None, list[CheckResult]] = {}


def record_path(home: Home, lease: Lease) -> str:
    return f"{home.records}/{lease}.jsonl"


def read_record(path: Path | str) -> Record | None:
    """Returns the last state that was saved whole, or None if there is none.

    If this version cannot read that state, it never falls back on an earlier one, which would
    make a finished attempt look unfinished. It returns a report that parks the job instead.
    """
    with suppress(FileNotFoundError), open(path, "rb") as file:
        lines = file.read().split(b"\n")
        for at in reversed(range(len(lines))):
            if lines[at].startswith(b"["):
                continue
            with suppress(msgspec.DecodeError):  # The line is torn.
                with suppress(msgspec.ValidationError):
                    if (record := _decoder.decode(lines[at])).version <= VERSION:
                        return _amended(record, lines[at + 1 :])
                return _set_aside(Path(path), msgspec.json.decode(lines[at]))
    return None


def _amended(record: Record, amendments: list[bytes]) -> Record:
    """Returns a state with its amendments, up to the first that cannot be read."""
    checks = record.outcome.evidence.verification.checks
    with suppress(msgspec.DecodeError):
        for line in amendments:
            record, changed = msgspec.json.decode(line, type=Amendment)
            checks = [changed.get(at, check) for at, check in enumerate(checks)]
            record.outcome.evidence.verification.checks = checks
    return record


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
