"""This module works out three-way merges in the mirror, with no checkout."""

import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from executor.workspace.commits import EXECUTOR, Commit, Committer
from executor.workspace.git import HOST_FAULTS, GitError, bare_environment
from executor.workspace.mirror import Mirror

DIVIDER = re.compile(rb"^={7,}\r?$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Merge:
    """Holds what git made of two commits by itself."""

    ours: str
    theirs: str
    tree: str  # With markers wherever lines conflict.
    labels: tuple[str, str]  # What those markers call the two sides.
    is_clean: bool
    is_pick: bool = False  # Only the change of `theirs` is applied, as a rebase does.
    stages: list[str] = field(default_factory=list)  # Unmerged entries, as `ls-files -u` has them.
    complaints: list[str] = field(default_factory=list)

    @property
    def conflicts(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("\t")[2] for entry in self.stages))

    @property
    def operation(self) -> str:
        return "cherry-pick" if self.is_pick else "merge"

    def has_markers(self, content: bytes, as_merged: bytes) -> bool:
        """Says whether a file still has this merge's markers.

        It may quote others, or underline a title.
        """
        ours, theirs = (label.encode() for label in self.labels)
        opening, closing = b"<<<<<<< " + ours, b">>>>>>> " + theirs
        if opening in content or closing in content:
            return True
        hunks = as_merged.count(opening)
        own_dividers = len(DIVIDER.findall(as_merged)) - hunks
        return bool(hunks) and len(DIVIDER.findall(content)) > own_dividers


class Merger:
    """Merges alike on every host, by the base's attributes and by no configuration."""

    def __init__(self, mirror: Mirror, base_head: str, folder: Path) -> None:
        self._mirror = mirror
        tree = folder / "tree"
        tree.mkdir(parents=True)
        self._git = replace(mirror.git, cwd=tree, env={**bare_environment(), **mirror.marks}).using(
            GIT_DIR=mirror.path, GIT_WORK_TREE=tree, GIT_INDEX_FILE=folder / "index"
        )
        # Git looks for attributes only in a work tree, so it gets one that holds nothing else.
        self._git("read-tree", base_head)
        names = self._git("ls-files", "-z", ":(glob)**/.gitattributes").data
        self._git("checkout-index", "-z", "--stdin", stdin=names)

    def merge(self, ours: str, theirs: str) -> Merge:
        return self._merge_trees(ours, theirs)

    def pick(self, onto: str, commit: Commit) -> Merge:
        """Applies one commit's change to `onto`.

        Git before 2.40 cannot be told the merge base, so a stand-in for `onto` implies it.
        """
        stand_in = Committer(self._mirror, EXECUTOR).commit(
            self._mirror.tree_of(onto), commit.parents, "A stand-in\n"
        )
        merge = self._merge_trees(stand_in, commit.id, "--allow-unrelated-histories")
        return replace(merge, ours=onto, is_pick=True)

    def _merge_trees(self, ours: str, theirs: str, *options: str) -> Merge:
        try:
            merged = self._git(
                "merge-tree", "--write-tree", "-z", *options, ours, theirs, ok=(0, 1)
            )
        except GitError as error:
            if HOST_FAULTS.search(error.detail):
                raise
            message = f"Git cannot merge {theirs[:12]}: {error.detail}"
            raise AttemptError(ErrorKind.MERGE_FAILED, message) from error
        tree, *rest = os.fsdecode(merged.data).split("\0")
        stages = list(itertools.takewhile(bool, rest))
        # Each message comes after a name for its kind. Only the message ends a line.
        said = [text for text in rest[len(stages) :] if text.endswith("\n")]
        return Merge(
            ours=ours,
            theirs=theirs,
            tree=tree,
            labels=(ours, theirs),
            is_clean=not merged.code,
            stages=stages,
            complaints=[text.strip() for text in said if text.startswith("CONFLICT")],
        )
