"""Writing a git directory that borrows the mirror's objects and shares nothing else."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from executor.process import files
from executor.workspace.commits import Author
from executor.workspace.mirror import Mirror
from executor.workspace.remote import SHA256_LENGTH


def create(path: Path, mirror: Mirror, head: str) -> None:
    """An empty repository with HEAD detached at `head`, in place of whatever was there."""
    files.remove(path)
    for folder in ("objects/info", "refs/heads", "info"):
        (path / folder).mkdir(parents=True)
    # Relative, since the alternates file has no way to spell every absolute path.
    objects = os.path.relpath(mirror.path / "objects", path / "objects")
    _write(path / "objects/info/alternates", f"{objects}\n")
    _write(path / "HEAD", f"{head}\n")
    _write(path / "config", _config(head))
    if (mirror.path / "shallow").exists():
        shutil.copyfile(mirror.path / "shallow", path / "shallow")


def furnish(
    path: Path, head: str, branch: str | None, refs: Mapping[str, str], author: Author
) -> None:
    """What a worker expects of a clone: its branch, `origin/*`, tags and an identity."""
    refs = dict(refs)
    if branch:
        refs[f"refs/heads/{branch}"] = head
        _write(path / "HEAD", f"ref: refs/heads/{branch}\n")
    _write(path / "packed-refs", "".join(f"{commit} {name}\n" for name, commit in refs.items()))
    user = f"[user]\n\tname = {_quoted(author.name)}\n\temail = {_quoted(author.email)}\n"
    # The executor signs afterwards, so the host user's wish to sign must not stop a worker.
    _write(path / "config", f"{_config(head)}{user}[commit]\n\tgpgSign = false\n")


def exclude(path: Path, patterns: list[str]) -> None:
    _write(path / "info/exclude", "".join(f"{pattern}\n" for pattern in patterns))


def disarm(path: Path, head: str) -> None:
    """Replace the configuration that a worker may have written, before git reads it."""
    for name in ("config", "config.worktree", "commondir"):
        files.remove(path / name)
    _write(path / "config", _config(head))


def _config(commit: str) -> str:
    """The length of any commit's id tells the repository's hash function."""
    sha256 = len(commit) == SHA256_LENGTH
    return (
        f"[core]\n\trepositoryFormatVersion = {int(sha256)}\n\tbare = false\n"
        + "[extensions]\n\tobjectFormat = sha256\n" * sha256
        + "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
    )


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _write(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
