"""This module handles an agent's folder in a job's HOME, where a worker may have left anything."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from executor.process import files


def reclaim(config: Path) -> None:
    """Makes `config` a real folder that we can write in. No worker may be running."""
    config.parent.mkdir(parents=True, exist_ok=True)
    files.open_up(config.parent, config.parent.stat())
    if not files.is_folder(config):
        files.remove(config)
        config.mkdir(0o700)
    files.open_up(config, config.lstat())


def own_files(config: Path, pattern: str) -> list[Path]:
    """Returns the regular files that match a pattern, without following any link."""
    found = [config] if files.is_folder(config) else []
    *folders, name = pattern.split("/")
    with suppress(OSError):
        for part in folders:
            found = [
                path for folder in found for path in folder.glob(part) if files.is_folder(path)
            ]
        paths = (path for folder in found for path in folder.glob(name))
        return sorted(path for path in paths if stat.S_ISREG(path.lstat().st_mode))
    return []


def read_end(path: Path, size: int) -> bytes:
    """Returns a file's last bytes. A worker may have made it a link, a pipe or of any length."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - size))
        return file.read(size)
