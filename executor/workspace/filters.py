"""This module finds files that were stored without the filter that their attributes ask for.

The executor's git runs no filter but LFS, since any other is a program that a job could choose. A
file under `filter=git-crypt` would therefore be stored, and pushed, in clear.
"""

import os
from collections.abc import Container, Iterable
from pathlib import Path

from executor.workspace.mirror import Change, Mirror, parse_changes


def find_unfiltered(
    mirror: Mirror, commit: str, published: list[str], optional: Container[str], index: Path
) -> dict[str, str]:
    """Returns the filter that each file in the unpushed commits has gone without.

    Content that the `published` heads already hold under a filter is as it should be, as when such
    a file is moved or its commit rebased. The first of those is the base.
    """
    written = [
        (p, new.id) for p, (_, new) in _log(mirror, commit, "--not", "--remotes") if new.exists
    ]
    filters = _filters(mirror, [published[0], commit], (path for path, _ in written), index)
    needed = [
        (path, id) for path, id in written if path in filters and filters[path] not in optional
    ]
    if not needed:
        return {}
    known = [(path, new.id) for path, (_, new) in _log(mirror, *published, f"^{published[0]}")]
    for head in (published[0], mirror.merge_base(published[0], commit) or published[0]):
        rows = (row.split("\t", 1) for row in mirror.git("ls-tree", "-r", "-z", head).fields)
        known += ((path, entry.split()[2]) for entry, path in rows)
    known_filters = _filters(mirror, published, (path for path, _ in known), index)
    proper = {(id, known_filters.get(path)) for path, id in known}
    return {path: filters[path] for path, id in needed if (id, filters[path]) not in proper}


def _log(mirror: Mirror, *revisions: str) -> Iterable[tuple[str, Change]]:
    raw = ("--raw", "-z", "--no-abbrev", "--no-renames", "--root", "--diff-merges=first-parent")
    return parse_changes(mirror.git("log", "--format=", *raw, *revisions, "--").fields)


def _filters(
    mirror: Mirror, commits: list[str], paths: Iterable[str], index: Path
) -> dict[str, str]:
    """Returns the filter, other than LFS, that any of these commits names for each path."""
    git, found = mirror.git.using(GIT_INDEX_FILE=index), {}
    request = os.fsencode("".join(f"{path}\0" for path in set(paths)))
    for commit in commits:
        git("read-tree", commit)
        ask = ("check-attr", "--cached", "-z", "--stdin", "filter")
        fields = git(*ask, stdin=request, config={"core.attributesFile": os.devnull}).fields
        for path, name in zip(fields[::3], fields[2::3], strict=True):
            if name not in ("unspecified", "unset", "set", "lfs"):
                found[path] = name
    return found
