"""This module keeps a pristine copy of the `keep` paths, from which a job's edits are undone."""

import os
import stat
from collections.abc import Callable, Container, Iterable
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from executor.config.policy import Policy
from executor.process import files

Fingerprint = tuple[int, ...]
Listing = dict[str, Fingerprint]

FOLDER: Fingerprint = (stat.S_IFDIR,)

_decoder = msgspec.msgpack.Decoder(dict[bytes, Fingerprint])


class Keep:
    """Manages that copy.

    Its manifest says how each file looked in the tree when it matched the copy.
    """

    def __init__(self, tree: Path, root: Path) -> None:
        self._tree = tree
        self._copy = root / "keep"
        self._manifest = root / "keep.manifest"
        self._recipe = root / "keep.recipe"
        self._made_from = root / "keep.commit"
        self._patterns: list[str] = []

    def is_warm(self, policy: Policy) -> bool:
        """Says whether the copy was made by this policy's setup."""
        is_whole = self._manifest.exists() and self._made_from.exists()
        return is_whole and self._recipe.read_bytes() == _recipe(policy)

    @property
    def made_from(self) -> str:
        """Returns the commit that setup made a warm copy from."""
        return self._made_from.read_text()

    def select(self, is_outdated: Callable[[str], bool]) -> set[str]:
        """Returns the entries at and below each kept path for which `is_outdated` holds."""
        spec, selected = GitIgnoreSpec.from_lines(self._patterns), set[str]()
        kept: dict[str, bool] = {}  # Whether each kept folder is outdated.
        for name, fingerprint in sorted(self._read_manifest().items()):
            verdict = kept.get(os.path.dirname(name))
            if verdict is None and spec.match_file(f"{name}/" if fingerprint == FOLDER else name):
                verdict = is_outdated(name)
            if verdict is not None:
                kept[name] = verdict
            if verdict:
                selected.add(name)
        return selected

    def made_by_setup(self) -> Container[str]:
        return self._read_manifest()

    def follow(self, policy: Policy) -> None:
        """Forgets what another policy kept, which is then removed with the other strays."""
        self._patterns = policy.keep
        if not self.is_warm(policy):
            self._manifest.unlink(missing_ok=True)
            self._recipe.write_bytes(_recipe(policy))

    def save(self, strays: Iterable[str], commit: str) -> None:
        """Copies the kept paths as they are now, and trusts them from here on."""
        known, current = self._take_manifest(), self._matching(self._list(strays))
        if not known:
            files.remove(self._copy)
            self._copy.mkdir()
        for name in sorted(known, reverse=True):
            if current.get(name) != known[name]:
                files.remove(self._copy / name)
        for name in sorted(current):
            if current[name] != known.get(name):
                files.copy_entry(self._tree / name, self._copy / name)
        self._made_from.write_text(commit)
        self._write_manifest(current)

    def remove_all_else(self, strays: Iterable[str], outdated: Container[str]) -> None:
        """Removes every stray that is not kept, is outdated, or that a job has touched."""
        known = self._read_manifest()
        for stray in strays:
            if stray not in known or stray in outdated:
                files.remove(self._tree / stray)
                continue
            try:
                listing = self._list([stray])
            except OSError:  # A job can nest folders deeper than a path can name.
                files.remove(self._tree / stray)
                continue
            for name, fingerprint in listing.items():
                is_fit = known.get(name) == fingerprint and name not in outdated
                if not is_fit and self._is_reached_directly(name):
                    files.remove(self._tree / name)

    def restore(self, outdated: Container[str]) -> None:
        """Puts back what is missing. A path that the commit itself holds is left to it."""
        known = self._read_manifest()
        wanted = (name for name in sorted(known) if name not in outdated)
        missing = [name for name in wanted if not os.path.lexists(f"{self._tree}/{name}")]
        for name in missing:
            if self._is_reached_directly(name):
                files.copy_entry(self._copy / name, self._tree / name)
                known[name] = _fingerprint(os.lstat(self._tree / name))
        if missing:
            self._write_manifest(known)

    def _is_reached_directly(self, name: str) -> bool:
        return all(files.is_folder(self._tree / parent) for parent in Path(name).parents)

    def _list(self, strays: Iterable[str]) -> Listing:
        entries = (entry for stray in strays for entry in files.walk(self._tree, stray))
        return {name: _fingerprint(status) for name, status in entries}

    def _matching(self, listing: Listing) -> Listing:
        """Selects the entries that the patterns cover, with the folders that lead to them."""
        spec, kept = GitIgnoreSpec.from_lines(self._patterns), set[str]()
        for name, (mode, *_) in listing.items():
            if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                continue
            path = f"{name}/" if stat.S_ISDIR(mode) else name
            if os.path.dirname(name) in kept or spec.match_file(path):
                kept.add(name)
        tops = [name for name in kept if os.path.dirname(name) not in kept]
        leading = {str(parent) for name in tops for parent in Path(name).parents[:-1]}
        return dict.fromkeys(leading, FOLDER) | {name: listing[name] for name in kept}

    def _read_manifest(self) -> Listing:
        try:
            stored = _decoder.decode(self._manifest.read_bytes())
        except (FileNotFoundError, msgspec.DecodeError):
            return {}
        return {os.fsdecode(name): fingerprint for name, fingerprint in stored.items()}

    def _take_manifest(self) -> Listing:
        """Reads the manifest and removes it, so that a save that is cut short leaves no trusted
        copy.
        """
        known = self._read_manifest()
        self._manifest.unlink(missing_ok=True)
        return known

    def _write_manifest(self, listing: Listing) -> None:
        stored = {os.fsencode(name): fingerprint for name, fingerprint in listing.items()}
        self._manifest.write_bytes(msgspec.msgpack.encode(stored))


def _recipe(policy: Policy) -> bytes:
    # Version 0.1.0 wrote a list here, and may have kept what a worker's code made.
    return msgspec.json.encode({"setup": policy.setup, "keep": policy.keep})


def _fingerprint(status: os.stat_result) -> Fingerprint:
    """Describes a file so that any change shows. A job can set an mtime, but not a ctime."""
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns
