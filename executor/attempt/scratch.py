"""An attempt's files lie in a scratch folder, outside the worktree, where git never sees them."""

import itertools
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from executor.attempt import spare_folders
from executor.config.home import Home
from executor.model.exchange import Lease
from executor.process import files
from executor.secrets.redactor import Redactor

MAX_ARTIFACTS, MAX_ARTIFACT_BYTES = 200, 256 * 2**20
PLAIN_JOBS = "jobs"  # In the home's work folder.
OUTPUTS: spare_folders.Layout = {"/out": ["artifacts"], "/out/artifacts": []}


class Scratch:
    """Names the files in one attempt's scratch folder."""

    def __init__(self, home: Home, lease: Lease) -> None:
        self.root = home.scratch / str(lease)
        self.prompt = self.root / "prompt"
        self.agent = self.root / "agent"  # The settings that an agent is given.
        self.home = self.root / "home"  # The HOME of sandboxed setup, fixes and checks.
        self.outputs = self.root / "out"  # The only part that a job's programs may write.
        self.artifacts = self.outputs / "artifacts"
        self.result = self.outputs / "result.json"
        # Where a job with no repository runs.
        self.work = home.work / PLAIN_JOBS / str(lease) if home.work else self.root / "work"
        self._home = home
        self._kept = home.artifacts / str(lease)
        self._room, self._count = MAX_ARTIFACT_BYTES, 0  # The limits are for the whole attempt.

    @property
    def services(self) -> Path:
        """Returns the folder in which services keep what must last from setup to later programs."""
        return self.root / "services"

    def create(self, *, from_spares: bool = False) -> None:
        """Makes the folder afresh, in place of any that was left there."""
        if self._home.work:
            self._home.create_work(PLAIN_JOBS)
        for top, layout in self._layouts():
            if not (from_spares and spare_folders.take(top, layout)):
                files.remove(top)
                for below in layout:
                    os.makedirs(top + below)

    def renew_outputs(self) -> None:
        """Empties the outputs folder, so that the next program finds nothing of the last one's."""
        files.remove(self.outputs)
        self.artifacts.mkdir(parents=True)

    def keep_artifacts(self, secrets: Redactor) -> tuple[list[str], int]:
        """Moves the artifacts to where they are kept, and redacts their names and contents.

        Only regular files are kept, as many as the limits allow. Returns their names, and the
        number of those left out.
        """
        kept: list[str] = []
        dropped = 0
        if not files.is_folder(self.artifacts):
            return kept, dropped
        for name, status in sorted(files.walk(self.artifacts)):
            if stat.S_ISDIR(status.st_mode):
                continue
            if (
                stat.S_ISREG(status.st_mode)
                and status.st_size <= self._room
                and self._count < MAX_ARTIFACTS
            ):
                shown = self._free_name(secrets.redact(name))
                _move(self.artifacts / name, self._kept / shown, secrets)
                with suppress(PermissionError):  # The report will name it, so it must last.
                    files.sync(self._kept / shown)
                    files.sync_folders(self._kept / shown, self._home.artifacts)
                kept.append(os.fsencode(shown).decode(errors="replace"))
                self._room, self._count = self._room - status.st_size, self._count + 1
            else:
                dropped += 1
        return kept, dropped

    def remove(self, *, to_spares: bool = False) -> None:
        """Removes the folder if it can. Housekeeping tries again later."""
        with suppress(OSError):
            os.unlink(self.prompt)
        with suppress(OSError):
            for top, layout in self._layouts():
                if not (to_spares and spare_folders.give(top, layout)):
                    files.remove(top)

    def _layouts(self) -> list[tuple[str, spare_folders.Layout]]:
        if self._home.work:
            return [(str(self.root), {"": ["out"], **OUTPUTS}), (str(self.work), {"": []})]
        return [(str(self.root), {"": ["out", "work"], "/work": [], **OUTPUTS})]

    def _free_name(self, name: str) -> str:
        """Numbers a name that is taken, as when two names differed only in their secrets."""
        names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
        return next(free for free in names if not (self._kept / free).exists())


def _move(source: Path, target: Path, secrets: Redactor) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not secrets:
        shutil.move(source, target)
        return
    try:
        with source.open("rb") as original, target.open("wb") as copy:
            stream = secrets.stream(copy.write)
            while block := original.read(2**16):
                stream.write(block)
            stream.finish()
    except OSError:
        target.unlink(missing_ok=True)
        raise
    shutil.copystat(source, target)
    source.unlink()
