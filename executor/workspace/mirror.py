"""A mirror is the executor's own bare copy of a remote.

Work lives there, and only it meets keys. What the remote gave lies in a second repository, whose
objects the mirror borrows. Sandboxes are shown that one alone, so no job reads another's work.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from executor.config.settings import repo_identity
from executor.process import files
from executor.process.scope import Scope
from executor.workspace.git import Git, host_environment, without_credentials
from executor.workspace.locks import Lock, locked

MIRROR_PATIENCE = 1800.0  # Another attempt may be making the first fetch of a large repository.
BRANCH_PATIENCE = 30.0
UNPACK_BELOW = 100  # Objects. Git draws the line between loose files and a pack here too.
PUBLISHED, FETCHED, ALTERNATES = "published", "fetched.git", "objects/info/alternates"
FETCHED_REFS = ("refs/remotes", "refs/tags", "refs/served")
FETCH = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
PACK_HEADER = struct.Struct("!4sII")
# A bad `.gitmodules` must not cost a checkpoint. It is refused where it would be used.
STRICT = "--strict=" + ",".join(f"gitmodules{key}=ignore" for key in ("Url", "Name", "Update"))

# In the mirror's own file, where it outranks the host user's configuration.
CONFIG = """\
[core]
    hooksPath = /dev/null
    fsync = committed
    logAllRefUpdates = false
[gc]
    auto = 0
[maintenance]
    auto = false
[i18n]
    commitEncoding = UTF-8
    logOutputEncoding = UTF-8
[log]
    showSignature = false
[http]
    lowSpeedLimit = 1
    lowSpeedTime = 120
"""


def folder_name(text: str) -> str:
    """Makes a name for a folder that is readable, short and unique to the text."""
    slug = re.sub(r"[^\w-]+", "-", text.rsplit("/", 1)[-1], flags=re.ASCII).strip("-")[:40]
    return f"{slug}-{hashlib.sha256(text.encode(errors='surrogateescape')).hexdigest()[:12]}"


class Entry(NamedTuple):
    """Holds what a tree has at one path."""

    mode: str
    id: str

    @property
    def exists(self) -> bool:
        return bool(self.mode.strip("0"))


class Change(NamedTuple):
    """Holds what two trees have at a path where they differ."""

    old: Entry
    new: Entry


def parse_changes(fields: list[str]) -> Iterator[tuple[str, Change]]:
    """Reads git's raw diff format, as printed with `-z --no-renames`."""
    for row, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = row.strip().removeprefix(":").split()
        yield path, Change(Entry(old_mode, old_id), Entry(new_mode, new_id))


def index_info(entries: Mapping[str, Entry]) -> bytes:
    """Writes entries for `git update-index -z --index-info`. One that does not exist is removed."""
    return os.fsencode("".join(f"{mode} {id}\t{path}\0" for path, (mode, id) in entries.items()))


