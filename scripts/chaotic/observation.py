"""What a run left behind, read from the commands, the remote, the journals and `/proc`."""

import hashlib
import io
import subprocess
import tarfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaotic.workload import Job

Entry = tuple[int, str, str]  # The attempt, what happened, and to what.
Tree = list[str]  # Sorted: `path:digest` for each file, and `path:executable` for each program.


@dataclass
class Observation:
    accepted: dict[int, str]  # Each id that `submit` printed, with its job's key.
    acknowledged: dict[int, Job]  # Jobs as first seen ended, while the faults went on.
    cuts: list[list[Job]]  # After each power cut, the jobs with a branch that were under way.
    jobs: dict[int, Job]
    journals: dict[int, list[Entry]]
    pushes: dict[str, list[str]]  # Every commit that each branch has been at, the last one last.
    base: Tree
    trees: dict[str, Tree]  # Of each commit that was pushed.
    processes: list[str]
    crashes: list[int]
    refused_restarts: list[int]


def read_journals(folder: Path) -> dict[int, list[Entry]]:
    journals: dict[int, list[Entry]] = defaultdict(list)
    for path in (path for path in folder.iterdir() if path.name.isdecimal()):
        for line in path.read_text().splitlines():
            attempt, event, *subject = line.split()
            journals[int(path.name)].append((int(attempt), event, " ".join(sorted(subject))))
    return journals


def read_pushes(remote: Path) -> dict[str, list[str]]:
    """The first commit of main predates the log, so main is here only if someone has moved it."""
    logs = (remote / "logs/refs/heads").glob("*")
    return {log.name: [line.split()[1] for line in log.read_text().splitlines()] for log in logs}


def read_tree(remote: Path, commit: str) -> Tree:
    archive = subprocess.check_output(["git", "-C", remote, "archive", commit])
    tree = []
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in (member for member in tar if not member.isdir()):
            content = tar.extractfile(member).read() if member.isfile() else b"no plain file"
            tree.append(f"{member.name}:{hashlib.md5(content).hexdigest()}")
            if member.mode & 0o100:
                tree.append(f"{member.name}:executable")
    return sorted(tree)


def running_descendants() -> dict[psutil.Process, str]:
    """The run is a subreaper, so nothing that it started can be anywhere else."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process] = " ".join(process.cmdline())
    return found
