"""This module finds work that a worker's HEAD lacks: half-done merges, side branches, a stash."""

import os
import re
from dataclasses import dataclass

from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.worktree.tree import Worktree

SET_ASIDE = "refs/set-aside/"
# Files of a git directory that name a commit while an operation is under way.
OPERATIONS = {
    "rebase-merge/orig-head": "rebase",
    "rebase-apply/orig-head": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
}
AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
COMMIT_ID = re.compile(rb"[0-9a-f]{64}|[0-9a-f]{40}")


@dataclass(frozen=True)
class LooseEnds:
    commits: dict[str, str]  # By their names under SET_ASIDE.
    unfinished: str | None  # The operation that is under way. It is one of those names.


def find_loose_ends(worktree: Worktree) -> LooseEnds:
    """Lists those commits as the worker's `.git` names them, so they may not exist."""
    refs = worktree.worker_refs(SET_ASIDE, "refs/heads/", "refs/stash")
    # What is new comes last, and so takes the name of what an earlier attempt set aside.
    commits = {
        ref.removeprefix(SET_ASIDE).removeprefix("refs/"): refs[ref]
        for ref in sorted(refs, key=lambda ref: not ref.startswith(SET_ASIDE))
    }
    for name in AUTOSTASHES:
        if commit := _named_in(worktree, name):
            commits["autostash"] = commit
    for name, operation in OPERATIONS.items():
        if commit := _named_in(worktree, name):
            return LooseEnds(commits | {operation: commit}, operation)
    return LooseEnds(commits, None)


def undo_rebase(worktree: Worktree, before: str, reached: str, tree: str) -> tuple[str, str]:
    """Returns the tree to go on with from `before`, and a commit of the rebase as it lay.

    An edit is carried back unless the rebase had its file in another state than `before` has.
    """
    mirror = worktree.mirror
    contested = set(mirror.changed_paths(reached, before))
    edits = {p: new for p, (_, new) in mirror.changes(reached, tree).items() if p not in contested}
    as_it_lay = Committer(mirror, EXECUTOR).commit(tree, [reached], "A half-done rebase\n")
    return mirror.tree_with(before, edits, worktree.own_git / "rebase-index"), as_it_lay


def _named_in(worktree: Worktree, name: str) -> str | None:
    path = worktree.worker_git / name
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        found = COMMIT_ID.match(file.read(64))
    return found[0].decode() if found else None
