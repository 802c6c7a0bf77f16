"""A round of housekeeping frees disk by removing each kind of garbage in turn.

A kind of garbage is one function, named in `IN_THE_HOME` or `IN_EACH_MIRROR`. Every step may be
killed at any point, and may run beside attempts. Nothing is removed while an attempt may need it,
or while it may hold unpublished work.
"""

from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import filelock

from executor.attempt.scratch import PLAIN_JOBS
from executor.config.home import SMALLEST_RESERVE
from executor.host.builds import unused_builds
from executor.host.gc.mirror import StoredMirror, if_free
from executor.host.gc.objects import objects
from executor.host.gc.round import Account, Round
from executor.model.errors import InputError
from executor.model.job import JobState
from executor.phases.database import provide
from executor.process import files
from executor.queue.protocol import Fate, JobStamp
from executor.sandbox.generations import Generations
from executor.workspace.mirror import CHECKPOINTS
from executor.workspace.worktree.pool import UNREADABLE, Owner, linked_outside, owners, read_owner
from executor.workspace.worktree.snapshot import remove_temporary_files

LARGE = 2**20
BATCH = 200  # Jobs in one transaction, which an exchange may have to wait for.


def collect(round: Round, discard: Sequence[int] = ()) -> Account:
    """Runs one round, after waiting for any other to end, and returns what it freed and kept.

    The saved work of the jobs in `discard` is given up first.
    """
    if not round.dry_run and round.home.free_bytes() < SMALLEST_RESERVE:
        round.home.draw_on_reserve()  # Git needs a little room even to delete.
    with filelock.FileLock(round.home.path / "housekeeping.lock"):
        if discard:
            _discard(round, discard)
        for kind in IN_THE_HOME:
            with round.noting_errors():
                kind(round)
        for mirror_kind in IN_EACH_MIRROR:
            for mirror in round.mirrors():
                with round.noting_errors():
                    mirror_kind(round, mirror)
    if not round.dry_run:
        round.home.keep_reserve()
    return round.account


def scratch(round: Round) -> None:
    """Removes the scratch folders that ended attempts left behind."""
    outside = round.home.work.glob(PLAIN_JOBS) if round.home.work else ()
    for folder in (round.home.scratch, *outside):
        for path in _of_ended_attempts(round, folder):
            round.remove("scratch folders", path)


def logs_and_artifacts(round: Round) -> None:
    """Removes the logs and artifacts of ended attempts, once they are older than `keep_logs`."""
    for kind, folder in (("logs", round.home.logs), ("artifacts", round.home.artifacts)):
        with round.noting_errors():
            for path in _of_ended_attempts(round, folder):
                if round.age(path) > round.settings.keep_logs:
                    round.remove(kind, path)


def refused_reports(round: Round) -> None:
    """Removes the reports that a server refused, once they are older than `keep_jobs`."""
    for path in round.home.refused.glob("*"):
        if round.age(path) > round.settings.keep_jobs:
            round.remove("refused reports", path)


def jobs(round: Round) -> None:
    """Deletes expired jobs from a local queue, but none with an attempt or unsaved work here."""
    if round.settings.queue:
        return  # The server sees to its own.
    spared = _running_jobs(round) | {
        _stamp_of(owner.work)[0]
        for mirror in round.mirrors()
        for owner in _unsaved_worktrees(mirror).values()
    }
    # A failed job can go only after those that waited for it.
    while _forget_expired(round, spared) and not round.dry_run:
        pass
    round.count("jobs", len(round.forgotten))


def builds(round: Round) -> None:
    """Removes the copies of earlier versions, once their last attempts have ended."""
    for path in unused_builds(round.home, round.running):
        round.remove("files of earlier versions", path)


def job_homes(round: Round) -> None:
    """Removes a job's HOME once it has long been unchanged. Until then it serves retries."""
    for path in round.home.homes.glob("*"):
        if min(map(round.age, [path, *path.glob("*")])) > round.settings.keep_logs:
            round.remove("job homes", path)


def unpublished_work(round: Round) -> None:
    """Lists the jobs that are kept because they have unpublished work."""
    for record in map(round.queue.get, round.queue.unpublished()):
        why = f"{record.state}, with unpublished work for {record.job.branch}"
        round.keep(f"job {record.id}", why, record.id)


def databases(round: Round) -> None:
    """Drops the databases of attempts that ended while their server could not be reached."""
    if not round.home.host_id.exists():  # No supervisor has run here.
        return
    repos = round.settings.repos.values()
    for admin_url_file in sorted({repo.database.admin_url_file for repo in repos if repo.database}):
        with round.noting_errors():
            _drop_databases(round, admin_url_file)


