"""This module finds damage in a mirror, and clears it away so that a fetch can fill the gaps.

Each fetch glances at the few files that git cannot do without. The whole mirror is read only if
that finds something, or if git has complained. Nothing that can be read is removed, and each step
can be repeated: the `suspect` file stays until the last, and names the refs to restore.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from executor.process import files
from executor.process.tree import boot_id
from executor.workspace.git import OBJECT_ID, Git
from executor.workspace.mirror import (
    ALTERNATES,
    CHECKPOINTS,
    CONFIG,
    LOST,
    REFTABLE_LOCK,
    SUSPECT,
    TITLE,
    Mirror,
    list_refs,
)
from executor.workspace.objects import BLOCK, algorithm_of, kind_if_sound, loose_objects

EVERY_REF = "*"
HEAD = b"ref: refs/heads/main\n"
PACKED_REF = re.compile(rb"(#.*|\^[0-9a-f]{40,64}|[0-9a-f]{40,64} refs/[^\0 ]+)\n")
CHECKED_IN = "checked-in-boot"


def needs_repair(mirror: Mirror) -> bool:
    """Says whether a mirror is to be checked in full. It runs no git, and reads little."""
    repositories = _repositories(mirror)
    if not repositories:
        return False
    if (mirror.root / SUSPECT).exists() or any(map(_lacks_basics, repositories)):
        return True
    if (mirror.path / ALTERNATES).exists() and not (
        mirror.fetched.exists() and files.read_if_any(mirror.path / ALTERNATES)
    ):
        return True
    if files.read_if_any(stamp := mirror.root / CHECKED_IN) == boot_id().encode():
        return False
    # A power cut leaves files empty or short. Git flushes its own, but git-lfs does not.
    _drop_bad_large_files(mirror, since=stamp.stat().st_mtime if stamp.exists() else 0)
    with suppress(OSError):
        stamp.write_text(boot_id())
    return any(True for each in repositories for _ in _empty_files(each))


def clear_damage(mirror: Mirror, git: Git) -> bool:
    """Removes or rewrites whatever is damaged, and says whether the remote must fill any gaps.

    The mirror's lock must be held.
    """
    git, found, known = git.reporting_to(None), False, _object_format(mirror)
    for repository in _repositories(mirror):
        inside = git.using(GIT_DIR=repository)
        found |= _rewrite_basics(inside, repository, known)
        found |= _drop_bad_objects(mirror, inside, repository, known)
    if (mirror.path / ALTERNATES).exists() or mirror.fetched.exists():
        found |= not mirror.is_whole
        mirror.create(git, known, seeded=False)
    for repository in _repositories(mirror):
        inside = git.using(GIT_DIR=repository)
        found |= _drop_bad_refs(mirror, inside, repository)
        found |= bool(inside("rev-list", "--quiet", "--objects", "--all", ok=(0, 128)).code)
    _drop_bad_large_files(mirror, since=0)
    return found


def restore_checkpoints(mirror: Mirror, git: Git) -> None:
    """Points each job's ref at its newest checkpoint that can be read, and drops other bad refs.

    It comes after the fetch, since a checkpoint builds on what the remote has.
    """
    git = git.reporting_to(None)
    refs = list_refs(git, "refs/executor/")
    broken = [ref for ref, commit in refs.items() if not mirror.can_read(commit)]
    _note_lost(mirror, broken)
    for ref in broken:
        git("update-ref", "-d", ref)
    wanted = set(files.read_if_any(mirror.root / SUSPECT).decode().split())
    if not wanted:
        return
    titles = _unpublished_commits(git)
    lost = {commit for commit in titles if not mirror.can_read(commit)}
    files.write_durably(mirror.root / LOST, "\n".join(lost).encode())
    present = refs.keys() - broken
    for commit, title in titles.items():
        ref = CHECKPOINTS + title.removeprefix(TITLE)
        is_wanted = ref in wanted or (EVERY_REF in wanted and re.fullmatch(r".*/\d+-\d+", ref))
        if title.startswith(TITLE) and is_wanted and ref not in present and commit not in lost:
            mirror.set_own_ref(ref, commit)
            present.add(ref)


def opens(git: Git) -> bool:
    """Says whether git takes its folder for a repository, and can read the configuration."""
    return not git.reporting_to(None)("rev-parse", "--git-dir", ok=(0, 128)).code


def declare_sound(mirror: Mirror) -> None:
    (mirror.root / SUSPECT).unlink(missing_ok=True)


def _repositories(mirror: Mirror) -> list[Path]:
    return [path for path in (mirror.fetched, mirror.path) if path.exists()]


def _lacks_basics(repository: Path) -> bool:
    return not (
        b"fsync = committed" in files.read_if_any(repository / "config")
        and files.read_if_any(repository / "HEAD").startswith(b"ref: refs/")
        and (repository / "refs").is_dir()
        and (repository / "objects").is_dir()
        and not (repository / REFTABLE_LOCK).exists()
    )


def _empty_files(repository: Path) -> Iterator[Path]:
    for pattern in ("refs/**/*", "objects/??/*", "objects/pack/pack-*", "reftable/*.ref"):
        for path in repository.glob(pattern):
            with suppress(FileNotFoundError):
                if path.is_file() and not path.stat().st_size and path.suffix != ".lock":
                    yield path


def _object_format(mirror: Mirror) -> str:
    """Tells the hash function by the names of objects and packs."""
    for objects in (each / "objects" for each in _repositories(mirror)):
        for pack in objects.glob("pack/pack-*.pack"):
            return algorithm_of(pack.stem.removeprefix("pack-"))
        for id, _ in loose_objects(objects):
            return algorithm_of(id)
    return "sha1"


def _rewrite_basics(git: Git, repository: Path, object_format: str) -> bool:
    """Writes anew what makes a folder a repository, unless git can use it as it is."""
    if not _lacks_basics(repository) and opens(git):
        return False
    _write_basics(repository, object_format)
    return True


def _write_basics(repository: Path, object_format: str) -> None:
    extensions = "" if object_format == "sha1" else f"\tobjectFormat = {object_format}\n"
    if (repository / "reftable").exists():
        extensions += "\trefStorage = reftable\n"
    config = f"[core]\n\trepositoryFormatVersion = {int(bool(extensions))}\n\tbare = true\n"
    for folder in ("refs", "objects/pack"):
        (repository / folder).mkdir(parents=True, exist_ok=True)
    files.write_durably(repository / "HEAD", HEAD)
    files.write_durably(
        repository / "config", f"{config}[extensions]\n{extensions}{CONFIG}".encode()
    )


def _drop_bad_objects(mirror: Mirror, git: Git, repository: Path, object_format: str) -> bool:
    objects, found = repository / "objects", False
    for id, path in loose_objects(objects):
        with suppress(FileNotFoundError):
            if not kind_if_sound(mirror.scope, id, path):
                path.unlink()
                found = True
    for pack in sorted(objects.glob("pack/pack-*.pack")):
        if all(_is_sealed(mirror, pack.with_suffix(s), object_format) for s in (".pack", ".idx")):
            continue
        with suppress(FileNotFoundError):  # A repack has just replaced it.
            aside, found = _set_aside(mirror, pack), True
            for path in pack.parent.glob(f"{pack.stem}.*"):
                path.unlink()
            if git("index-pack", "--stdin", stdin=aside, ok=range(256)).code:
                git("unpack-objects", "-q", "-r", stdin=aside, ok=range(256))
            aside.unlink()
    # Git makes these again, or does without.
    for pattern in ("pack/*.rev", "pack/multi-pack-index", "info/commit-graph*"):
        for path in objects.glob(pattern):
            files.remove(path)
    if (shallow := repository / "shallow").exists():
        ends = shallow.read_text(errors="replace").split()
        if not all(map(OBJECT_ID.fullmatch, ends)):
            shallow.unlink()
    return found


def _is_sealed(mirror: Mirror, path: Path, object_format: str) -> bool:
    """Says whether a pack or an index ends in the hash of all that comes before."""
    digest = hashlib.new(object_format)
    with suppress(FileNotFoundError), path.open("rb") as file:
        left = path.stat().st_size - digest.digest_size
        while left > 0 and (block := file.read(min(left, BLOCK))):
            digest.update(block)
            left -= len(block)
            mirror.scope.check()
        return file.read() == digest.digest()
    return False


def _set_aside(mirror: Mirror, path: Path) -> Path:
    target = mirror.root / f"damaged-{path.name}"
    files.remove(target)
    return path.rename(target)


def _drop_bad_refs(mirror: Mirror, git: Git, repository: Path) -> bool:
    """Removes the refs that cannot be read, or whose commit is gone."""
    found = False
    for path in repository.glob("refs/*/**/*"):
        if path.is_file() and path.suffix != ".lock":
            content = files.read_if_any(path).decode(errors="replace").strip()
            if path.exists() and not OBJECT_ID.fullmatch(content):
                _note_lost(mirror, [str(path.relative_to(repository))])
                path.unlink()
                found = True
    if (packed := repository / "packed-refs").exists():
        lines = packed.read_bytes().splitlines(keepends=True)
        if not lines or not all(map(PACKED_REF.fullmatch, lines)):
            _note_lost(mirror, [EVERY_REF])
            kept = (line for line in lines if PACKED_REF.fullmatch(line) and line[:1].isalnum())
            files.write_durably(packed, b"# pack-refs with: \n" + b"".join(kept))
            found = True
    table = repository / "reftable"
    if table.exists() and (
        not files.read_if_any(table / "tables.list")
        or git("for-each-ref", "--format=%(refname)", ok=(0, 128)).code
        or any(_empty_files(repository))
    ):
        _note_lost(mirror, [EVERY_REF])
        _set_aside(mirror, table)
        files.remove(repository / "refs")
        _write_basics(repository, _object_format(mirror))
        found = True
    refs = list_refs(git)
    request = "".join(f"{id}\n" for id in refs.values()).encode()
    answers = git("cat-file", "--batch-check", stdin=request).text.splitlines()
    gone = [ref for ref, answer in zip(refs, answers, strict=True) if answer.endswith("missing")]
    if gone:
        _note_lost(mirror, gone)
        script = "".join(f"delete {ref}\n" for ref in gone)
        git("update-ref", "--stdin", stdin=script.encode(errors="surrogateescape"))
    return found or bool(gone)


def _note_lost(mirror: Mirror, refs: list[str]) -> None:
    """Notes jobs' refs that are about to be removed, so that they can be restored."""
    if own := [ref for ref in refs if ref.startswith("refs/executor/") or ref == EVERY_REF]:
        noted = files.read_if_any(mirror.root / SUSPECT).decode().split()
        files.write_durably(mirror.root / SUSPECT, "\n".join([*noted, *own]).encode())