class Mirror:
    def __init__(
        self,
        scope: Scope,
        repos: Path,
        url: str,
        env: Mapping[str, str],
        within: Path | None = None,
    ) -> None:
        """`within` is the published folder of the repository whose submodule this is."""
        self.url = url
        self.root = repos / folder_name(without_credentials(repo_identity(url)))
        self.path = self.root / "mirror.git"
        # All that a sandbox may read, the submodules' included. It holds no credential.
        self.published = within / "modules" / self.root.name if within else self.root / PUBLISHED
        self.fetched = self.published / FETCHED
        self.lfs_store = self.path / "lfs"
        self.modules = self.root / "modules"  # The mirrors of its submodules.
        self.scope = scope
        self.marks = env  # Variables that every process of the attempt carries.
        (self.root / "branches").mkdir(parents=True, exist_ok=True)
        self.git = Git(scope, self.root, {**host_environment(), **env, "GIT_DIR": str(self.path)})

    @property
    def is_whole(self) -> bool:
        """Says whether both repositories exist. Version 0.1.0 made only the mirror."""
        return self.fetched.exists() and (self.path / ALTERNATES).exists()

    def of_submodule(self, url: str) -> "Mirror":
        return Mirror(self.scope, self.modules, url, self.marks, self.published)

    def reserve(self, branch: str) -> AbstractContextManager[Lock]:
        """Locks a branch against this host's other attempts."""
        path = self.root / "branches" / f"{folder_name(branch)}.lock"
        return locked(self.scope, path, patience=BRANCH_PATIENCE, what=f"branch {branch}")

    @contextmanager
    def changing(self) -> Iterator[Git]:
        """Locks the mirror, and yields a git that keeps the lock for as long as it lives."""
        path = self.root / "mirror.lock"
        with locked(self.scope, path, patience=MIRROR_PATIENCE, what="the mirror") as lock:
            self._clear_stale_locks()
            yield replace(self.git, pass_fds=[lock.fd])

    def create(self, git: Git, object_format: str) -> None:
        """Makes whichever of the two repositories is missing."""
        if not self.fetched.exists():
            draft = self._draft(git, object_format)
            if self.path.exists():
                _copy_fetched_refs(git, self.path, draft)
            self.published.mkdir(parents=True, exist_ok=True)
            draft.rename(self.fetched)
        if not self.path.exists():
            self._draft(git, object_format).rename(self.path)
        # Relative, so that the home can be moved.
        borrowed = os.path.relpath(self.fetched / "objects", self.path / "objects")
        (self.path / ALTERNATES).parent.mkdir(exist_ok=True)
        files.write_durably(self.path / ALTERNATES, f"{borrowed}\n".encode())

    def take_up_fetched(self, git: Git) -> None:
        """Gives the mirror the refs that were fetched. No object is copied."""
        _copy_fetched_refs(git, self.fetched, self.path)

    def _draft(self, git: Git, object_format: str) -> Path:
        draft = self.root / "mirror.new"
        files.remove(draft)
        git.using(GIT_DIR=draft)(
            "init", "--bare", "--template=", f"--object-format={object_format}"
        )
        with (draft / "config").open("a") as config:
            config.write(CONFIG)
        return draft

    def resolve(self, revision: str) -> str | None:
        return self.git("rev-parse", "-q", "--verify", revision, ok=(0, 1)).text or None

    def has(self, commit: str) -> bool:
        return self.resolve(f"{commit}^{{commit}}") is not None

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}").text

    def set_own_ref(self, ref: str, commit: str) -> None:
        """Sets a ref of one job. That needs no lock, since a job runs one attempt at a time."""
        (self.path / f"{ref}.lock").unlink(missing_ok=True)
        self.git("update-ref", ref, commit)

    def descends(self, commit: str, ancestor: str) -> bool:
        """Says whether `commit` is `ancestor` or builds on it."""
        if commit == ancestor:
            return True
        return self.git("merge-base", "--is-ancestor", ancestor, commit, ok=(0, 1)).code == 0

    def merge_base(self, one: str, other: str) -> str | None:
        if one == other:
            return one
        return self.git("merge-base", one, other, ok=(0, 1)).text or None

    def changed_paths(self, old: str, new: str) -> list[str]:
        return list(self.changes(old, new))

    def changes(self, old: str, new: str) -> dict[str, Change]:
        """Compares two commits or trees, by path."""
        diff = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")
        return {} if old == new else dict(parse_changes(self.git(*diff, old, new).fields))

    def tree_with(self, commit: str, entries: Mapping[str, Entry], index: Path) -> str:
        """Makes the tree of a commit with these entries replaced. `index` is a scratch file."""
        index.with_suffix(".lock").unlink(missing_ok=True)
        git = self.git.using(GIT_INDEX_FILE=index)
        git("read-tree", commit)
        git("update-index", "-z", "--index-info", stdin=index_info(entries))
        return git("write-tree").text

    def write_blob(self, content: bytes) -> str:
        return self.git("hash-object", "-w", "--no-filters", "--stdin", stdin=content).text

    def read_file(self, commit: str, path: str) -> bytes | None:
        """Reads a file of a commit, following links inside it. Returns None if there is none."""
        request = os.fsencode(f"{commit}:{path}\n")
        answer = self.git("cat-file", "--batch", "--follow-symlinks", stdin=request).data
        header, _, content = answer.partition(b"\n")
        return None if header.endswith(b" missing") or b" tree " in header else content[:-1]

    def receive(self, pack: Path) -> None:
        """Takes in a pack of objects from a worktree. Each is hashed afresh and checked."""
        with pack.open("rb") as file:
            count = PACK_HEADER.unpack(file.read(PACK_HEADER.size))[2]
        if count >= UNPACK_BELOW:
            self.git("index-pack", "--stdin", STRICT, stdin=pack)
        elif count:
            self.git("unpack-objects", "-q", STRICT, stdin=pack)

    def _clear_stale_locks(self) -> None:
        """Removes git's lock files. We hold the mirror's lock, so a killed git left them."""
        for repository in (self.path, self.fetched):
            stale = [*repository.glob("*.lock"), *repository.glob("packed-refs.new")]
            for fetched in FETCHED_REFS:
                stale += (repository / fetched).rglob("*.lock")
            for path in stale:
                path.unlink()


def _copy_fetched_refs(git: Git, source: Path, target: Path) -> None:
    """Makes the target's fetched refs those of the source, with any objects that it lacks."""
    # Git adds to `shallow` only with objects that it transfers. Older work may need older entries.
    if (source / "shallow").exists():
        lists = filter(Path.exists, (source / "shallow", target / "shallow"))
        ends = sorted({line for path in lists for line in path.read_bytes().splitlines(True)})
        files.write_durably(target / "shallow", b"".join(ends))
    refspecs = (f"+{refs}/*:{refs}/*" for refs in FETCHED_REFS)
    git.using(GIT_DIR=target)(
        *FETCH, "--prune", "--", str(source), *refspecs, config={"protocol.file.allow": "always"}
    )