def worktrees(round: Round, mirror: StoredMirror) -> None:
    """Removes the worktrees that are unused and hold no unsaved work."""
    for half_removed in mirror.worktrees.glob("*.gone"):
        round.remove("worktrees", half_removed)
    for lock_file in sorted(mirror.worktrees.glob("*.lock")):
        root = lock_file.with_suffix("")
        with if_free(lock_file) as lock:
            if lock and not round.dry_run:
                remove_temporary_files(root)
            if not (lock and _is_garbage(round, root)):
                continue
            gone = root if round.dry_run else _detach(root)
        round.remove("worktrees", gone)
        if round.dry_run and (outside := linked_outside(root)):
            round.remove("worktree files", outside)


def expired_leftovers(round: Round, mirror: StoredMirror) -> None:
    """Removes a succeeded job's files that had no room for a checkpoint, when that would expire."""
    for root, owner in _unsaved_worktrees(mirror).items():
        is_old = round.age(root.with_suffix(".owner")) > round.settings.keep_jobs
        if is_old and not round.dry_run and _has_succeeded_unpublished(round, owner.work):
            _discard_in(round, mirror, {owner.work})


def large_leftovers(round: Round, mirror: StoredMirror) -> None:
    """Lists the succeeded jobs whose files take much room, if claims still wait for some.

    They may be the only copy of what a command made, so only their owner may give them up early.
    """
    if not round.is_still_short():
        return
    for ref, work in mirror.job_refs().items():
        size = mirror.bytes_in(ref, "--not", "--remotes") if ref.startswith(CHECKPOINTS) else 0
        if size > LARGE and _has_succeeded_unpublished(round, work):
            job_id = _stamp_of(work)[0]
            round.keep(f"job {job_id}", f"succeeded, and left {size // 2**20} MiB of files", job_id)


def _has_succeeded_unpublished(round: Round, work: str) -> bool:
    if _job_status_of(round, [work])[work] is not Fate.KNOWN:
        return False
    record = round.queue.get(_stamp_of(work)[0])
    return record.state is JobState.SUCCEEDED and not record.job.traits.publishes


def unreadable_trees(round: Round, mirror: StoredMirror) -> None:
    """Lists the trees that were moved out of a job's way, and removes each with its job."""
    for path in sorted(mirror.root.glob(f"{UNREADABLE}/*")):
        work = path.name.partition(".")[0]
        if _job_status_of(round, [work])[work] is Fate.FORGOTTEN:
            round.remove("worktrees", path)
        else:
            round.keep(f"files in {path}", "git could not read them, and they may hold work")


def worktree_files(round: Round, mirror: StoredMirror) -> None:
    """Removes from the work folder the files of worktrees that are gone."""
    for path in round.home.work.glob(f"{mirror.root.name}/*") if round.home.work else ():
        root = mirror.worktrees / path.name
        with if_free(root.with_suffix(".lock")) as lock:
            if lock and linked_outside(root) != path:
                round.remove("worktree files", path)


def branch_locks(round: Round, mirror: StoredMirror) -> None:
    """Removes the lock files of branches that have long been unused.

    Each is unlinked while held. Whoever had opened it by then sees that, and opens a new one.
    """
    for path in (mirror.root / "branches").glob("*.lock"):
        if round.age(path) > round.settings.keep_worktrees:
            with if_free(path) as lock:
                if lock:
                    round.remove("branch locks", path)


def job_refs(round: Round, mirror: StoredMirror) -> None:
    """Deletes the refs of jobs that the queue has deleted. Those of another queue are kept."""
    refs = mirror.job_refs()
    statuses = _job_status_of(round, refs.values())
    for work in (work for work, status in statuses.items() if status is Fate.FOREIGN):
        why = "its job is not from this queue, so it may be unpublished"
        round.keep(f"work {work} in {mirror.root.name}", why, _stamp_of(work)[0] or None)
    expired = [ref for ref, work in refs.items() if statuses[work] is Fate.FORGOTTEN]
    if not _delete_refs(round, mirror, expired):
        round.keep(f"expired refs in {mirror.root.name}", "the mirror is being fetched into")


def package_cache(round: Round, mirror: StoredMirror) -> None:
    """Removes the cache's unused layers, and all of it with the last worktree or for room."""
    generations = Generations(mirror.root)
    if (mirror.root / "cache").exists():  # Version 0.1.0 let workers write this one.
        round.remove("package caches", mirror.root / "cache")
    has_worktree = any(path.is_dir() for path in mirror.worktrees.glob("*"))
    if not round.dry_run and (not has_worktree or round.is_still_short()):
        generations.forget()
    for layer in generations.unused():
        round.remove("package caches", layer)


def unflushed_cache(round: Round, mirror: StoredMirror) -> None:
    """Flushes the package cache, which a reboot would otherwise cost."""
    if not round.dry_run:
        Generations(mirror.root).flush()


IN_THE_HOME = (
    scratch,
    logs_and_artifacts,
    refused_reports,
    builds,
    job_homes,
    jobs,
    unpublished_work,
    databases,
)
IN_EACH_MIRROR = (
    expired_leftovers,
    worktrees,
    unreadable_trees,
    worktree_files,
    package_cache,
    branch_locks,
    job_refs,
    objects,
    unflushed_cache,
    large_leftovers,
)


