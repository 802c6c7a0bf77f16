"""This module fills the executor's index as `git add -A` would have filled the worker's.

The worker's index says what it staged, but never what is on disk, which is always read afresh.
Wherever the result differs from plain git's, the path is returned with the reason.
"""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from executor.model.evidence import LeftOut, Omission
from executor.process import files
from executor.workspace.git import HOST_FAULTS, Git, GitError, GitTimeout
from executor.workspace.gitmodules import GITLINK
from executor.workspace.mirror import Entry, index_info, parse_changes
from executor.workspace.worktree.nested_repos import listed, settle_gitlinks
from executor.workspace.worktree.tree import ENV_FILE, Staged, Worktree

PORTABLE_NAMES = {"core.protectHFS": "true"}
LARGEST_EXCLUDES = 1 << 20
UNLISTED_FOLDER = re.compile(r"(?m)^warning: could not open directory '(.*)'")


class _Listing(NamedTuple):
    tracked: dict[str, Entry]
    untracked: list[str]  # Not ignored. A repository is listed as its folder, with a slash.
    unlisted: list[str]  # Folders whose path is too long for git to open.


def stage_work(worktree: Worktree, git: Git, modules: Mapping[str, str]) -> list[LeftOut]:
    """Brings the index of `git` from the worker's HEAD to the files on disk.

    `modules` has the commit for each submodule that the executor filled.
    """
    listing, staged = _list_files(worktree, git), worktree.staged()
    at_head = listing.tracked
    wanted = at_head if staged is None else {path: each.entry for path, each in staged.items()}
    both = [at_head] if staged is None else [at_head, wanted]
    links = {p: e.id for each in both for p, e in each.items() if e.mode == GITLINK}
    too_deep = {path for each in both for path in filter(worktree.is_too_deep, each)}
    dropped = sorted((at_head.keys() - wanted - links.keys()) | too_deep.intersection(at_head))
    _remove(git, dropped)
    restaged = {
        path: entry
        for path, entry in (() if staged is None else wanted.items())
        if at_head.get(path) != entry and path not in too_deep and _is_file(worktree, path)
    }
    _start_from(git, {p: e for p, e in restaged.items() if p in at_head or not ENV_FILE.search(p)})
    if settle_gitlinks(worktree, git, links, modules) or links or dropped or restaged:
        listing = _list_files(worktree, git)
    new, left_out = _new_files(worktree, git, listing, at_head)
    new.update(restaged.keys() - listing.tracked.keys())
    too_deep.update(filter(worktree.is_too_deep, new))
    new -= too_deep
    left_out += (LeftOut(path, Omission.REFUSED_NAME) for path in sorted(too_deep))
    edited, deleted = _edits(worktree, git, staged or {})
    gone = [*deleted.values(), *(at_head[path] for path in dropped)]
    for path in sorted(filter(ENV_FILE.search, new - at_head.keys())):
        # A tracked one that was only moved holds nothing that is not published already.
        if not any(worktree.is_verbatim(path, *entry) for entry in gone):
            if not worktree.is_in_use:
                files.remove(worktree.tree / path)
            new.remove(path)
            left_out.append(LeftOut(path, Omission.ENV_FILE))
    _remove(git, deleted)
    return left_out + list(_add(worktree, git, sorted([*edited, *new])))


def _start_from(git: Git, entries: Mapping[str, Entry]) -> None:
    """Enters what the worker staged, with no stamps, so each is then compared with the disk.

    How git converts line endings depends on what the index holds, as after `git mv` or
    `git add --renormalize`. An entry whose content is missing is passed over.
    """
    if entries:
        ids = "".join(f"{entry.id}\n" for entry in entries.values()).encode()
        kinds = git("cat-file", "--batch-check=%(objecttype)", stdin=ids).text.split("\n")
        whole = {
            path: entry
            for (path, entry), kind in zip(entries.items(), kinds, strict=True)
            if kind == "blob" and entry.mode != GITLINK
        }
        git("update-index", "-z", "--index-info", stdin=index_info(whole), config=PORTABLE_NAMES)


def _list_files(worktree: Worktree, git: Git) -> _Listing:
    # Git lists a repository that stands in place of a tracked file only as "killed".
    ask = ("ls-files", "-z", "-t", "-s", "-o", "-k", "--exclude-per-directory=.gitignore")
    output = git(*ask, f"--exclude-from={_own_excludes(worktree)}")
    # Of a folder that it cannot enter, git only warns.
    if "Permission denied" in output.errors:
        raise GitError("ls-files", output.errors)
    rows = output.fields
    entries = (row[2:].split("\t", 1) for row in rows if row[0] not in "?K")
    return _Listing(
        {path: Entry(*entry.split()[:2]) for entry, path in entries},
        [row[2:] for row in rows if row[0] in "?K"],
        UNLISTED_FOLDER.findall(output.errors),
    )


def _own_excludes(worktree: Worktree) -> Path:
    """Writes a file of what the worker added to its `info/exclude`, which began as `keep`."""
    lines, path = list[str](), worktree.own_git / "excluded"
    with suppress(OSError), (worktree.worker_git / "info/exclude").open("rb") as file:
        lines = os.fsdecode(file.read(LARGEST_EXCLUDES)).split("\n")
    kept = set(worktree.keep_patterns)
    path.write_bytes(os.fsencode("\n".join(line for line in lines if line not in kept)))
    return path


