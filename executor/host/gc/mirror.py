"""Housekeeping works on a mirror by its folder alone, with no attempt and no remote.

This module holds the git commands for that, and the locking that makes them safe beside attempts.
"""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from executor.process import files
from executor.workspace.git import DAMAGE, bare_environment
from executor.workspace.locks import Lock
from executor.workspace.mirror import FETCHED, PUBLISHED, SUSPECT
from executor.workspace.remote import TRACKING

MOST_OWN_PACKS = 8
REPACK = ("repack", "-q", "-d", "-n", "--no-write-bitmap-index")


@contextmanager
def if_free(path: Path) -> Iterator[Lock | None]:
    """Holds the lock at `path` for the block. Yields None at once if another process has it."""
    lock = Lock(path)
    if not lock.try_acquire():
        yield None
        return
    try:
        yield lock
    finally:
        lock.release()


class StoredMirror:
    """Stands for one repository's folder in the home, with its mirror and its worktrees."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / "mirror.git"
        self.fetched = root / PUBLISHED / FETCHED
        self.worktrees = root / "worktrees"
        self.pruned_stamp = root / "pruned"

    @property
    def object_folders(self) -> list[Path]:
        return [path / "objects" for path in (self.path, self.fetched) if path.exists()]

    def job_refs(self) -> dict[str, str]:
        """Returns the refs that hold jobs' work, each with the name of that work."""
        refs = self._git("for-each-ref", "--format=%(refname)", "refs/executor/").split()
        return {ref: ref.rpartition("/")[2] for ref in refs}

    def bytes_in(self, *revisions: str, repository: Path | None = None) -> int:
        """Returns the disk that is taken by the objects which `rev-list` selects."""
        measure = ("rev-list", "--objects", "--disk-usage", *revisions)
        return int(self._git(*measure, GIT_DIR=repository or self.path))

    def delete_refs(self, refs: Sequence[str]) -> bool:
        """Deletes refs of jobs that no attempt runs. Returns False if a fetch is under way."""
        with if_free(self.root / "mirror.lock") as lock:
            if lock:
                self._clear_packed_refs_drafts()
                for name in refs:
                    (self.path / f"{name}.lock").unlink(missing_ok=True)
                script = "".join(f"delete {ref}\n" for ref in refs)
                self._git("update-ref", "--stdin", stdin=script, holding=lock)
            return bool(lock)

    def repack(self) -> None:
        """Packs loose objects, and merges packs so that they stay few.

        It drops no object, so attempts may go on meanwhile.
        """
        if self.fetched.exists():
            self._git(*REPACK, "--geometric=2", GIT_DIR=self.fetched)
        # Before 2.41, `--geometric` would copy borrowed packs too.
        has_many = len([*self.path.glob("objects/pack/*.pack")]) > MOST_OWN_PACKS
        self._git(*REPACK, "-l", *(("-a", "--keep-unreachable") if has_many else ()))

    def half_written(self) -> list[Path]:
        """Lists the objects and packs that git is writing, or was when it failed."""
        patterns = ("*/tmp_*", "pack/.tmp-*", "../lfs/tmp/*", "../lfs/incomplete/*")
        return [path for folder in self.object_folders for p in patterns for path in folder.glob(p)]

    @contextmanager
    def blocking_new_attempts(self) -> Iterator[Lock | None]:
        """Makes attempts that start during the block wait. The caller must look for earlier ones.

        Yields the mirror's lock, or None if that is taken or nothing was ever fetched.

        Every attempt begins with `fetch`, which takes the mirror's lock unless the mirror's refs
        equal the remote's. So a ref that no remote has sends it to the lock that is held here. If
        we are killed, the next fetch prunes that ref.
        """
        with if_free(self.root / "mirror.lock") as lock:
            commit = self._git("for-each-ref", "--count=1", "--format=%(objectname)", TRACKING)
            if not (lock and commit):
                yield None
                return
            self._clear_packed_refs_drafts()
            barrier = f"{TRACKING}pruning-{os.urandom(8).hex()}"
            self._git("update-ref", barrier, commit, holding=lock)
            try:
                yield lock
            finally:
                self._git("update-ref", "-d", barrier, holding=lock)

    def prune(self, lock: Lock, free_bytes: Callable[[], int]) -> None:
        """Drops the objects that no ref reaches.

        It is safe only within `blocking_new_attempts`, with no attempt under way and no worktree
        owned.
        """
        for marker in self.worktrees.glob("*/git/CHECKED_OUT"):
            if not self._is_reachable(marker.read_text()):
                marker.unlink()  # Its next user then starts from an empty index.
                files.sync(marker.parent)
        if self.fetched.exists():
            # Work may build on a commit that was since pushed away. The mirror takes that over.
            tips = self._git("for-each-ref", "--format=^%(objectname)", GIT_DIR=self.fetched)
            pack = ("pack-objects", "-q", "--all", "--non-empty", f"{self.path}/objects/pack/pack")
            self._git(*pack, stdin="".join(f"{tip}\n" for tip in tips.split()), holding=lock)
        for repository in filter(Path.exists, (self.fetched, self.path)):
            # Loose objects go first, since that needs no room and may make some.
            self._git("prune", "--expire=now", holding=lock, GIT_DIR=repository)
            own = (
                ("--not", "--remotes") if repository == self.path and self.fetched.exists() else ()
            )
            if self.bytes_in("--all", *own, repository=repository) < free_bytes():
                for command in ((*REPACK, "-a", "-l"), ("pack-refs", "--all")):
                    self._git(*command, holding=lock, GIT_DIR=repository)
        if not self.job_refs():
            # With no job's work to keep, these hold only what can be fetched again.
            files.remove(self.path / "lfs")
            files.remove(self.root / "modules")
            files.remove(self.root / PUBLISHED / "modules")
        self.pruned_stamp.touch()

    def _clear_packed_refs_drafts(self) -> None:
        """Removes what a killed git left of `packed-refs`. The mirror's lock must be held."""
        for name in ("packed-refs.lock", "packed-refs.new"):
            for repository in (self.path, self.fetched):
                (repository / name).unlink(missing_ok=True)

    def _is_reachable(self, commit: str) -> bool:
        try:
            return bool(commit) and not self._git("rev-list", "-1", commit, "--not", "--all")
        except ChildProcessError:
            return False

    def _git(self, *args: str, stdin: str = "", holding: Lock | None = None, **env: Path) -> str:
        """Runs git in the mirror, and returns its output.

        It runs in our process group, to be killed with us. If it outlives us, it keeps the lock.
        """
        done = subprocess.run(
            ["git", *args],
            env=bare_environment() | {k: str(v) for k, v in {"GIT_DIR": self.path, **env}.items()},
            cwd=self.root,
            input=stdin.encode(),
            capture_output=True,
            pass_fds=[holding.fd] if holding else [],
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            if DAMAGE.search(said) or "bad object refs/" in said:
                (self.root / SUSPECT).touch()
            raise ChildProcessError(f"git {args[0]} failed in {self.path}: {said}")
        return os.fsdecode(done.stdout).strip()
