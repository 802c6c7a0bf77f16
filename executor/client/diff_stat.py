"""This module counts a patch's lines for each file, by having git read it."""

import os
import subprocess
from typing import NamedTuple

from executor.workspace.git import host_environment


class FileStat(NamedTuple):
    """Counts one file's changed lines. A binary file has None for both."""

    path: str
    added: int | None
    removed: int | None


def file_stats(patch: bytes, is_cut: bool) -> list[FileStat]:
    """Returns each file of a patch. Of one that is cut, it leaves out the last, unfinished file."""
    if is_cut:
        patch = patch[: patch.rfind(b"\ndiff --git ") + 1]
    if not patch:
        return []
    argv = ["git", "apply", "--numstat", "-z", "--whitespace=nowarn"]
    # Within a repository, git would count only the paths below the present folder.
    done = subprocess.run(argv, input=patch, cwd="/", env=host_environment(), capture_output=True)
    if done.returncode:
        raise OSError(f"git cannot read the patch: {done.stderr.decode(errors='replace').strip()}")
    entries = (entry.split("\t", 2) for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    return [FileStat(path, _count(added), _count(removed)) for added, removed, path in entries]


def _count(lines: str) -> int | None:
    return None if lines == "-" else int(lines)
