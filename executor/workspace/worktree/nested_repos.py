"""This module decides which repositories inside a worktree are saved as submodules."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from executor.workspace import gitmodules
from executor.workspace.git import Git, GitError
from executor.workspace.gitmodules import GITLINK
from executor.workspace.worktree import gitdir
from executor.workspace.worktree.tree import READ_TIMEOUT, Worktree


def settle_gitlinks(
    worktree: Worktree, git: Git, staged: Mapping[str, str], known: Mapping[str, str]
) -> dict[str, str]:
    """Stages and returns the gitlinks. `known` are those of submodules that we filled."""
    declared = _declared(worktree)
    links = {}
    for path in {*staged, *declared}:
        folder = worktree.tree / path
        if not worktree.has_folder(path):
            continue
        if path in known:
            # Some of git's commands move a submodule's `.git` into its parent's.
            moved = _is_file(folder / ".git") and _head_if_unedited(worktree, folder)
            links[path] = moved or known[path]
        elif not os.listdir(folder):
            links |= {path: staged[path]} if path in staged else {}
        elif path in declared and (head := _head_if_unedited(worktree, folder)):
            links[path] = head
    if links:
        worktree.mirror.modules.mkdir(exist_ok=True)
    entries = [
        f"0 {'0' * len(commit)}\t{path}" for path, commit in staged.items() if path not in links
    ]
    entries += (f"{GITLINK} {commit}\t{path}" for path, commit in links.items())
    if entries:
        git("update-index", "-z", "--index-info", stdin=listed(entries))
    if links:
        git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=listed(links))
    return links


def listed(entries: Iterable[str]) -> bytes:
    """Joins entries as git reads them with `-z`."""
    return os.fsencode("".join(f"{entry}\0" for entry in entries))


def _declared(worktree: Worktree) -> set[str]:
    path = worktree.tree / gitmodules.FILE
    if not _is_file(path):
        return set()
    paths = gitmodules.declared(worktree.git, f"--file={path}")
    return {name for name in paths if not {"", ".", "..", ".git"} & set(name.split("/"))}


def _head_if_unedited(worktree: Worktree, folder: Path) -> str | None:
    """Returns the HEAD of a submodule that the worker cloned. One with edits is saved as files."""
    theirs, scratch = _git_dir_of(worktree, folder), worktree.own_git / "staging/nested"
    if not theirs or worktree.is_in_use:
        return None
    gitdir.create(scratch, worktree.source, worktree.commit)
    git = worktree.git.using(GIT_DIR=scratch, GIT_WORK_TREE=folder).borrowing(theirs / "objects")
    try:
        with gitdir.disarmed(theirs, worktree.commit, worktree.source):
            head = git.using(GIT_DIR=theirs)("rev-parse", "HEAD", timeout=READ_TIMEOUT).text
        git("read-tree", head, timeout=READ_TIMEOUT)
        return None if git("ls-files", "-m", "-o", "--exclude-standard").data else head
    except GitError:
        return None


def _git_dir_of(worktree: Worktree, folder: Path) -> Path | None:
    path = folder / ".git"
    if _is_file(path):
        with path.open("rb") as file:
            named = re.match(rb"gitdir: ([^\0\n]+)", file.read(4096))
        path = Path(os.path.normpath(folder / os.fsdecode(named[1]))) if named else path
    name = os.path.relpath(path, worktree.tree)
    return path if ".git" in Path(name).parts and worktree.has_folder(name) else None


def _is_file(path: Path) -> bool:
    return os.path.lexists(path) and stat.S_ISREG(path.lstat().st_mode)