def _of_ended_attempts(round: Round, folder: Path) -> list[Path]:
    paths, running = list(folder.iterdir()), round.running()
    attempts = (path.name.removesuffix(".log").removesuffix(".patch") for path in paths)
    return [path for path, attempt in zip(paths, attempts, strict=True) if attempt not in running]


def _drop_databases(round: Round, admin_url_file: str) -> None:
    found = provide.attempts_with_one(admin_url_file, round.home)
    for attempt in sorted(set(found) - round.running()):
        with round.noting_errors():
            if not round.dry_run:
                provide.drop(admin_url_file, round.home, attempt)
            round.count("databases", 1)


def _running_jobs(round: Round) -> set[int]:
    ids = (attempt.partition(".")[0] for attempt in round.running())
    return {int(job_id) for job_id in ids if job_id.isdecimal()}


def _forget_expired(round: Round, spared: set[int]) -> bool:
    """Deletes the expired jobs that are not spared, and says whether there were any."""
    queue, keep, before, last = round.queue, round.settings.keep_jobs, len(round.forgotten), 0
    while batch := queue.expired(keep, after=last, limit=BATCH):
        last, free = batch[-1], [job_id for job_id in batch if job_id not in spared]
        round.forgotten.update(free if round.dry_run else queue.forget(free, keep))
    return len(round.forgotten) > before


def _discard(round: Round, job_ids: Sequence[int]) -> None:
    """Gives up the saved work of these jobs.

    An id means this queue's job. Only if that has no work does it mean the job of an earlier queue
    in this home.
    """
    if busy := _running_jobs(round).intersection(job_ids):
        raise InputError(f"job {min(busy)} still has an attempt on this host")
    works: set[str] = set()
    for mirror in round.mirrors():
        works.update(mirror.job_refs().values())
        works.update(owner.work for owner in _unsaved_worktrees(mirror).values())
    statuses = _job_status_of(round, works)
    ours, to_discard, unpublished = [], set(), round.queue.unpublished()
    for job_id in job_ids:
        named = {work for work in works if _stamp_of(work)[0] == job_id}
        known = {work for work in named if statuses[work] is Fate.KNOWN}
        if known or job_id in unpublished:
            ours.append(job_id)
            to_discard |= known
        elif named:
            to_discard |= named
        else:
            raise InputError(f"job {job_id} has no saved work to discard")
    round.queue.discard(ours)
    for mirror in round.mirrors():
        _discard_in(round, mirror, to_discard)


def _stamp_of(work: str) -> JobStamp:
    """Reverses `work_name`. Any other name gives a job that no queue has."""
    job_id, _, second = work.partition("-")
    return (int(job_id), int(second)) if job_id.isdecimal() and second.isdecimal() else (0, 0)


def _job_status_of(round: Round, works: Iterable[str]) -> dict[str, Fate]:
    """Asks the queue whether it has the job of each work, has deleted it, or never had it."""
    stamps = {work: _stamp_of(work) for work in works}
    statuses = zip(stamps, round.queue.fates(list(stamps.values())), strict=True)
    return {
        work: Fate.FORGOTTEN if said is Fate.KNOWN and stamps[work][0] in round.forgotten else said
        for work, said in statuses
    }


def _unsaved_worktrees(mirror: StoredMirror) -> dict[Path, Owner]:
    """Returns the worktrees that hold work which is in no checkpoint yet, with their owners."""
    return {root: owner for root, owner in owners(mirror.root) if owner.unsaved_since}


def _discard_in(round: Round, mirror: StoredMirror, works: Container[str]) -> None:
    """Removes the worktrees and refs that hold `works`, although they are unpublished."""
    for root, owner in _unsaved_worktrees(mirror).items():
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


def _is_garbage(round: Round, root: Path) -> bool:
    """Says whether a worktree may go. If unsaved work may keep it, the round is told why."""
    owner_file = root.with_suffix(".owner")
    if not owner_file.exists():
        idle = min(round.age(root), round.age(root / "git"))
        return root.exists() and (round.short_of_space or idle > round.settings.keep_worktrees)
    owner = read_owner(root)
    if owner is None:
        # Unsaved work is recorded atomically, so an empty file is from before any work.
        if owner_file.stat().st_size:
            round.keep(f"worktree {root}", f"{owner_file.name} cannot be read")
        return not owner_file.stat().st_size
    if owner.attempt in round.running():
        return False
    if owner.unsaved_since:
        round.keep(f"worktree {root}", "it holds unsaved work", _stamp_of(owner.work)[0])
    return not owner.unsaved_since


def _detach(root: Path) -> Path:
    """Renames a worktree out of the pool in one step, so that no attempt finds half of one."""
    gone = root.with_suffix(".gone")
    files.remove(gone)
    if root.exists():
        root.rename(gone)
    root.with_suffix(".owner").unlink(missing_ok=True)
    return gone
