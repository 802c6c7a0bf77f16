"""What a worker can leave in its tree to stall a reader, or to lead it somewhere else."""

import os
from contextlib import suppress
from pathlib import Path

from executor.process import files


def is_storable(entry: os.DirEntry[str]) -> bool:
    """Whether git could hold it as one file."""
    return entry.is_symlink() or entry.is_file()


def remove_traps(tree: Path) -> None:
    """Pipes and sockets anywhere, and links at or below `.git`. No commit could hold them.

    Git waits for ever on a pipe named `.gitignore`, and refuses one in place of a tracked file.
    """
    git_dir, folders = f"{tree}/.git/", [str(tree)]
    for folder in folders:
        # A path too long for us to name is too long for git as well.
        with suppress(OSError):
            files.open_up(folder, os.lstat(folder))
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif not is_storable(entry) or (
                    entry.is_symlink() and f"{entry.path}/".startswith(git_dir)
                ):
                    os.unlink(entry)
