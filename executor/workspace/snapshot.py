"""Reading a worker's commits and edits out of its worktree and into the mirror."""

import shutil
import stat
from dataclasses import dataclass

from executor.process import files
from executor.workspace.git import Git, GitError
from executor.workspace.worktree import ENV_FILE, Worktree


@dataclass(frozen=True)
class Snapshot:
    head: str  # The worker's last commit.
    tree: str  # Every tracked and untracked file, committed or not.


def take_snapshot(worktree: Worktree, start_head: str) -> Snapshot:
    """A worker that wrecked its `.git` loses its commits' history, but none of their content."""
    head = worktree.worker_ref() or start_head
    try:
        return _capture(worktree, head)
    except GitError:
        _make_readable(worktree)
    try:
        return _capture(worktree, head)
    except GitError:
        files.remove(worktree.worker_git / "objects/info/alternates")
        if _can_read(worktree, head):
            raise
    files.remove(worktree.worker_git)
    return _capture(worktree, start_head)


def _capture(worktree: Worktree, head: str) -> Snapshot:
    staging = worktree.own_git / "staging"
    files.remove(staging)
    (staging / "objects").mkdir(parents=True)
    # With its mtime, by which git knows the entries that it must not trust.
    shutil.copy2(worktree.index, staging / "index")
    git = _with_workers_objects(worktree).using(
        GIT_INDEX_FILE=staging / "index", GIT_OBJECT_DIRECTORY=staging / "objects"
    )
    if head != worktree.commit:
        git("read-tree", "--reset", head)
    _remove_uncommittable(worktree, git)
    git("add", "--all")
    tree = git("write-tree").text
    known = worktree.commit
    with (staging / "pack").open("wb") as pack:
        wanted = f"{head}\n{tree}\n^{known}\n^{known}^{{tree}}\n"
        git("pack-objects", "-q", "--revs", "--stdout", stdin=wanted.encode(), stdout=pack.write)
    worktree.mirror.receive(staging / "pack")
    files.remove(staging)
    return Snapshot(head, tree)


def _with_workers_objects(worktree: Worktree) -> Git:
    """The mirror comes first, so the worker cannot shadow an object that it already has."""
    folders = [worktree.mirror.path / "objects", worktree.worker_git / "objects"]
    quoted = (str(f).replace("\\", "\\\\").replace('"', '\\"') for f in folders if f.is_dir())
    return worktree.git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(f'"{f}"' for f in quoted))


def _can_read(worktree: Worktree, head: str) -> bool:
    git = _with_workers_objects(worktree)
    return not git(
        "rev-list", "--quiet", "--objects", head, f"^{worktree.commit}", ok=(0, 128)
    ).code


def _remove_uncommittable(worktree: Worktree, git: Git) -> None:
    """Untracked `.env` files go. A nested repository loses its `.git` and is kept as files."""
    seen: set[str] = set()
    while True:
        untracked = git("ls-files", "-z", "-o", "--exclude-standard").fields
        for name in filter(ENV_FILE.search, untracked):
            files.remove(worktree.tree / name.rstrip("/"))
        nested = {name for name in untracked if name.endswith("/")} - seen
        if not nested:
            return
        seen |= nested
        for name in nested:
            files.remove(worktree.tree / name / ".git")


def _make_readable(worktree: Worktree) -> None:
    for name, status in files.walk(worktree.tree):
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            (worktree.tree / name).chmod(status.st_mode | stat.S_IRUSR)
