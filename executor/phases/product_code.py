"""This module reads the product code that a change touches, to see if it tampers with the tests."""

import io
import os
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import PurePosixPath
from posixpath import basename

from executor.phases.tree import LINK
from executor.project import kinds, languages, tampering
from executor.project.tampering import Sign, Source
from executor.workspace.git import Git
from executor.workspace.mirror import Change, Entry

BATCH = "--batch=%(objecttype) %(objectsize)"
TEST_HEADERS = [f":(icase)*{word}*.h*" for word in ("test", "spec", "unity")]


def find_tampering(git: Git, base: str, product: Mapping[str, Change]) -> list[Sign]:
    """Lists the lines of these changed files that tamper with the tests or detect them.

    An ordinary change costs one git command, and one that has no code costs none.
    """
    spoken = {path: found for path in product if (found := languages.language_of(path))}
    sources = _read_sources(git, product, spoken)
    # Code may lie in a file of any name, if other code includes it or links to it.
    loaded = {
        name: source.language
        for path, source in (sources.items() if len(sources) < len(product) else ())
        for name in _loaded_by(product[path].new, source.new)
    }
    others = {p: loaded[n] for p in product.keys() - sources if (n := basename(p)) in loaded}
    sources |= _read_sources(git, product, others)
    extended_in = cache(partial(_frameworks_extended, git, base))
    return tampering.find_tampering(
        sources,
        partial(_defined_by_tests, git, base),
        lambda path: extended_in(PurePosixPath(path).parent),
    )


def _loaded_by(entry: Entry, text: str) -> set[str]:
    return {basename(text)} if entry.mode == LINK else tampering.files_loaded_by(text)


def _read_sources(
    git: Git, changes: Mapping[str, Change], spoken: Mapping[str, languages.Language]
) -> dict[str, Source]:
    texts = _read(git, (entry.id for path in spoken for entry in changes[path]))
    return {
        path: Source(language, *(texts[entry.id] for entry in changes[path]))
        for path, language in spoken.items()
    }


def _defined_by_tests(git: Git, base: str, names: set[str]) -> set[str]:
    """Selects the names that a header among the base's tests defines."""
    search = ("grep", "-lzwF", "--no-color", "-f", "-", base, "--", *TEST_HEADERS)
    hits = git(*search, stdin="\n".join(names).encode(), ok=(0, 1)).fields
    headers = (hit for hit in hits if kinds.TESTS.match_file(hit.partition(":")[2]))
    return names & {n for text in _read(git, headers).values() for n in tampering.defined_in(text)}


def _frameworks_extended(git: Git, base: str, folder: PurePosixPath) -> set[str]:
    """Names the frameworks that the packages around a folder were made for, as of the base."""
    paths = {
        f"{base}:{each / name}": name
        for each in (folder, *folder.parents)
        for name in languages.MANIFESTS
    }
    texts = _read(git, paths).items()
    return {tool for key, text in texts for tool in languages.frameworks_extended(paths[key], text)}


def _read(git: Git, objects: Iterable[str]) -> dict[str, str]:
    """Reads blobs with one command. Whatever is missing or is no blob reads as empty."""
    texts = dict.fromkeys((name for name in objects if "\n" not in name), "")
    if texts:
        names = os.fsencode("".join(f"{name}\n" for name in texts))
        output = io.BytesIO(git("cat-file", BATCH, stdin=names).data)
        for name in texts:
            kind, _, size = output.readline().strip().rpartition(b" ")
            content = output.read(int(size) + 1)[:-1] if size.isdigit() else b""
            texts[name] = content.decode(errors="replace") if kind == b"blob" else ""
    return texts
