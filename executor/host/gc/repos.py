"""These are the kinds of garbage in a repository's folder: worktrees, locks, refs and objects.

None of them is removed while an attempt may need it, or while it may hold unpublished work.
"""

from collections.abc import Container, Iterable
from pathlib import Path

import msgspec

from executor.attempt.record import read_record
from executor.config.settings import DAY, repo_identity
from executor.host.gc.mirror import StoredMirror, if_free
from executor.host.gc.round import Round, age, disk_use
from executor.model.errors import InputError
from executor.process import files
from executor.queue.protocol import Fate, JobStamp
from executor.workspace.git import without_credentials
from executor.workspace.mirror import folder_name
from executor.workspace.worktree.pool import Owner


def stamp_of(work: str) -> JobStamp:
    """Reverses `work_name`. Any other name gives a job that no queue has."""
    job_id, _, second = work.partition("-")
    return (int(job_id), int(second)) if job_id.isdecimal() and second.isdecimal() else (0, 0)


def job_status_of(round: Round, works: Iterable[str]) -> dict[str, Fate]:
    """Asks the queue whether it has the job of each work, has deleted it, or never had it."""
    stamps = {work: stamp_of(work) for work in works}
    statuses = zip(stamps, round.queue.fates(list(stamps.values())), strict=True)
    return {
        work: Fate.FORGOTTEN if said is Fate.KNOWN and stamps[work][0] in round.forgotten else said
        for work, said in statuses
    }


def unsaved_worktrees(mirror: StoredMirror) -> dict[Path, Owner]:
    """Returns the worktrees that hold work which is in no checkpoint yet, with their owners."""
    owners = {file.with_suffix(""): _owner(file) for file in mirror.worktrees.glob("*.owner")}
    return {root: owner for root, owner in owners.items() if owner and owner.unsaved_since}


def worktrees(round: Round, mirror: StoredMirror) -> None:
    """Removes the worktrees that are unused and hold no unsaved work."""
    for half_removed in mirror.worktrees.glob("*.gone"):
        round.remove("worktrees", half_removed)
    for lock_file in sorted(mirror.worktrees.glob("*.lock")):
        root = lock_file.with_suffix("")
        with if_free(lock_file) as lock:
            if not (lock and _is_garbage(round, root)):
                continue
            gone = root if round.dry_run else _detach(root)
        round.remove("worktrees", gone)


def branch_locks(round: Round, mirror: StoredMirror) -> None:
    """Removes the lock files of branches that have long been unused.

    Each is unlinked while held. Whoever had opened it by then sees that, and opens a new one.
    """
    for path in (mirror.root / "branches").glob("*.lock"):
        if age(path) > round.settings.keep_worktrees:
            with if_free(path) as lock:
                if lock:
                    round.remove("branch locks", path)


def job_refs(round: Round, mirror: StoredMirror) -> None:
    """Deletes the refs of jobs that the queue has deleted. Those of another queue are kept."""
    refs = mirror.job_refs()
    statuses = job_status_of(round, refs.values())
    for work in (work for work, status in statuses.items() if status is Fate.FOREIGN):
        why = "its job is not from this queue, so it may be unpublished"
        round.keep(f"work {work} in {mirror.root.name}", why, stamp_of(work)[0] or None)
    expired = [ref for ref, work in refs.items() if statuses[work] is Fate.FORGOTTEN]
    if not _delete_refs(round, mirror, expired):
        round.keep(f"expired refs in {mirror.root.name}", "the mirror is being fetched into")


def objects(round: Round, mirror: StoredMirror) -> None:
    """Repacks the mirror, and drops its unreachable objects daily or in a thorough round."""
    what, before = f"unreachable objects in {mirror.root.name}", disk_use(mirror.objects)
    if round.dry_run:
        if why := _why_in_use(round, mirror):
            round.keep(what, why)
        return
    mirror.remove_abandoned_packs()
    if round.home.free_bytes() < before:
        round.keep(what, "there is no room to repack the mirror")
        return
    mirror.repack()
    if (round.thorough or age(mirror.pruned_stamp) > DAY) and (why := _prune(round, mirror)):
        round.keep(what, why)
    if (freed := before - disk_use(mirror.objects)) > 0:
        round.count("mirrors repacked", 1, freed)


def discard(round: Round, mirror: StoredMirror, works: Container[str]) -> None:
    """Removes the worktrees and refs that hold `works`, although they are unpublished."""
    for root, owner in unsaved_worktrees(mirror).items():
        if owner.work in works:
            with if_free(root.with_suffix(".lock")) as lock:
                if not lock:
                    raise InputError(f"the worktree {root} is in use; try again")
                round.remove("worktrees", _detach(root))
    if not _delete_refs(round, mirror, [r for r, w in mirror.job_refs().items() if w in works]):
        raise BlockingIOError(f"{mirror.path} is being fetched into; discard again afterwards")


def _delete_refs(round: Round, mirror: StoredMirror, refs: list[str]) -> bool:
    if done := not refs or round.dry_run or mirror.delete_refs(refs):
        round.count("refs", len(refs))
    return done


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
            mirror.prune(lock)
        return why


def _why_in_use(round: Round, mirror: StoredMirror) -> str | None:
    """Names an attempt or a worktree that may need the mirror's unreachable objects, if one does.

    A record that cannot be read, or whose repository has no mirror, may mean any mirror.
    """
    for path in round.home.records.glob("*.jsonl"):
        record = read_record(path)
        if record and not record.repo:
            continue
        root = _root_of(round, record.repo) if record and record.repo else mirror.root
        if root == mirror.root or not root.exists():
            return f"attempt {path.stem} may be using the mirror"
    if owner_file := next(mirror.worktrees.glob("*.owner"), None):
        return f"worktree {owner_file.stem} may need them"
    return None


def _root_of(round: Round, repo: str) -> Path:
    identity = repo_identity(round.settings.repo(repo).url)
    return round.home.repos / folder_name(without_credentials(identity))


def _is_garbage(round: Round, root: Path) -> bool:
    """Says whether a worktree may go. If unsaved work may keep it, the round is told why."""
    owner_file = root.with_suffix(".owner")
    if not owner_file.exists():
        idle = min(age(root), age(root / "git"))
        return root.exists() and (round.short_of_space or idle > round.settings.keep_worktrees)
    owner = _owner(owner_file)
    if owner is None:
        # Unsaved work is recorded atomically, so an empty file is from before any work.
        if owner_file.stat().st_size:
            round.keep(f"worktree {root}", f"{owner_file.name} cannot be read")
        return not owner_file.stat().st_size
    if owner.attempt in round.running():
        return False
    if owner.unsaved_since:
        round.keep(f"worktree {root}", "it holds unsaved work", stamp_of(owner.work)[0])
    return not owner.unsaved_since


def _detach(root: Path) -> Path:
    """Renames a worktree out of the pool in one step, so that no attempt finds half of one."""
    gone = root.with_suffix(".gone")
    files.remove(gone)
    if root.exists():
        root.rename(gone)
    root.with_suffix(".owner").unlink(missing_ok=True)
    return gone


def _owner(file: Path) -> Owner | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Owner)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
