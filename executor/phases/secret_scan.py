"""This module keeps secrets out of all that a push would send, not just out of its last tree."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.phases.repository import Branch
from executor.secrets.finder import Finder
from executor.workspace import lfs
from executor.workspace.filters import find_unfiltered


def refuse_leaks(branch: Branch, commit: str, filters: set[str]) -> None:
    """Refuses a commit with a secret, or with a file that skipped one of these git filters."""
    advice = "and rewrite any commit that holds it: a later commit that deletes it is not enough."
    if branch.attempt.secrets and (places := _find_secrets(branch, commit)):
        message = f"A secret is in {some_of(places)}. Take it out, {advice}"
        raise AttemptError(ErrorKind.SECRET_COMMITTED, message)
    optional = branch.policy.optional_filters
    if not filters.difference(["lfs"], optional):
        return
    published = list(filter(None, [branch.base_head, branch.pushed_head]))
    index = branch.attempt.scratch.root / "index"
    if found := find_unfiltered(branch.mirror, commit, published, optional, index):
        named = some_of([f"{path} (filter={name})" for path, name in sorted(found.items())])
        raise AttemptError(
            ErrorKind.UNSTORABLE,
            f"The executor runs no git filter but LFS, so these would be stored unfiltered: "
            f"{named}. Undo each change, {advice} A filter that may be skipped goes in the "
            "policy's `optional_filters`.",
        )


def _find_secrets(branch: Branch, commit: str) -> list[str]:
    """Lists the places that hold a secret, unless the remote already has it at that path."""
    attempt = branch.attempt
    finder, git = attempt.secrets.finder(certain=True), branch.mirror.git
    public = list(filter(None, [branch.base_head, branch.pushed_head]))
    listing = git("rev-list", "--objects", commit, "--not", *public).data
    dump, places = attempt.scratch.root / "objects", set[str]()
    with dump.open("wb") as file:
        batch = "--batch=%(objectname) %(objecttype) %(objectsize) %(rest)"
        git("cat-file", batch, stdin=listing, stdout=file.write)
    for id, kind, path, found in _objects_with_secrets(finder, dump):
        if kind == "commit":
            places.add(f"the message or author of {id[:12]}")
            continue
        names = os.fsencode("".join(f"{head}:{path}\n" for head in public))
        before = git("cat-file", "--batch", stdin=names).data
        if any(text not in before for text in found):
            places.add(path if kind == "blob" else f"a name in {path or '.'}/")
    for oid in lfs.require_objects(branch.mirror, commit, branch.last_trusted):
        with _mapped(lfs.stored(branch.mirror, oid)) as content:
            places.update([f"the LFS object {oid[:12]}"] if finder.spans(content) else [])
    return sorted(places)


def _objects_with_secrets(finder: Finder, dump: Path) -> Iterator[tuple[str, str, str, set[bytes]]]:
    if not dump.stat().st_size:
        return
    with _mapped(dump) as data:
        spans = finder.spans(data)[::-1]
        while spans and (header := data.readline()):
            id, kind, size, path = os.fsdecode(header[:-1]).split(" ", 3)
            begins, found = data.tell(), set()
            data.seek(int(size) + 1, os.SEEK_CUR)
            while spans and spans[-1][0] < data.tell():
                start, end = spans.pop()
                found |= {data[start:end]} if start >= begins else set()
            if found:
                yield id, kind, path, found


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data
