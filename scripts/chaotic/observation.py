"""What a run left behind, read from the commands, the remote, the journals and `/proc`."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaotic.remote import git
from chaotic.workload import Job

Entry = tuple[int, str, str]  # The attempt, what happened, and to what.


@dataclass
class Observation:
    accepted: dict[int, str]  # Each id that `submit` printed, with its job's key.
    acknowledged: dict[int, Job]  # Jobs as first seen ended, while the faults went on.
    jobs: dict[int, Job]
    journals: dict[int, list[Entry]]
    pushes: dict[str, list[str]]  # Every commit that each branch has been at, the last one last.
    files: dict[str, list[str]]  # On each branch.
    processes: list[str]
    crashes: list[int]


def read_journals(folder: Path) -> dict[int, list[Entry]]:
    journals: dict[int, list[Entry]] = defaultdict(list)
    for path in folder.iterdir():
        for line in path.read_text().splitlines():
            attempt, event, *subject = line.split()
            journals[int(path.name)].append((int(attempt), event, "".join(subject)))
    return journals


def read_pushes(remote: Path) -> dict[str, list[str]]:
    """The first commit of main predates the log, so main is here only if someone has moved it."""
    logs = (remote / "logs/refs/heads").glob("*")
    return {log.name: [line.split()[1] for line in log.read_text().splitlines()] for log in logs}


def read_files(remote: Path) -> dict[str, list[str]]:
    branches = git(remote, "branch", "--format=%(refname:short)").split()
    return {branch: git(remote, "ls-tree", "--name-only", branch).split() for branch in branches}


def running_descendants() -> dict[psutil.Process, str]:
    """The run is a subreaper, so nothing that it started can be anywhere else."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process] = " ".join(process.cmdline())
    return found
