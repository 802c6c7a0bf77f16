"""This module keeps a pristine copy of the `keep` paths, from which a job's edits are undone."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from executor.config.policy import Policy
from executor.process import files
from executor.process.child import run_tool
from executor.process.scope import Scope
from executor.workspace.worktree.relocation import relocate

Fingerprint = tuple[int, ...]
Listing = dict[str, Fingerprint]

TRACKED_FOLDER: Fingerprint = (stat.S_IFDIR,)  # It only leads to kept paths.
MANY = 32  # Entries. From here on, starting `cp` is quicker than copying each.

_decoder = msgspec.msgpack.Decoder(dict[bytes, Fingerprint])


class Keep:
    """Manages that copy.

    Its manifest says how each file looked in the tree when it matched the copy.
    """

    def __init__(self, tree: Path, root: Path, scope: Scope) -> None:
        self._tree, self._scope = tree, scope
        self._copy = root / "keep"
        self._manifest = root / "keep.manifest"
        self._recipe = root / "keep.recipe"
        self._made_from = root / "keep.commit"
        self._patterns: list[str] = []
        self._known: Listing | None = None  # The manifest, once it has been read.
        self._disturbed = set[str]()  # Folders that no longer have the time that setup left.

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
        for name, (mode, *_) in sorted(self._read_manifest().items()):
            verdict = kept.get(os.path.dirname(name))
            if verdict is None and spec.match_file(f"{name}/" if stat.S_ISDIR(mode) else name):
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
            self._forget()
            self._recipe.write_bytes(_recipe(policy))

    def save(self, strays: Iterable[str], commit: str) -> bool:
        """Copies the kept paths as they are now, and trusts them from here on.

        Says whether the strays hold nothing else.
        """
        known, listing = self._read_manifest(), self._list(strays)
        current = self._matching(listing)
        self._forget()
        if not known:
            files.remove(self._copy)
            self._copy.mkdir()
        changed, stale = set[str](), set[str]()
        for name in sorted(known.keys() | current):
            if not _is_same(current.get(name), known.get(name)) or name.rpartition("/")[0] in stale:
                if name in known:
                    stale.add(name)
                    files.remove(self._copy / name)
                if name in current:
                    changed.add(name)
        others = listing.keys() - current
        mixed = {*files.folders_above(others), *(current.keys() - listing)}
        self._copy_entries(self._tree, self._copy, changed, mixed)
        self._made_from.write_text(commit)
        self._write_manifest(current)
        return not others

    def clone(self, other: "Keep", policy: Policy) -> bool:
        """Takes another worktree's copy as its own, if that can serve here. Says whether it did.

        The two share their files, which are replaced but never written to. The other's owner holds
        no lock for this, but it removes `keep.commit` before it changes anything.
        """
        self.follow(policy)
        with suppress(OSError):
            before = _fingerprint(other._made_from.stat())
            if other.is_warm(policy) and (listing := other._read_manifest()):
                made_from = other.made_from
                files.remove(self._copy)
                run_tool(self._scope, self._copy.parent, "cp", "-al", other._copy, self._copy)
                links = [name for name, (mode, *_) in listing.items() if stat.S_ISLNK(mode)]
                fits = relocate(self._scope, self._copy, links, other._tree, self._tree)
                if fits and _fingerprint(other._made_from.stat()) == before:
                    self._made_from.write_text(made_from)
                    self._write_manifest(listing)
                    return True
        return False

    def remove_all_else(self, strays: Iterable[str], outdated: Container[str]) -> set[str]:
        """Removes every stray that is not kept, is outdated, or that a job has touched.

        Returns the entries that stay.
        """
        known, intact = self._read_manifest(), set[str]()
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
                if name != stray and name.rpartition("/")[0] not in intact:
                    continue  # It went with its folder.
                if name in outdated or not _is_same(saved := known.get(name), fingerprint):
                    files.remove(self._tree / name)
                    self._disturbed.add(name.rpartition("/")[0])
                    continue
                intact.add(name)
                if saved != fingerprint:
                    self._disturbed.add(name)
        return intact

    def restore(self, outdated: Collection[str], intact: set[str]) -> None:
        """Puts back what is missing. A path that the commit itself holds is left to it."""
        known, missing = self._read_manifest(), set[str]()
        for name in sorted(known.keys() - intact - set(outdated)):
            if name.rpartition("/")[0] in missing or (
                not os.path.lexists(f"{self._tree}/{name}") and self._is_reached_directly(name)
            ):
                missing.add(name)
        thinned = files.folders_above(outdated)
        self._copy_entries(self._copy, self._tree, missing, thinned)
        self._disturbed.update(missing, (name.rpartition("/")[0] for name in missing))
        self._restore_folder_times(
            name for name in self._disturbed - thinned if name in intact or name in missing
        )
        self._disturbed.clear()
        if missing:
            restored = {name: _fingerprint(os.lstat(f"{self._tree}/{name}")) for name in missing}
            self._write_manifest(known | restored)

    def _restore_folder_times(self, names: Iterable[str]) -> None:
        """Gives whole folders the times that setup left: npm distrusts any that is newer."""
        for name in names:
            match self._read_manifest()[name]:
                case mode, then if stat.S_ISDIR(mode):
                    os.utime(f"{self._tree}/{name}", ns=(then, then), follow_symlinks=False)

    def _copy_entries(
        self, source: Path, target: Path, names: Iterable[str], mixed: Container[str]
    ) -> None:
        """Copies entries that the target lacks. Only a `mixed` folder holds any not named."""
        top_of: dict[str, str] = {}
        groups = defaultdict[str, list[str]](list)
        for name in sorted(names):
            groups[top := top_of.get(name.rpartition("/")[0], name)].append(name)
            if name not in mixed:
                top_of[name] = top
        for top, group in groups.items():
            if len(group) >= MANY:
                run_tool(
                    self._scope, source, "cp", "-aT", "--reflink=auto", "--", top, target / top
                )
            else:
                for name in group:
                    files.copy_entry(source / name, target / name)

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
        leading = files.folders_above(tops) - {""}
        return {name: listing.get(name, TRACKED_FOLDER) for name in leading | kept}

    def _read_manifest(self) -> Listing:
        if self._known is None:
            self._known = {}
            with suppress(FileNotFoundError, msgspec.DecodeError):
                stored = _decoder.decode(self._manifest.read_bytes())
                self._known = dict(zip(map(os.fsdecode, stored), stored.values(), strict=True))
        return self._known

    def _forget(self) -> None:
        """Stops trusting the copy, so that a change to it which is cut short does no harm."""
        self._known = {}
        self._made_from.unlink(missing_ok=True)
        self._manifest.unlink(missing_ok=True)

    def _write_manifest(self, listing: Listing) -> None:
        stored = {os.fsencode(name): fingerprint for name, fingerprint in listing.items()}
        self._manifest.write_bytes(msgspec.msgpack.encode(stored))
        self._known = listing


def _recipe(policy: Policy) -> bytes:
    # Version 0.1.0 wrote a list here, and may have kept what a worker's code made.
    return msgspec.json.encode({"setup": policy.setup, "keep": policy.keep})


def _is_same(one: Fingerprint | None, other: Fingerprint | None) -> bool:
    """Says whether one entry can stay for the other. A folder's time can be put right in place."""
    return one == other or bool(one and other and stat.S_ISDIR(one[0]) and one[0] == other[0])


def _fingerprint(status: os.stat_result) -> Fingerprint:
    """Describes a file so that any change shows. A job can set an mtime, but not a ctime."""
    if stat.S_ISDIR(status.st_mode):
        # Its owner is let in as it is walked.
        return status.st_mode | stat.S_IRWXU, status.st_mtime_ns
    return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns
