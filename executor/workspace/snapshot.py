"""Reading a worker's commits and edits out of its worktree and into the mirror."""

import os
import shutil
import stat
from dataclasses import dataclass, field

from executor.process import files
from executor.workspace.git import Git, GitError
from executor.workspace.loose_ends import find_loose_ends, undo_rebase
from executor.workspace.worktree import ENV_FILE, Worktree


@dataclass(frozen=True)
class Snapshot:
    head: str  # The worker's last commit.
    tree: str  # Every tracked and untracked file, committed or not.
    aside: dict[str, str] = field(default_factory=dict)  # Commits that `head` does not lead to.
    unfinished: str | None = None  # A merge or the like that was left half done.


def take_snapshot(worktree: Worktree, start_head: str) -> Snapshot:
    """A half-done rebase is undone, since its HEAD lacks the commits that were still to come."""
    found = _capture_somehow(worktree, start_head)
    head, tree, ends = found.head, found.tree, find_loose_ends(worktree)
    aside = {n: c for n, c in ends.commits.items() if c != head and _can_read(worktree, c)}
    if aside:
        _send(worktree, _with_workers_objects(worktree), *aside.values())
    if ends.unfinished == "rebase" and (before := aside.get("rebase")):
        tree, aside["rebase"] = undo_rebase(worktree, before, head, tree)
        head = before
    aside = {n: c for n, c in aside.items() if not worktree.mirror.descends(head, c)}
    return Snapshot(head, tree, aside, ends.unfinished)


def _capture_somehow(worktree: Worktree, start_head: str) -> Snapshot:
    """A worker that wrecked its `.git` loses its commits' history, but none of their content."""
    try:
        return _capture(worktree, worktree.worker_ref() or start_head)
    except (GitError, PermissionError):
        _make_readable(worktree)
    head = worktree.worker_ref() or start_head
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
    _spare_verbatim(worktree, git)
    # Of a folder that it cannot enter, git only warns.
    if "Permission denied" in (warnings := git("add", "--all").errors):
        raise GitError("add", warnings)
    tree = git("write-tree").text
    _send(worktree, git, head, tree)
    files.remove(staging)
    return Snapshot(head, tree)


def _send(worktree: Worktree, git: Git, *objects: str) -> None:
    known, path = worktree.commit, worktree.own_git / "outgoing.pack"
    wanted = "".join(f"{line}\n" for line in (*objects, f"^{known}", f"^{known}^{{tree}}"))
    with path.open("wb") as pack:
        git("pack-objects", "-q", "--revs", "--stdout", stdin=wanted.encode(), stdout=pack.write)
    worktree.mirror.receive(path)
    path.unlink()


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


def _spare_verbatim(worktree: Worktree, git: Git) -> None:
    """Adding would convert the line endings of files that the worker never changed."""
    fields = git("diff-files", "-z").fields
    entries = zip(fields[1::2], (entry[1:].split() for entry in fields[::2]), strict=True)
    # A file behind a link counts as deleted, whatever lies at the link's end.
    touched = ((name, entry) for name, entry in entries if entry[-1] == "M")
    same = [name for name, (mode, _, blob, *_) in touched if worktree.is_verbatim(name, mode, blob)]
    if same:
        names = os.fsencode("".join(f"{name}\0" for name in same))
        git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)


def _make_readable(worktree: Worktree) -> None:
    for name, status in files.walk(worktree.tree):
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            (worktree.tree / name).chmod(status.st_mode | stat.S_IRUSR)
