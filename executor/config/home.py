"""This module says where everything lies in the executor's home."""

import errno
import os
import stat
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from executor.model.errors import InputError

WORK_FOLDER = "executor-work"
RESERVE, SMALLEST_RESERVE = 2 * 2**20, 2**17


class Home:
    """Names the files of a home. `lock` is its supervisor's lock, where that is already held."""

    def __init__(self, path: Path, lock: int | None = None) -> None:
        self.path = path
        self.database = path / "queue.db"
        self.control_socket = path / "control.sock"
        self.supervisor_lock = path / "supervisor.lock"
        self.host_id = path / "host-id"
        self.on_demand_log = path / "on-demand.log"
        self.logs = path / "logs"
        self.artifacts = path / "artifacts"
        self.records = path / "running"
        self.scratch = path / "scratch"
        self.agents = path / "agents"
        self.homes = path / "homes"
        self.refused = path / "refused"
        self.repos = path / "repos"
        self.builds = path / "builds"
        self.app_tokens = path / "app-tokens"  # Those that were minted for GitHub Apps.
        self._lock_inode = None if lock is None else os.fstat(lock).st_ino

    @property
    def work(self) -> Path | None:
        """Returns where jobs run if the home lies in a dot folder, or None if they run in it.

        Many tools pass over every file that has such a folder in its path.
        """
        return _work_folder(self.path)

    def create_work(self, below: str) -> None:
        """Makes a folder in the work folder, which only its owner may enter."""
        assert self.work
        for folder in (self.work.parent, self.work):
            with suppress(FileExistsError):
                folder.mkdir(mode=0o700)
            if folder.lstat().st_uid != os.geteuid():
                raise PermissionError(errno.EACCES, "It belongs to another user", str(folder))
        if self.work.stat().st_mode & 0o077:
            self.work.chmod(0o700)
        (self.work / below).mkdir(parents=True, exist_ok=True)

    def create(self) -> None:
        """Makes the home, which only its owner may enter."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)
        for folder in (self.logs, self.artifacts, self.records, self.scratch):
            folder.mkdir(exist_ok=True)
        _work_folder(self.path)  # Cached here, so that no forked attempt works it out again.

    def log(self, job_id: int, attempt: int) -> Path:
        return self.logs / f"{job_id}.{attempt}.log"

    def patch(self, job_id: int, attempt: int) -> Path:
        """Returns where an attempt keeps a patch that its report cannot hold as it is."""
        return self.logs / f"{job_id}.{attempt}.patch"

    def free_bytes(self) -> int:
        disk = os.statvfs(self.path)
        return disk.f_bavail * disk.f_frsize

    def keep_reserve(self) -> None:
        """Sets some disk aside for reports and for housekeeping, if there is plenty."""
        path = f"{self.path}/reserve"
        with suppress(OSError):
            is_whole = os.path.exists(path) and os.path.getsize(path) >= RESERVE
            if not is_whole and self.free_bytes() > 4 * RESERVE:
                with open(path, "ab") as reserve:
                    os.posix_fallocate(reserve.fileno(), 0, RESERVE)

    def draw_on_reserve(self) -> bool:
        """Frees half of the reserve, and says whether there was any.

        A job that is still writing may take what is freed, so the rest is kept for another try.
        """
        path = f"{self.path}/reserve"
        with suppress(OSError):
            if size := os.path.getsize(path):
                os.truncate(path, size // 2 if size > SMALLEST_RESERVE else 0)
                return True
        return False

    def refuse_if_deleted(self) -> None:
        """Raises if the supervisor's lock has gone since the last call, as it does with the home.

        Nothing would then keep a second supervisor off the same home.
        """
        try:
            inode = os.stat(self.supervisor_lock).st_ino
        except FileNotFoundError:
            inode = None
        if self._lock_inode not in (None, inode) or not (inode or self.path.exists()):
            raise InputError(
                f"home: {self.path}, or its supervisor.lock, was deleted or replaced while the "
                "supervisor ran. Start the supervisor again."
            )
        self._lock_inode = inode


def above_dot_folder(path: Path) -> Path | None:
    """Returns the folder that holds the first dot folder of a path, if it has one."""
    dotted = (each for each in (*reversed(path.parents), path) if each.name.startswith("."))
    return next((each.parent for each in dotted), None)


@cache
def _work_folder(home: Path) -> Path | None:
    """Chooses a folder beside the home's dot folder, such as `~/executor-work/1a2b3c4d`.

    A place that others can write to will not do, even with a private folder in it: tools look for
    `node_modules` and for settings in every folder above the one that they run in.
    """
    real = Path(os.path.realpath(home))
    if not (above := above_dot_folder(real) or above_dot_folder(home)):
        return None
    with suppress(OSError):
        status, folder = above.stat(), Path(os.path.realpath(above / WORK_FOLDER))
        is_own = status.st_uid == real.stat().st_uid and status.st_mode & stat.S_IWUSR
        is_usable = os.access(folder if folder.exists() else above, os.W_OK)
        if is_own and is_usable and not (status.st_mode & stat.S_IWOTH or above_dot_folder(folder)):
            return folder / f"{zlib.crc32(os.fsencode(real)):08x}"
    return None