def _unpublished_commits(git: Git) -> dict[str, str]:
    """Returns the subject of each commit that no fetched ref reaches, the latest first."""
    every = git("cat-file", "--batch-all-objects", "--batch-check=%(objectname) %(objecttype)")
    commits = {line.partition(" ")[0] for line in every.text.split("\n") if line.endswith("commit")}
    commits.difference_update(git("rev-list", "--remotes", "--tags").text.split())
    if not commits:
        return {}
    show = ("rev-list", "--no-walk", "--no-commit-header", "--format=%H%x00%ct%x00%P%x00%s")
    listing = git(*show, "--stdin", stdin="\n".join(commits).encode()).text
    rows = [line.split("\0") for line in listing.split("\n")]
    parents = {parent for row in rows for parent in row[2].split()}
    rows.sort(key=lambda row: (int(row[1]), row[0] not in parents), reverse=True)
    return {row[0]: row[3] for row in rows}


def _drop_bad_large_files(mirror: Mirror, since: float) -> None:
    """Removes the LFS objects, written after `since`, that are not what their names say."""
    for path in mirror.lfs_store.glob("objects/*/*/*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            is_new = path.stat().st_mtime >= since - 1
            if is_new and hashlib.file_digest(file, "sha256").hexdigest() != path.name:
                path.unlink()
        mirror.scope.check()
