"""This module lays out the repositories that `read_repos` names, for a job to read."""

import os
import stat
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.forge.logins import git_credentials
from executor.model.errors import AttemptError, ErrorKind
from executor.process import files
from executor.workspace import features, lfs
from executor.workspace.mirror import Mirror
from executor.workspace.remote import fetch
from executor.workspace.worktree.loan import Loan
from executor.workspace.worktree.tree import Worktree

WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def lay_out_other_repos(attempt: Attempt, folder: Path) -> None:
    """Makes `folder` hold the files of each one's default branch, read-only, and nothing else."""
    files.remove(folder)
    for name in dict.fromkeys(attempt.repo.read_repos):
        repo = attempt.settings.repos[name]
        mirror = Mirror(attempt.scope, attempt.home.repos, repo.url, attempt.marks)
        mirror.log_in(git_credentials(repo, attempt.home))
        if not (head := fetch(mirror).default_head):
            message = f"{name}, in read_repos, has no default branch with a commit on it."
            raise AttemptError(ErrorKind.BASE_MISSING, message)
        features.notice(mirror, head)
        lfs.download(mirror, head, head)
        root, tree = attempt.scratch.root / "other-repo", folder / name
        root.mkdir(exist_ok=True)
        tree.mkdir(parents=True)
        Worktree(root, mirror, None, Loan(root / "loan"), tree).fill(head, [])
        # A sandbox mounts it read-only. Outside one, this stops a careless edit.
        for path, status in reversed(list(files.walk(tree))):
            if not stat.S_ISLNK(status.st_mode):
                os.chmod(tree / path, stat.S_IMODE(status.st_mode) & ~WRITABLE)
        attempt.log.note(f"$EXECUTOR_REPOS/{name} is at {head[:12]}")
