"""This part of housekeeping packs a mirror's objects, and drops those that nothing needs."""

from pathlib import Path

from executor.attempt.record import read_record
from executor.config.settings import DAY, repo_identity
from executor.host.gc.mirror import StoredMirror
from executor.host.gc.round import Round, disk_use
from executor.process import files
from executor.workspace.git import without_credentials
from executor.workspace.mirror import SUSPECT, folder_name


def objects(round: Round, mirror: StoredMirror) -> None:
    """Repacks the mirror, and drops its unreachable objects daily or in a thorough round."""
    what = f"unreachable objects in {mirror.root.name}"
    if round.dry_run:
        if why := _why_in_use(round, mirror):
            round.keep(what, why)
        return
    _remove_half_written(round, mirror)
    before = _object_bytes(mirror)
    try:
        if round.home.free_bytes() > before and not round.short_of_space:
            mirror.repack()
        if (round.thorough or round.age(mirror.pruned_stamp) > DAY) and (
            why := _prune(round, mirror)
        ):
            round.keep(what, why)
    except OSError:
        _remove_half_written(round, mirror)
        raise
    if (freed := before - _object_bytes(mirror)) > 0:
        round.count("mirrors repacked", 1, freed)


def _remove_half_written(round: Round, mirror: StoredMirror) -> None:
    """Removes what a failed git left. An attempt that starts after the listing wrote none of it."""
    paths, is_in_use = mirror.half_written(), _attempt_using(round, mirror)
    for path in paths:
        if not is_in_use or round.age(path) > DAY:
            round.remove("temporary files", path)


def _object_bytes(mirror: StoredMirror) -> int:
    return sum(map(disk_use, mirror.object_folders))


def _prune(round: Round, mirror: StoredMirror) -> str | None:
    """Drops unreachable objects, or returns the reason why it cannot.

    Only the second look for users is proof. The first spares a busy mirror from being blocked.
    """
    if why := _why_in_use(round, mirror):
        return why
    with mirror.blocking_new_attempts() as lock:
        if not lock:
            return "the mirror is being fetched into"
        if not (why := _why_in_use(round, mirror)):
            mirror.prune(lock, round.home.free_bytes)
        return why


def _why_in_use(round: Round, mirror: StoredMirror) -> str | None:
    """Names an attempt or a worktree that may need the unreachable objects, if one does."""
    if attempt := _attempt_using(round, mirror):
        return f"attempt {attempt} may be using the mirror"
    if owner_file := next(mirror.worktrees.glob("*.owner"), None):
        return f"worktree {owner_file.stem} may need them"
    if files.read_if_any(mirror.root / SUSPECT):
        return "a repair may restore checkpoints from them"
    return None


def _attempt_using(round: Round, mirror: StoredMirror) -> str | None:
    """Names an attempt that may be using the mirror, if any.

    A record that cannot be read, or whose repository has no mirror, may mean any mirror.
    """
    for path in round.home.records.glob("*.jsonl"):
        record = read_record(path)
        if record and not record.repo:
            continue
        root = _root_of(round, record.repo) if record and record.repo else mirror.root
        if root == mirror.root or not root.exists():
            return path.stem
    return None


def _root_of(round: Round, repo: str) -> Path:
    identity = repo_identity(round.settings.repo(repo).url)
    return round.home.repos / folder_name(without_credentials(identity))
