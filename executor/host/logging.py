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


class _Formatter(logging.Formatter):
    def __init__(self, layout: LogFormat, to_journal: bool) -> None:
        super().__init__()
        self._as_json, self._to_journal = layout is LogFormat.JSON, to_journal

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if self._as_json:
            line = {"time": rfc3339(record.created), "level": record.levelname.lower()}
            fields = {name: getattr(record, name) for name in FIELDS if hasattr(record, name)}
            text = json.dumps(line | {"message": text} | fields)
        if self._to_journal:  # It reads the priority from the line's start, and adds the time.
            return f"<{SYSLOG_PRIORITIES.get(record.levelno, 3)}>{printable(text)}"
        if self._as_json:
            return text
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {printable(text)}"


def start_logging(layout: LogFormat, *, only_problems: bool) -> None:
    """Sets up the log. `only_problems` leaves out ordinary events, except in the journal."""
    handler, to_journal = logging.StreamHandler(), _writes_to_journal()
    handler.setFormatter(_Formatter(layout, to_journal))
    # A log that cannot be written, as on a full disk, must not bury the rest in tracebacks.
    logging.raiseExceptions = False
    quiet = only_problems and not to_journal
    logging.basicConfig(level=logging.WARNING if quiet else logging.INFO, handlers=[handler])


def _writes_to_journal() -> bool:
    stream = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
