"""This module keeps large files in the mirror's store, and moves them in and out of it."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.process import files
from executor.workspace.gitmodules import require_readable
from executor.workspace.mirror import Mirror
from executor.workspace.remote import SILENCE, reaching

POINTER = re.compile(
    rb" blob \d+\nversion https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\nsize [1-9]\d*\n"
)
OBJECT_PATH = re.compile(r"lfs/objects/\w\w/\w\w/([0-9a-f]{64})")
ABSENT = re.compile(r"\[404\]|does not exist|missing object|[Oo]bject not found")
LARGEST_POINTER, OBJECTS_PER_PUSH = 1024, 500


def is_installed() -> bool:
    return shutil.which("git-lfs") is not None


def require_installed() -> None:
    if not is_installed():
        message = "The repository uses Git LFS, and git-lfs is not on the supervisor's PATH."
        raise AttemptError(ErrorKind.SETUP_FAILED, message)


def filter_config(server: Path) -> str:
    """Returns the LFS configuration for a worktree, whose only server is a local repository."""
    if not is_installed():
        return ""
    return (
        '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\trequired = true\n'
        "\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n"
        f"[lfs]\n\turl = {server.as_uri()}\n\tskipDownloadErrors = true\n\tstorage = lfs\n"
    )


def download(mirror: Mirror, commit: str, base: str) -> None:
    """Fetches a commit's objects.

    Missing ones are an error only on the base: a worker can mend work.
    """
    if not mirror.lfs_store.exists() or not is_installed():
        return
    try:
        _transfer(mirror, base, "fetch", "--include=", "--exclude=", "origin", commit)
    except AttemptError as error:
        if error.kind is not ErrorKind.REMOTE_UNREACHABLE or not ABSENT.search(error.message):
            raise
        if commit == base:
            message = f"The remote lacks LFS objects of {base}. {error.message}"
            raise AttemptError(ErrorKind.UNFETCHABLE, message) from error


def require_objects(mirror: Mirror, commit: str, base: str) -> list[str]:
    """Lists the objects that unpushed commits point at, and raises if the store lacks any."""
    wanted = _pointers(mirror, commit, "--not", "--remotes") if mirror.lfs_store.exists() else {}
    if not all(stored(mirror, oid).exists() for oid in wanted):
        download(mirror, commit, base)
    if missing := [name for oid, name in wanted.items() if not stored(mirror, oid).exists()]:
        message = f"These are LFS pointers with no object, in some commit: {some_of(missing)}."
        raise AttemptError(ErrorKind.UNFETCHABLE, message)
    return list(wanted)


def upload(mirror: Mirror, commit: str, base: str) -> None:
    """Sends the remote the objects that unpushed commits point at."""
    oids = require_objects(mirror, commit, base)
    for at in range(0, len(oids), OBJECTS_PER_PUSH):
        _transfer(mirror, base, "push", "--object-id", "origin", *oids[at : at + OBJECTS_PER_PUSH])


def collect(mirror: Mirror, git_dir: Path, *, moving: bool = False) -> None:
    """Copies the objects of a worktree's git directory into the store, hashing each afresh.

    `moving` is for the executor's own git directory, whose files no job can hold open.
    """
    if not files.is_folder(git_dir) or not files.is_folder(git_dir / "lfs"):
        return
    for name, status in files.walk(git_dir, "lfs"):
        found = OBJECT_PATH.fullmatch(name)
        if found and stat.S_ISREG(status.st_mode) and not stored(mirror, found[1]).exists():
            _store(git_dir / name, stored(mirror, found[1]), moving)


def _store(source: Path, target: Path, moving: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "draft")
        if moving:
            source.rename(draft)
        else:
            # A worker that is still running may have put a link or a pipe there by now.
            with files.open_plain(source) as original, draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)
        with draft.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != target.name:
                return
            os.fsync(file.fileno())
        draft.rename(target)
    files.sync_folders(target, target.parents[3])


def stored(mirror: Mirror, oid: str) -> Path:
    """Returns the path of an object in the store."""
    return mirror.lfs_store / "objects" / oid[:2] / oid[2:4] / oid


def objects_of(mirror: Mirror, commits: Collection[str]) -> set[str]:
    """Lists the objects that these commits, and the unpushed ones before them, point at."""
    if not mirror.lfs_store.exists():
        return set()
    selections = ((*commits, "--no-walk"), (*commits, "--not", "--remotes"))
    return {oid for revisions in selections for oid in _pointers(mirror, *revisions)}


def _pointers(mirror: Mirror, commit: str, *more: str) -> dict[str, str]:
    """Finds the pointers in what `rev-list` selects, and returns a file's name for each object."""
    small = (f"--filter=blob:limit={LARGEST_POINTER}", "--filter=object:type=blob")
    listing = mirror.git("rev-list", "--objects", *small, commit, *more).data
    names = {id: name for id, _, name in (row.partition(b" ") for row in listing.split(b"\n"))}
    request = b"".join(id + b"\n" for id, name in names.items() if name)
    blobs = mirror.git("cat-file", "--batch", stdin=request).data
    length = len(commit)
    return {
        found[1].decode(): os.fsdecode(names[id])
        for found in POINTER.finditer(blobs)
        if (id := blobs[found.start() - length : found.start()]) in names
    }


def _transfer(mirror: Mirror, base: str, *args: str) -> None:
    """Runs git-lfs against the remote. Only the base's `.lfsconfig` may name another server."""
    config = {
        "remote.origin.url": re.sub(r"^/", "file:///", mirror.url),
        "lfs.storage": mirror.lfs_store.name,  # Relative, as a remote on this host reads it too.
        "lfs.locksverify": "false",
        "lfs.fetchrecentalways": "false",
        "lfs.allowincompletepush": "false",
        "lfs.transfer.maxretries": "2",
    }
    if url := mirror.git("config", f"--blob={base}:.lfsconfig", "lfs.url", ok=(0, 1, 128)).text:
        require_readable(mirror.url, url)
        config["lfs.url"] = url
    # git-lfs reads some objects itself, and does not follow a relative alternate.
    git = mirror.git.borrowing(mirror.fetched / "objects").using(GIT_LFS_FORCE_PROGRESS="1")
    with reaching(mirror, pushing=args[0] == "push"):
        git.reporting_to(None)("lfs", *args, config=config, silence=SILENCE)
