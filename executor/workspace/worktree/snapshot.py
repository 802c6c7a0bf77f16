"""This module reads a worker's commits and edits out of its worktree and into the mirror."""

import re
import shutil
import stat
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from executor.model.evidence import LeftOut
from executor.model.records import replace
from executor.process import files
from executor.workspace import lfs
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.git import Git, GitError, lacks_room
from executor.workspace.objects import take_blobs, take_pack
from executor.workspace.worktree.gitdir import shadow
from executor.workspace.worktree.staging import stage_work
from executor.workspace.worktree.tree import Worktree
from executor.workspace.worktree.unfinished_work import find_loose_ends, undo_rebase

EDITS_MESSAGE = "Uncommitted edits in a submodule\n"
TEMPORARY = ("outgoing-*", "git/staging", "git/outgoing.pack", "git/lfs", "git/shadow")
MALFORMED = re.compile(r"invalid path|fsck error")


@dataclass(frozen=True)
class Snapshot:
    """Holds the work in a worktree, as objects in the mirror."""

    head: str  # The worker's last commit.
    tree: str  # Every tracked and untracked file, committed or not.
    aside: dict[str, str] = field(default_factory=dict)  # Commits that `head` does not lead to.
    unfinished: str | None = None  # A merge or the like that was left half done.
    left_out: list[LeftOut] = field(default_factory=list)


def take_snapshot(worktree: Worktree, start_head: str, sent: str | None = None) -> Snapshot:
    """Reads the work. A half-done rebase is undone, as its HEAD lacks the commits still to come.

    `sent` is a commit of the worker's that the mirror has already.
    """
    if worktree.is_in_use:
        shadow(worktree.tree / ".git", worktree.worker_git)
        found = _capture(worktree, worktree.worker_ref() or start_head, sent)
    else:
        worktree.reclaim()
        worktree.folders.remove_traps()
        found = _capture_somehow(worktree, start_head, sent)
    head, tree, ends = found.head, found.tree, find_loose_ends(worktree)
    aside = {n: c for n, c in ends.commits.items() if c != head and _can_read(worktree, c)}
    if aside:
        _send(worktree, _with_workers_objects(worktree), *aside.values())
    if ends.unfinished == "rebase" and (before := aside.get("rebase")):
        tree, aside["rebase"] = undo_rebase(worktree, before, head, tree)
        head = before
    aside = {n: c for n, c in aside.items() if not worktree.mirror.descends(head, c)}
    return Snapshot(head, tree, aside, ends.unfinished, found.left_out)


def _save_module(module: Worktree) -> tuple[str, list[LeftOut]]:
    """Saves a submodule, and returns the commit for its gitlink and what that leaves out.

    Edits make a commit of their own.
    """
    mirror, found = module.mirror, take_snapshot(module, module.commit)
    commit = found.head
    if found.tree != mirror.tree_of(commit):
        commit = Committer(mirror, EXECUTOR).commit(found.tree, [commit], EDITS_MESSAGE)
    for saved in {commit, *found.aside.values()} - {module.commit}:
        with mirror.changing():
            mirror.set_own_ref(f"refs/executor/saved/{saved}", saved)
    return commit, found.left_out


def snapshot_of_commit(worktree: Worktree, head: str) -> Snapshot:
    """Reads one commit. This changes nothing in the tree, so the worker may still be running."""
    _send(worktree, _with_workers_objects(worktree), head)
    return Snapshot(head, worktree.mirror.tree_of(head))


def _capture_somehow(worktree: Worktree, start_head: str, sent: str | None) -> Snapshot:
    """Tries ever harder. A worker that wrecked its `.git` loses its history, but no content."""
    try:
        return _capture(worktree, worktree.worker_ref() or start_head, sent)
    except (GitError, PermissionError) as error:
        if lacks_room(error):
            raise
        _make_readable(worktree)
    head = worktree.worker_ref() or start_head
    try:
        return _capture(worktree, head)
    except GitError as error:
        files.remove(worktree.worker_git / "objects/info/alternates")
        if lacks_room(error) or (_can_read(worktree, head) and not MALFORMED.search(error.detail)):
            raise
    files.remove(worktree.worker_git)
    return _capture(worktree, start_head)


