"""Checkpoints on the remote, under a ref that no clone fetches, for another host to continue."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass

from executor.workspace.checkpoints import Checkpoints
from executor.workspace.commits import list_commits
from executor.workspace.mirror import folder_name
from executor.workspace.remote import reaching
from executor.workspace.worktree import Worktree

PATIENCE = 60.0
PUSH = ("push", "-q", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--")


@dataclass(frozen=True)
class SharedCheckpoint:
    """One for each branch, whose jobs run in turn."""

    checkpoints: Checkpoints
    branch: str

    @property
    def ref(self) -> str:
        return f"refs/executor/shared/{folder_name(self.branch)}"

    def put(self, commit: str) -> None:
        mirror = self.checkpoints.mirror
        mirror.git(*PUSH, mirror.url, f"+{commit}:{self.ref}", timeout=PATIENCE)

    def remove(self) -> None:
        mirror = self.checkpoints.mirror
        if self._on_remote():
            mirror.git(*PUSH, mirror.url, f":{self.ref}", timeout=PATIENCE)

    def bring_home(self) -> None:
        """Fetch it, and make it the job's checkpoint here if it is the job's and the newer one."""
        checkpoints, mirror = self.checkpoints, self.checkpoints.mirror
        if not (theirs := self._on_remote()):
            return
        if not mirror.has(theirs):
            with mirror.changing() as git, reaching(mirror):
                git("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--", mirror.url, self.ref)
        [found] = list_commits(mirror, "-1", theirs)
        ours = mirror.resolve(checkpoints.ref)
        if found.message.startswith(checkpoints.title) and not (
            ours and self._is_later(ours, theirs)
        ):
            mirror.set_own_ref(checkpoints.ref, theirs)

    def _is_later(self, one: str, other: str) -> bool:
        mirror = self.checkpoints.mirror
        if mirror.descends(other, one):
            return False
        ours, theirs = (int(mirror.git("log", "-1", "--format=%ct", c).text) for c in (one, other))
        return mirror.descends(one, other) or ours >= theirs

    def _on_remote(self) -> str | None:
        mirror = self.checkpoints.mirror
        with reaching(mirror):
            listing = mirror.git("ls-remote", "--", mirror.url, self.ref, timeout=PATIENCE).text
        return listing.partition("\t")[0] or None


def peek_at_head(worktree: Worktree, branch: str) -> str | None:
    """A running worker's last commit. The file is the worker's, so only a bare id is believed."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with (
        suppress(OSError),
        open(os.open(worktree.worker_git / "refs/heads" / branch, flags), "rb") as ref,
    ):
        is_file = stat.S_ISREG(os.fstat(ref.fileno()).st_mode)
        if is_file and re.fullmatch(rb"([0-9a-f]{40}|[0-9a-f]{64})\n", text := ref.read(100)):
            return text.decode().strip()
    return None
