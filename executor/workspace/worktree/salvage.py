"""This module reads a worktree that a power cut or other damage has been through.

A worker's files are never flushed, so after a reboot any of them may be empty or out of date, and
nothing shows which. They are saved as a commit that is set aside, and the job goes on from its last
checkpoint.
"""

from executor.model.records import replace
from executor.process import files
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.git import HOST_FAULTS, GitError
from executor.workspace.mirror import Mirror
from executor.workspace.objects import kind_if_sound, loose_objects
from executor.workspace.worktree.snapshot import Snapshot, take_snapshot
from executor.workspace.worktree.tree import Worktree

BEFORE_REBOOT = "before-reboot"
MESSAGE = "The files as they lay after a reboot\n\nAny of them may be empty or out of date.\n"


def may_pass(error: Exception) -> bool:
    """Says whether a failure is the host's or the sandbox's, and so says nothing of the files."""
    return bool(HOST_FAULTS.search(str(error))) or "bwrap: " in str(error)


def read_damaged(worktree: Worktree, checked_out: str, start_head: str) -> Snapshot:
    """Takes a snapshot that relies on nothing in the worktree but the files and sound objects."""
    if worktree.is_sandboxed and worktree.loan.folder.exists():
        worktree.loan.renew()
        worktree.loan.add(worktree.mirror, [checked_out, start_head], [])
    worktree.read_afresh(checked_out)
    objects = worktree.worker_git / "objects"
    for id, path in loose_objects(objects) if worktree.has_folder(".git/objects") else ():
        is_plain = files.is_folder(path.parent) and path.is_file() and not path.is_symlink()
        if is_plain and not kind_if_sound(worktree.mirror.scope, id, path):
            path.unlink()  # Git would take the name for proof that it has the content.
    try:
        return take_snapshot(worktree, start_head)
    except (GitError, OSError, ValueError) as error:
        if may_pass(error):
            raise
    files.remove(worktree.worker_git)
    files.remove(worktree.root / "modules")
    return take_snapshot(worktree, start_head)


def with_rest_aside(
    mirror: Mirror, trusted: Snapshot, found: Snapshot, sandboxed: bool
) -> Snapshot:
    """Returns the trusted work, with whatever else was found set aside.

    Commits are proven by their hashes, so later ones count, unless taking them would drop edits.
    """
    aside = trusted.aside | found.aside
    if trusted.tree == mirror.tree_of(trusted.head) and mirror.descends(found.head, trusted.head):
        trusted = Snapshot(found.head, mirror.tree_of(found.head))
    if found.tree != trusted.tree or not mirror.descends(trusted.head, found.head):
        committer = Committer(mirror, EXECUTOR, sandboxed=sandboxed)
        aside[BEFORE_REBOOT] = committer.commit(found.tree, [found.head], MESSAGE)
    return replace(trusted, aside=aside)
