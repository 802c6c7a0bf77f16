"""Finding known secrets in what a push would send: every new commit, not just the last tree."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.phases.repository import Repository
from executor.secrets.finder import Finder
from executor.workspace import lfs


def find_leaks(attempt: Attempt, repo: Repository, commit: str) -> list[str]:
    """Where they are, in words. What the remote already holds at that path is not a leak."""
    finder, git = attempt.secrets.finder(certain=True), repo.mirror.git
    public = list(filter(None, [repo.base_head, repo.pushed_head]))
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
    for oid in lfs.require_objects(repo.mirror, commit, repo.base_head):
        with _mapped(lfs.stored(repo.mirror, oid)) as content:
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