def remove_temporary_files(root: Path) -> None:
    """Removes what a snapshot of the worktree at `root` writes on its way."""
    for pattern in TEMPORARY:
        for path in root.glob(pattern):
            files.remove(path)


def _capture(worktree: Worktree, head: str, sent: str | None = None) -> Snapshot:
    staging = worktree.own_git / "staging"
    files.remove(staging)
    try:
        known = [sent] if sent and _can_read(worktree, sent) else []
        return _capture_through(staging, worktree, head, known)
    finally:
        files.remove(staging)
        files.remove(worktree.own_git / "lfs")


def _capture_through(staging: Path, worktree: Worktree, head: str, known: list[str]) -> Snapshot:
    lfs.collect(worktree.mirror, worktree.tree / ".git")
    (staging / "objects").mkdir(parents=True)
    # With its mtime, by which git knows the entries that it must not trust.
    shutil.copy2(worktree.index, staging / "index")
    git = _with_workers_objects(worktree).using(
        GIT_INDEX_FILE=staging / "index", GIT_OBJECT_DIRECTORY=staging / "objects"
    )
    # On writing the index, git marks the files that changed in the second of their checkout. Some
    # commands look for those from where they run, and anywhere else would take them as unchanged.
    git = replace(git, cwd=worktree.tree)
    # What a merge brings in is tracked, even if it is ignored or named like `.env`.
    if head != worktree.commit and not worktree.is_merging:
        git("read-tree", "--reset", head)
    modules, left_out = {}, list[LeftOut]()
    for path, module in worktree.modules.items():
        modules[path], inner = _save_module(module)
        left_out += (LeftOut(f"{path}/{each.path}", each.why) for each in inner)
    left_out += stage_work(worktree, git, modules)
    lfs.collect(worktree.mirror, worktree.own_git, moving=True)
    tree = git("write-tree").text
    blobs = take_blobs(worktree.mirror, staging / "objects")
    _send(worktree, git, head, tree, known=[*known, *blobs])
    return Snapshot(head, tree, left_out=left_out)


def _send(worktree: Worktree, git: Git, *objects: str, known: Collection[str] = ()) -> None:
    """Gives the mirror all that these objects lead to, but for what `known` ones do."""
    excluded = (f"^{id}" for id in (worktree.commit, f"{worktree.commit}^{{tree}}", *known))
    wanted = "".join(f"{line}\n" for line in (*objects, *excluded)).encode()
    # No sandbox shows this folder, so the pack cannot change once it has been checked.
    with tempfile.TemporaryDirectory(prefix="outgoing-", dir=worktree.root) as folder:
        path, failures = Path(folder, "outgoing.pack"), list[OSError]()
        with path.open("wb") as pack:

            def write(data: bytes) -> None:
                """Holds back an error, which would leave git running with nobody to read it."""
                try:
                    pack.write(b"" if failures else data)
                except OSError as error:
                    failures.append(error)

            git("pack-objects", "-q", "--revs", "--stdout", stdin=wanted, stdout=write)
        if failures:
            raise failures[0]
        take_pack(worktree.mirror, path)


def _with_workers_objects(worktree: Worktree) -> Git:
    """Returns a git that reads borrowed objects first, so the worker's cannot shadow them."""
    return worktree.git.borrowing(*worktree.source.objects, worktree.tree / ".git/objects")


def _can_read(worktree: Worktree, head: str) -> bool:
    git = _with_workers_objects(worktree)
    return not git(
        "rev-list", "--quiet", "--objects", head, f"^{worktree.commit}", ok=(0, 128)
    ).code


def _make_readable(worktree: Worktree) -> None:
    for name, status in files.walk(worktree.tree):
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            (worktree.tree / name).chmod(status.st_mode | stat.S_IRUSR)