def _new_files(
    worktree: Worktree, git: Git, listing: _Listing, at_head: Mapping[str, Entry]
) -> tuple[set[str], list[LeftOut]]:
    """Finds the untracked files that are work. A repository that is no submodule becomes files."""
    kept_under, flattened = _kept_paths(worktree, at_head), set[str]()
    while (
        nested := {
            path
            for path in listing.untracked
            if path.endswith("/") and not (kept_under(path) or worktree.is_too_deep(path))
        }
        - flattened
    ):
        flattened |= nested
        if worktree.is_in_use:  # They are left out, since their `.git` must stay.
            break
        for name in nested:
            files.remove(worktree.tree / name / ".git")
        listing = _list_files(worktree, git)
    tops = {path: kept_under(path) for path in listing.untracked}
    left_out = [
        *(LeftOut(top, Omission.KEPT) for top in sorted(set(filter(None, tops.values())))),
        *(LeftOut(f"{name}.git", Omission.NESTED_REPOSITORY) for name in sorted(flattened)),
        *(
            LeftOut(name, Omission.REFUSED_NAME)
            for name in listing.unlisted
            if not kept_under(name)
        ),
    ]
    return {path for path, top in tops.items() if not top and path not in flattened}, left_out


def _kept_paths(worktree: Worktree, tracked: Iterable[str]) -> Callable[[str], str | None]:
    """Makes a function that returns the kept path under which an untracked file lies, if any.

    A `keep` pattern may name a folder that also holds tracked files, such as `.yarn/`. In there,
    only what setup made is kept, and any other new file is work.
    """
    spec = GitIgnoreSpec.from_lines(worktree.keep_patterns)
    matches, made_by_setup = cache(spec.match_file), cache(worktree.keep.made_by_setup)

    @cache
    def tracked_folders() -> set[str]:
        # A folder still counts after the worker has committed the removal of its last file.
        checked_out = worktree.git("ls-files", "-z").fields
        folders = {path.rpartition("/")[0] for path in (*tracked, *checked_out)}
        return {f"{step}/" for folder in folders for step in _steps(folder)}

    def kept_under(path: str) -> str | None:
        if not matches(path):
            return None
        steps = [*(f"{step}/" for step in _steps(path)[:-1]), path]
        shared = [step for step in steps if step in tracked_folders()]
        untracked = steps[len(shared) :] or [path]
        if any(map(matches, shared)):
            return untracked[0] if untracked[0].rstrip("/") in made_by_setup() else None
        return next(filter(matches, untracked))

    return kept_under


def _steps(path: str) -> list[str]:
    """Lists a path's folders from the top, and then the path itself."""
    return list(accumulate(PurePosixPath(path).parts, "{}/{}".format))


def _is_file(worktree: Worktree, path: str) -> bool:
    """Says whether a path that the worker's index names is a file or link inside the tree."""
    with suppress(OSError):
        is_inside = not path.startswith("/") and worktree.has_folder(os.path.dirname(path))
        return is_inside and not stat.S_ISDIR(os.lstat(worktree.tree / path).st_mode)
    return False


def _edits(
    worktree: Worktree, git: Git, staged: Mapping[str, Staged]
) -> tuple[list[str], dict[str, Entry]]:
    """Returns the tracked files that may have changed, and those that were deleted."""
    edited, verbatim, deleted = list[str](), list[str](), {}
    for path, (old, new) in parse_changes(git("diff-files", "-z").fields):
        if new.exists:
            (verbatim if worktree.is_verbatim(path, *old) else edited).append(path)
        elif not (path in staged and staged[path].is_sparse):
            deleted[path] = old
    # Adding converts a file even if its bytes are the same. That is wanted where the worker touched
    # it, as `git lfs track` does, and would change the line endings of any other unasked.
    return [*edited, *worktree.unstaged(verbatim)], deleted


def _remove(git: Git, paths: Collection[str]) -> None:
    if paths:
        git("update-index", "--force-remove", "-z", "--stdin", stdin=listed(paths))


def _add(worktree: Worktree, git: Git, paths: list[str]) -> Iterator[LeftOut]:
    """Adds files. Git gives up on all for one that it cannot convert, so that one is sought out."""
    if not paths:
        return
    add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
    try:
        added = git(*add, stdin=listed(paths), config=PORTABLE_NAMES)
    except GitError as error:
        is_ours = isinstance(error, GitTimeout) or HOST_FAULTS.search(error.detail)
        if is_ours or "Permission denied" in error.detail:
            raise
        if len(paths) == 1:
            yield _add_verbatim(worktree, git, paths[0])
        else:
            yield from _add(worktree, git, paths[: len(paths) // 2])
            yield from _add(worktree, git, paths[len(paths) // 2 :])
        return
    # Git passes over a name that some file system would take for `.git`.
    if "Ignoring path" in added.errors:
        tracked = set(git("ls-files", "-z").fields)
        yield from (LeftOut(path, Omission.REFUSED_NAME) for path in paths if path not in tracked)


def _add_verbatim(worktree: Worktree, git: Git, path: str) -> LeftOut:
    """Saves a file's bytes as they are, so that the checkpoint has them."""
    file = worktree.tree / path
    try:
        mode = "100755" if file.lstat().st_mode & stat.S_IXUSR else "100644"
    except OSError:
        return LeftOut(path, Omission.REFUSED_NAME)
    id = git("hash-object", "-w", "--no-filters", "--", str(file)).text
    git("update-index", "-z", "--index-info", stdin=index_info({path: Entry(mode, id)}))
    return LeftOut(path, Omission.ATTRIBUTES)
