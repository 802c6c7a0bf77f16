"""This module reads a worker's commits and edits out of its worktree and into the mirror."""

import re
import shutil
import stat
from dataclasses import dataclass, field

from executor.process import files
from executor.workspace import lfs
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.git import Git, GitError
from executor.workspace.gitmodules import GITLINK
from executor.workspace.worktree.gitdir import remove_traps
from executor.workspace.worktree.nested_repos import assume_unchanged, settle_gitlinks
from executor.workspace.worktree.tree import ENV_FILE, Worktree
from executor.workspace.worktree.unfinished_work import find_loose_ends, undo_rebase

EDITS_MESSAGE = "Uncommitted edits in a submodule\n"
INVALID_PATH = re.compile(
    r"error: invalid path '(.*?)'\nerror: unable to add '\1' to index\n", re.DOTALL
)
MALFORMED = re.compile(r"invalid path|fsck error")


@dataclass(frozen=True)
class Snapshot:
    """Holds the work in a worktree, as objects in the mirror."""

    head: str  # The worker's last commit.
    tree: str  # Every tracked and untracked file, committed or not.
    aside: dict[str, str] = field(default_factory=dict)  # Commits that `head` does not lead to.
    unfinished: str | None = None  # A merge or the like that was left half done.
    left_out: list[str] = field(default_factory=list)  # Files whose names git refuses.


def take_snapshot(worktree: Worktree, start_head: str) -> Snapshot:
    """Reads the work. A half-done rebase is undone, as its HEAD lacks the commits still to come."""
    worktree.reclaim()
    remove_traps(worktree.tree)
    found = _capture_somehow(worktree, start_head)
    head, tree, ends = found.head, found.tree, find_loose_ends(worktree)
    aside = {n: c for n, c in ends.commits.items() if c != head and _can_read(worktree, c)}
    if aside:
        _send(worktree, _with_workers_objects(worktree), *aside.values())
    if ends.unfinished == "rebase" and (before := aside.get("rebase")):
        tree, aside["rebase"] = undo_rebase(worktree, before, head, tree)
        head = before
    aside = {n: c for n, c in aside.items() if not worktree.mirror.descends(head, c)}
    return Snapshot(head, tree, aside, ends.unfinished, found.left_out)


def _save_module(module: Worktree) -> str:
    """Saves a submodule, and returns the commit for its gitlink.

    Edits make a commit of their own.
    """
    mirror, found = module.mirror, take_snapshot(module, module.commit)
    commit = found.head
    if found.tree != mirror.tree_of(commit):
        commit = Committer(mirror, EXECUTOR).commit(found.tree, [commit], EDITS_MESSAGE)
    for saved in {commit, *found.aside.values()} - {module.commit}:
        with mirror.changing():
            mirror.set_own_ref(f"refs/executor/saved/{saved}", saved)
    return commit


def snapshot_of_commit(worktree: Worktree, head: str) -> Snapshot:
    """Reads one commit. This changes nothing in the tree, so the worker may still be running."""
    _send(worktree, _with_workers_objects(worktree), head)
    return Snapshot(head, worktree.mirror.tree_of(head))


def _capture_somehow(worktree: Worktree, start_head: str) -> Snapshot:
    """Tries ever harder. A worker that wrecked its `.git` loses its history, but no content."""
    try:
        return _capture(worktree, worktree.worker_ref() or start_head)
    except (GitError, PermissionError):
        _make_readable(worktree)
    head = worktree.worker_ref() or start_head
    try:
        return _capture(worktree, head)
    except GitError as error:
        files.remove(worktree.worker_git / "objects/info/alternates")
        if _can_read(worktree, head) and not MALFORMED.search(error.detail):
            raise
    files.remove(worktree.worker_git)
    return _capture(worktree, start_head)


