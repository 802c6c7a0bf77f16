"""This module keeps a checkpoint for other hosts, under a ref that no clone fetches."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

from executor.process import files
from executor.workspace.checkpoints import Checkpoints
from executor.workspace.commits import list_commits
from executor.workspace.mirror import folder_name
from executor.workspace.remote import PUSH, download, reaching
from executor.workspace.worktree.tree import Worktree

PATIENCE = 60.0


@dataclass(frozen=True)
class SharedCheckpoint:
    """Manages the one shared checkpoint of a branch, whose jobs run in turn."""

    checkpoints: Checkpoints
    branch: str

    @property
    def ref(self) -> str:
        return f"refs/executor/shared/{folder_name(self.branch)}"

    def put(self, commit: str, confirm_lease: Callable[[], None]) -> None:
        self._replace(self._on_remote(), commit, confirm_lease)

    def remove(self, confirm_lease: Callable[[], None]) -> None:
        if found := self._on_remote():
            self._replace(found, "", confirm_lease)

    def bring_home(self, recorded: str | None) -> None:
        """Fetches it, and makes it the job's checkpoint here if it is the job's and further on."""
        checkpoints, mirror = self.checkpoints, self.checkpoints.mirror
        if not (theirs := self._on_remote()):
            return
        if not mirror.has(theirs):
            with mirror.changing() as git, reaching(mirror):
                download(git, mirror.url, refspecs=(self.ref,))
        [found] = list_commits(mirror, "-1", theirs)
        if not found.message.startswith(checkpoints.title):
            return
        candidates = list(filter(None, [mirror.resolve(checkpoints.ref), theirs]))
        if recorded and mirror.has(recorded):
            candidates = [each for each in candidates if mirror.descends(each, recorded)]
        if candidates:
            mirror.set_own_ref(checkpoints.ref, reduce(self._further, candidates))

    def _further(self, ours: str, theirs: str) -> str:
        """Picks the further one.

        History counts before time, as a host that returns saves old work late.
        """
        mirror = self.checkpoints.mirror
        for suffix in ("", "^"):  # The checkpoints, then their workers' last commits.
            if mirror.descends(ours + suffix, theirs + suffix):
                return ours
            if mirror.descends(theirs + suffix, ours + suffix):
                return theirs
        return max(ours, theirs, key=lambda c: int(mirror.git("log", "-1", "--format=%ct", c).text))

    def _replace(self, found: str | None, commit: str, confirm_lease: Callable[[], None]) -> None:
        """Moves the ref from `found`, read while the job was ours, so no successor's push is
        undone.
        """
        confirm_lease()
        mirror, guard = self.checkpoints.mirror, f"--force-with-lease={self.ref}:{found or ''}"
        git = mirror.git.reporting_to(None)
        git(*PUSH, guard, "--", mirror.url, f"{commit}:{self.ref}", silence=PATIENCE)

    def _on_remote(self) -> str | None:
        mirror = self.checkpoints.mirror
        with reaching(mirror):
            git = mirror.git.reporting_to(None)
            listing = git("ls-remote", "--", mirror.url, self.ref, timeout=PATIENCE).text
        return listing.partition("\t")[0] or None


def peek_at_head(worktree: Worktree, branch: str) -> str | None:
    """Reads a running worker's last commit. The file is the worker's, so only a bare id counts."""
    with suppress(OSError), files.open_plain(worktree.worker_git / "refs/heads" / branch) as ref:
        if re.fullmatch(rb"([0-9a-f]{40}|[0-9a-f]{64})\n", text := ref.read(100)):
            return text.decode().strip()
    return None
