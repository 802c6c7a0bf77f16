"""A mirror is the executor's own bare copy of a remote.

Work lives there, and only it meets keys. What the remote gave lies in a second repository, whose
objects the mirror borrows. Sandboxes are shown that one alone, so no job reads another's work.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from executor.config.settings import repo_identity
from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from executor.process import files
from executor.process.clock import now
from executor.process.scope import Scope
from executor.workspace.git import (
    DAMAGE,
    OBJECT_ID,
    Git,
    Output,
    host_environment,
    without_credentials,
)
from executor.workspace.locks import Lock, locked

MIRROR_PATIENCE = 1800.0  # Another attempt may be making the first fetch of a large repository.
BRANCH_PATIENCE = 30.0
REFTABLE_PATIENCE = 3.0  # A live git holds the lock on a table of refs for milliseconds.
PUBLISHED, FETCHED, ALTERNATES = "published", "fetched.git", "objects/info/alternates"
FETCHED_REFS = ("refs/remotes", "refs/tags", "refs/served")
FETCH = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
CHECKPOINTS, TITLE = "refs/executor/checkpoints/", "Checkpoint of job "
REFTABLE_LOCK = "reftable/tables.list.lock"
# Files beside a mirror: one asks for it to be checked, and one lists commits found unreadable.
SUSPECT, LOST = "suspect", "lost"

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


class DamagedMirror(AttemptError):
    """Says that git met damaged files in this host's copy of a repository."""

    def __init__(self, mirror: "Mirror", complaint: str) -> None:
        super().__init__(
            ErrorKind.HOST_FAULT,
            f"This host's mirror at {mirror.root} is damaged, and the next attempt repairs it: "
            f"{without_credentials(complaint.strip())}",
        )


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
        variables = {**host_environment(), **env, "GIT_DIR": str(self.path)}
        self.git = Git(scope, self.root, variables, on_trouble=self._name_damage)
        self.login: Mapping[str, str] = {}
        self._flushed_at = time.time()
        # An object never changes, so git is asked nothing twice about objects that ids name.
        self._answers: dict[tuple[str, ...], Output] = {}
        self._trees: dict[str, str] = {}
        self._parents: dict[str, list[str]] = {}

    def suspect(self, _complaint: str = "") -> None:
        """Has the next fetch check the mirror, and repair it if need be."""
        with suppress(OSError):
            (self.root / SUSPECT).touch()

    def _name_damage(self, complaint: str) -> None:
        self.suspect()
        if DAMAGE.search(complaint):
            raise DamagedMirror(self, complaint)

    @property
    def is_whole(self) -> bool:
        """Says whether both repositories exist. Version 0.1.0 made only the mirror."""
        return self.fetched.exists() and (self.path / ALTERNATES).exists()

    def log_in(self, login: Mapping[str, str]) -> None:
        """Gives this mirror's git the variables with which it logs in to a forge."""
        self.login, self.git = login, self.git.using(**login)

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
            self._answers.clear()  # A shallow history may get deeper.
            try:
                yield replace(self.git, pass_fds=[lock.fd])
            except BaseException:
                # Only the lock's holder fetches, so these are what its git left half written.
                for draft in [*self.fetched.glob("objects/*/tmp_*"), self.root / "mirror.new"]:
                    files.remove(draft)
                raise

    def create(self, git: Git, object_format: str, *, seeded: bool = True) -> None:
        """Makes whichever of the two repositories is missing, so that it outlasts a power cut.

        `seeded` fills the fetched one from a mirror of version 0.1.0, which spares a download.
        """
        if not self.fetched.exists():
            draft = self._draft(git, object_format)
            if seeded and self.path.exists():
                _copy_fetched_refs(git, self.path, draft)
            self.published.mkdir(parents=True, exist_ok=True)
            draft.rename(self.fetched)
            files.sync_folders(self.fetched, self.published.parent)
        if not self.path.exists():
            self._draft(git, object_format).rename(self.path)
            files.sync_folders(self.path, self.root.parent.parent)
        # Relative, so that the home can be moved.
        borrowed = os.path.relpath(self.fetched / "objects", self.path / "objects")
        (self.path / ALTERNATES).parent.mkdir(exist_ok=True)
        files.write_durably(self.path / ALTERNATES, f"{borrowed}\n".encode())

    def take_up_fetched(self, git: Git) -> dict[str, str]:
        """Gives the mirror the refs that were fetched, and returns them. No object is copied."""
        _copy_shallow_ends(self.fetched, self.path)
        fetched = list_refs(git.using(GIT_DIR=self.fetched), *FETCHED_REFS)
        ours = list_refs(git, *FETCHED_REFS)
        # Apart, since one transaction cannot replace `a` with `a/b`.
        for script in (
            [f"delete {ref}\n" for ref in ours.keys() - fetched],
            [f"update {ref} {id}\n" for ref, id in fetched.items() - ours.items()],
        ):
            if script:
                git("update-ref", "--stdin", stdin=os.fsencode("".join(script)))
        return fetched

    def take_up_first_fetch(self, git: Git) -> dict[str, str]:
        """Does the same for a mirror that has no refs yet, by packing them into one file.

        Otherwise each would be a file to flush, and to open in every later listing. Later ones are
        not packed here, since jobs write their own refs without the lock.
        """
        git.using(GIT_DIR=self.fetched)("pack-refs", "--all")
        _copy_shallow_ends(self.fetched, self.path)
        files.sync(packed := self.fetched / "packed-refs")
        files.write_durably(self.path / "packed-refs", packed.read_bytes())
        return list_refs(git, *FETCHED_REFS)

    def _draft(self, git: Git, object_format: str) -> Path:
        draft = self.root / "mirror.new"
        files.remove(draft)
        # Refs are plain files whatever the user prefers, so that jobs need no common lock.
        git.using(GIT_DIR=draft, GIT_DEFAULT_REF_FORMAT="files")(
            "init", "--bare", "--template=", f"--object-format={object_format}"
        )
        with (draft / "config").open("a") as config:
            config.write(CONFIG)
        for name in ("config", "HEAD", ""):
            files.sync(draft / name)
        return draft

    def resolve(self, revision: str) -> str | None:
        return self.git("rev-parse", "-q", "--verify", revision, ok=(0, 1)).text or None

    def has(self, commit: str) -> bool:
        if commit.encode() in files.read_if_any(self.root / LOST):
            return self.can_read(commit)
        return self.resolve(f"{commit}^{{commit}}") is not None

    def can_read(self, *commits: str) -> bool:
        """Says whether all is here that these commits need beyond what was fetched."""
        git = self.git.using(GIT_REF_PARANOIA="0").reporting_to(None)
        walk = ("rev-list", "--quiet", "--objects", *commits, "--not", "--remotes")
        return not git(*walk, ok=(0, 128)).code

    def tree_of(self, commit: str) -> str:
        tree = self._trees.get(commit) or self.git("rev-parse", f"{commit}^{{tree}}").text
        self.note_commit(commit, tree, self._parents.get(commit, []))
        return tree

    def note_commit(self, commit: str, tree: str, parents: list[str]) -> None:
        """Remembers what a commit is made of, which spares asking git."""
        if all(map(OBJECT_ID.fullmatch, (commit, tree, *parents))):
            self._trees[commit], self._parents[commit] = tree, parents

    def set_own_ref(self, ref: str, commit: str) -> None:
        """Sets a ref of one job, and returns once the ref and its objects are on the disk.

        That needs no lock, since a job runs one attempt at a time. Git flushes the files that it
        writes, but not the folders that name them.
        """
        with suppress(FileNotFoundError, NotADirectoryError):
            (self.path / f"{ref}.lock").unlink()
        self._clear_reftable_lock(self.path)
        since, self._flushed_at = self._flushed_at - 1, time.time()
        for folder in (self.path / "objects", *os.scandir(self.path / "objects")):
            with suppress(FileNotFoundError):  # A repack removes the folders that it empties.
                if folder.stat().st_mtime >= since:
                    files.sync(os.fspath(folder))
        self.git("update-ref", ref, commit)
        if (self.path / "reftable").exists():
            files.sync(self.path / "reftable")
        else:
            files.sync_folders(self.path / ref, self.path / "refs")

    def made_on(self, parent: str, commit: str) -> bool:
        """Says whether this attempt has itself made the commit, and on that parent."""
        return parent in self._parents.get(commit, ())

    def descends(self, commit: str, ancestor: str) -> bool:
        """Says whether `commit` is `ancestor` or builds on it."""
        if commit == ancestor or self.made_on(ancestor, commit):
            return True
        return self._compare(("merge-base", "--is-ancestor"), ancestor, commit).code == 0

    def merge_base(self, one: str, other: str) -> str | None:
        if one == other or self.made_on(one, other):
            return one
        return self._compare(("merge-base",), one, other).text or None

    def changed_paths(self, old: str, new: str) -> list[str]:
        return list(self.changes(old, new))

    def changes(self, old: str, new: str) -> dict[str, Change]:
        """Compares two commits or trees, by path."""
        diff = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")
        old, new = (self._trees.get(each, each) for each in (old, new))
        return {} if old == new else dict(parse_changes(self._compare(diff, old, new).fields))

    def _compare(self, command: tuple[str, ...], one: str, other: str) -> Output:
        """Runs a command on two revisions, unless its answer is known."""
        question, ok = (*command, one, other), (0, 1) if command[0] == "merge-base" else (0,)
        answer = self._answers.get(question) or self.git(*question, ok=ok)
        if OBJECT_ID.fullmatch(one) and OBJECT_ID.fullmatch(other):
            self._answers[question] = answer
        return answer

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

    def _clear_stale_locks(self) -> None:
        """Removes git's lock files. We hold the mirror's lock, so a killed git left them."""
        for repository in (self.path, self.fetched):
            stale = [*repository.glob("*.lock"), *repository.glob("packed-refs.new")]
            for fetched in FETCHED_REFS:
                stale += (repository / fetched).rglob("*.lock")
            for path in stale:
                path.unlink()
            self._clear_reftable_lock(repository)

    def _clear_reftable_lock(self, repository: Path) -> None:
        """Removes a lock that stays, in a mirror that version 0.1.0 made with a table of refs."""
        lock, give_up = repository / REFTABLE_LOCK, now() + REFTABLE_PATIENCE
        with suppress(FileNotFoundError):
            made = lock.stat().st_ctime_ns
            while now() < give_up:
                self.scope.sleep(0.02)
                if lock.stat().st_ctime_ns != made:
                    return
            for path in lock.parent.glob("*.lock"):
                path.unlink()


def list_refs(git: Git, *prefixes: str) -> dict[str, str]:
    """Returns the id of each ref that starts with one of the prefixes, or of every ref."""
    listing = git("for-each-ref", "--format=%(refname) %(objectname)", *prefixes).text
    return dict(line.split(" ") for line in listing.split("\n") if line)


def _copy_shallow_ends(source: Path, target: Path) -> None:
    """Adds to the target's list of commits without parents. Older work may need older entries."""
    if (source / "shallow").exists():
        lists = filter(Path.exists, (source / "shallow", target / "shallow"))
        ends = sorted({line for path in lists for line in path.read_bytes().splitlines(True)})
        files.write_durably(target / "shallow", b"".join(ends))


def _copy_fetched_refs(git: Git, source: Path, target: Path) -> None:
    """Makes the target's fetched refs those of the source, with any objects that it lacks."""
    _copy_shallow_ends(source, target)
    refspecs = (f"+{refs}/*:{refs}/*" for refs in FETCHED_REFS)
    git.using(GIT_DIR=target)(
        *FETCH, "--prune", "--", str(source), *refspecs, config={"protocol.file.allow": "always"}
    )