def _capture(worktree: Worktree, head: str) -> Snapshot:
    lfs.collect(worktree.mirror, worktree.worker_git)
    staging = worktree.own_git / "staging"
    files.remove(staging)
    (staging / "objects").mkdir(parents=True)
    # With its mtime, by which git knows the entries that it must not trust.
    shutil.copy2(worktree.index, staging / "index")
    git = _with_workers_objects(worktree).using(
        GIT_INDEX_FILE=staging / "index", GIT_OBJECT_DIRECTORY=staging / "objects"
    )
    # What a merge brings in is tracked, even if it is ignored or named like `.env`.
    if head != worktree.commit and not worktree.is_merging:
        git("read-tree", "--reset", head)
    _remove_uncommittable(worktree, git)
    _spare_verbatim(worktree, git)
    left_out = _add_all(git)
    lfs.collect(worktree.mirror, worktree.own_git)
    tree = git("write-tree").text
    _send(worktree, git, head, tree)
    files.remove(staging)
    return Snapshot(head, tree, left_out=left_out)


def _add_all(git: Git) -> list[str]:
    """Adds all files, and returns the names that git refuses as they could be taken for `.git`."""
    added = git("add", "--all", "--ignore-errors", config={"core.protectHFS": "true"}, ok=(0, 1))
    refused, rest = INVALID_PATH.findall(added.errors), INVALID_PATH.sub("", added.errors)
    # Of a folder that it cannot enter, git only warns.
    if "Permission denied" in rest or (added.code and ("error:" in rest or not refused)):
        raise GitError("add", added.errors)
    return refused


def _send(worktree: Worktree, git: Git, *objects: str) -> None:
    known, path = worktree.commit, worktree.own_git / "outgoing.pack"
    wanted = "".join(f"{line}\n" for line in (*objects, f"^{known}", f"^{known}^{{tree}}"))
    with path.open("wb") as pack:
        git("pack-objects", "-q", "--revs", "--stdout", stdin=wanted.encode(), stdout=pack.write)
    worktree.mirror.receive(path)
    path.unlink()


def _with_workers_objects(worktree: Worktree) -> Git:
    """Returns a git that reads the mirror's objects first, so the worker's cannot shadow them."""
    return worktree.git.borrowing(worktree.mirror.path / "objects", worktree.worker_git / "objects")


def _can_read(worktree: Worktree, head: str) -> bool:
    git = _with_workers_objects(worktree)
    return not git(
        "rev-list", "--quiet", "--objects", head, f"^{worktree.commit}", ok=(0, 128)
    ).code


def _remove_uncommittable(worktree: Worktree, git: Git) -> None:
    """Removes untracked `.env` files, and the `.git` of any repository that is no submodule."""
    staged, untracked = _list_files(git)
    known = {path: _save_module(module) for path, module in worktree.modules.items()}
    if settle_gitlinks(worktree, git, staged, known) or staged:
        untracked = _list_files(git)[1]
    seen: set[str] = set()
    while True:
        for name in filter(ENV_FILE.search, untracked):
            files.remove(worktree.tree / name.rstrip("/"))
        nested = {name for name in untracked if name.endswith("/")} - seen
        if not nested:
            return
        seen |= nested
        for name in nested:
            files.remove(worktree.tree / name / ".git")
        untracked = _list_files(git)[1]


def _list_files(git: Git) -> tuple[dict[str, str], list[str]]:
    """Returns the index's gitlinks, and what is untracked.

    Git lists a repository in place of a tracked file only as "killed".
    """
    rows = git("ls-files", "-z", "-t", "-s", "-o", "-k", "--exclude-standard").fields
    links = (
        row.split("\t", 1) for row in rows if row[0] not in "?K" and row.startswith(GITLINK, 2)
    )
    untracked = [row[2:] for row in rows if row[0] in "?K"]
    return {path: entry.split()[2] for entry, path in links}, untracked


def _spare_verbatim(worktree: Worktree, git: Git) -> None:
    """Keeps `git add` from converting the line endings of files that the worker never changed."""
    fields = git("diff-files", "-z").fields
    entries = zip(fields[1::2], (entry[1:].split() for entry in fields[::2]), strict=True)
    # A file behind a link counts as deleted, whatever lies at the link's end.
    touched = ((name, entry) for name, entry in entries if entry[-1] == "M")
    same = [name for name, (mode, _, blob, *_) in touched if worktree.is_verbatim(name, mode, blob)]
    assume_unchanged(git, same)


def _make_readable(worktree: Worktree) -> None:
    for name, status in files.walk(worktree.tree):
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            (worktree.tree / name).chmod(status.st_mode | stat.S_IRUSR)
