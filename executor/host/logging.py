"""The supervisor's own log has one line for each event.

It goes to stderr, laid out for a terminal, for systemd's journal, or as JSON for a collector.
"""

import json
import logging
import os
import sys

from executor.config.settings import LogFormat
from executor.model.fields import printable
from executor.model.json_view import rfc3339

SYSLOG_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}
FIELDS = ("job_id", "attempt", "error_kind")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {printable(super().format(record))}"


class _Journal(logging.Formatter):
    """Puts the priority before each line, where the journal reads it. The journal adds the time."""

    def __init__(self, body: logging.Formatter) -> None:
        super().__init__()
        self._body = body

    def format(self, record: logging.LogRecord) -> str:
        return f"<{SYSLOG_PRIORITIES.get(record.levelno, 3)}>{printable(self._body.format(record))}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": rfc3339(record.created), "level": record.levelname.lower()}
        fields = {name: getattr(record, name) for name in FIELDS if hasattr(record, name)}
        return json.dumps(line | {"message": super().format(record)} | fields)


def start_logging(layout: LogFormat, *, only_problems: bool) -> None:
    """Sets up the log. `only_problems` leaves out ordinary events, except in the journal."""
    handler = logging.StreamHandler()
    as_json, to_journal = layout is LogFormat.JSON, _writes_to_journal()
    if to_journal:
        handler.setFormatter(_Journal(_Json() if as_json else logging.Formatter()))
    else:
        handler.setFormatter(_Json() if as_json else _Text())
    # A log that cannot be written, as on a full disk, must not bury the rest in tracebacks.
    logging.raiseExceptions = False
    quiet = only_problems and not to_journal
    logging.basicConfig(level=logging.WARNING if quiet else logging.INFO, handlers=[handler])


def _writes_to_journal() -> bool:
    stream = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
