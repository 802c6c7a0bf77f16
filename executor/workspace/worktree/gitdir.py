"""This module writes a git directory that borrows objects and shares nothing else."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from executor.process import files
from executor.workspace import lfs
from executor.workspace.commits import Author
from executor.workspace.remote import SHA256_LENGTH, TRACKING

STATE_FILE = re.compile(r"[A-Z_]*(HEAD|AUTOSTASH)|index|sharedindex\.\w+|packed-refs|shallow")
LARGEST_STATE_FILE = 2**28


class Source(NamedTuple):
    """Says where a git directory gets its objects."""

    repository: Path
    objects: list[Path]  # Those of the repository, and any more.
    shallow: Path  # Lists the commits whose parents are missing, if any are.


def create(path: Path, source: Source, head: str) -> None:
    """Makes an empty repository with HEAD detached at `head`, in place of whatever was there."""
    files.remove(path)
    for folder in ("objects/info", "refs/heads", "info"):
        (path / folder).mkdir(parents=True)
    _write(path / "HEAD", f"{head}\n")
    borrow(path, source, head)


def borrow(path: Path, source: Source, head: str) -> None:
    """Points a git directory at its objects, and writes its configuration."""
    # Absolute, since `git rm` and `git mv` move a submodule's git directory.
    folders = (f"{_quoted(str(folder))}\n" for folder in source.objects)
    _write(path / "objects/info/alternates", "".join(folders))
    _write(path / "config", _config(head, source))
    if source.shallow.exists():
        shutil.copyfile(source.shallow, path / "shallow")


def furnish(
    path: Path, head: str, branch: str | None, refs: Mapping[str, str], author: Author
) -> None:
    """Adds what a worker expects of a clone: its branch, `origin/*`, tags and an identity."""
    refs = dict(refs)
    if branch:
        refs[f"refs/heads/{branch}"] = head
        _write(path / "HEAD", f"ref: refs/heads/{branch}\n")
    _write(path / "packed-refs", "".join(f"{commit} {name}\n" for name, commit in refs.items()))
    user = f"[user]\n\tname = {_quoted(author.name)}\n\temail = {_quoted(author.email)}\n"
    # The executor signs afterwards, so the host user's wish to sign must not stop a worker.
    _configure(path, f"{user}[commit]\n\tgpgSign = false\n")


def name_default_branch(path: Path, branch: str) -> None:
    """Points `origin/HEAD` at the remote's default branch."""
    (path / TRACKING).mkdir(parents=True, exist_ok=True)
    _write(path / TRACKING / "HEAD", f"ref: {TRACKING}{branch}\n")


def register(path: Path, name: str, url: str) -> None:
    """Writes what `git submodule init` would."""
    _configure(path, f"[submodule {_quoted(name)}]\n\tactive = true\n\turl = {_quoted(url)}\n")


def fetch_from(path: Path, source: Source) -> None:
    """Makes the source the origin, so that `git fetch` in a submodule needs no credentials."""
    urls = f"\turl = {_quoted(str(source.repository))}\n\tpushurl = {os.devnull}\n"
    _configure(path, f'[remote "origin"]\n{urls}\tfetch = +{TRACKING}*:{TRACKING}*\n')


def exclude(path: Path, patterns: list[str]) -> None:
    _write(path / "info/exclude", "".join(f"{pattern}\n" for pattern in patterns))


@contextmanager
def disarmed(path: Path, head: str, source: Source) -> Iterator[None]:
    """Hides the configuration that a worker may have written, while our git reads its directory."""
    config, hidden = path / "config", path / "config.hidden"
    for name in (hidden.name, "config.worktree", "commondir"):
        files.remove(path / name)
    with suppress(FileNotFoundError):
        config.rename(hidden)
    _write(config, _config(head, source))
    try:
        yield
    finally:
        if os.path.lexists(hidden):
            config.unlink()
            hidden.rename(config)


def shadow(git_dir: Path, copy: Path) -> None:
    """Copies what a running worker's `.git` says of its refs and its index.

    Git replaces each of those files in one step. Links are not followed, and objects are borrowed.
    """
    files.remove(copy)
    (copy / "refs").mkdir(parents=True)
    (copy / "objects").symlink_to(git_dir / "objects")
    for folder, subfolders, names, fd in os.fwalk(git_dir) if files.is_folder(git_dir) else ():
        below = copy / os.path.relpath(folder, git_dir)
        below.mkdir(exist_ok=True)
        if below == copy:
            subfolders[:] = [name for name in subfolders if name.startswith(("refs", "rebase-"))]
            names = [name for name in names if STATE_FILE.fullmatch(name)]
        for name in names:
            with suppress(OSError), files.open_plain(name, fd) as file:
                status = os.fstat(file.fileno())
                (below / name).write_bytes(file.read(min(status.st_size, LARGEST_STATE_FILE)))
                os.utime(below / name, ns=(status.st_atime_ns, status.st_mtime_ns))


def ref_files(path: Path, like: Mapping[str, bytes] | None = None) -> dict[str, bytes] | None:
    """Reads the files in which a git directory keeps its refs, or returns None if it cannot.

    With `like`, it reads only enough to tell whether they are the same as those.
    """
    found = {}
    with suppress(OSError, KeyError):
        if files.is_folder(path) and files.is_folder(path / "objects"):
            for top in ("HEAD", "packed-refs", "refs"):
                for name, status in files.walk(path, top):
                    if not stat.S_ISDIR(status.st_mode):
                        with files.open_plain(path / name) as file:
                            found[name] = file.read(len(like[name]) + 1 if like else -1)
            return found
    return None


def _configure(path: Path, text: str) -> None:
    with (path / "config").open("ab") as config:
        config.write(os.fsencode(text))


def _config(commit: str, source: Source) -> str:
    """Returns a git directory's configuration.

    The length of a commit's id tells its hash function.
    """
    sha256 = len(commit) == SHA256_LENGTH
    return (
        f"[core]\n\trepositoryFormatVersion = {int(sha256)}\n\tbare = false\n"
        + ("[extensions]\n\tobjectFormat = sha256\n" if sha256 else "")
        + "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
        + lfs.filter_config(source.repository)
    )


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _write(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
