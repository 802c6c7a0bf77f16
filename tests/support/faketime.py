"""A wall clock that a test can step, for the programs that it starts. It uses libfaketime."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from tests.support.programs import unavailable

# libfaketime 0.9.10 fails `time.sleep` with EINVAL where the monotonic clock is left true.
SLEEP = "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"


class WallClock(AbstractContextManager):
    """A program that is given `env` reads this clock. Its other clocks stay true."""

    def __init__(self):
        found = [*Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")]
        library = found[0] if found else unavailable("libfaketime")
        self._folder = tempfile.TemporaryDirectory(prefix="clock-")
        self._file = Path(self._folder.name, "offset")
        self._file.parent.chmod(0o755)  # PostgreSQL runs as another user.
        self._file.with_name("sitecustomize.py").write_text(SLEEP)
        self.set(0)
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": self._folder.name,
        }

    def __exit__(self, *_):
        self._folder.cleanup()

    def set(self, offset):
        """Steps it to so many seconds ahead of the true time."""
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{offset:+d}\n")
        draft.chmod(0o644)
        draft.replace(self._file)
