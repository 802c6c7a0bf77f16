"""A round of housekeeping frees disk by removing each kind of garbage in turn.

A kind of garbage is one function, named in `IN_THE_HOME` or `IN_EACH_MIRROR`. Every step may be
killed at any point, and may run beside attempts.
"""

from collections.abc import Sequence
from pathlib import Path

import filelock

from executor.host.gc import repos
from executor.host.gc.mirror import StoredMirror
from executor.host.gc.round import Account, Round, age
from executor.model.errors import InputError
from executor.phases.database import provide
from executor.queue.protocol import Fate
from executor.sandbox.generations import Generations

BATCH = 200  # Jobs in one transaction, which an exchange may have to wait for.


def collect(round: Round, discard: Sequence[int] = ()) -> Account:
    """Runs one round, after waiting for any other to end, and returns what it freed and kept.

    The saved work of the jobs in `discard` is given up first.
    """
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
    return round.account


def scratch(round: Round) -> None:
    """Removes the scratch folders that ended attempts left behind."""
    for path in _of_ended_attempts(round, round.home.scratch):
        round.remove("scratch folders", path)


def logs_and_artifacts(round: Round) -> None:
    """Removes the logs and artifacts of ended attempts, once they are older than `keep_logs`."""
    for kind, folder in (("logs", round.home.logs), ("artifacts", round.home.artifacts)):
        with round.noting_errors():
            for path in _of_ended_attempts(round, folder):
                if age(path) > round.settings.keep_logs:
                    round.remove(kind, path)


def jobs(round: Round) -> None:
    """Deletes expired jobs from a local queue, but none with an attempt or unsaved work here."""
    if round.settings.queue:
        return  # The server sees to its own.
    spared = _running_jobs(round) | {
        repos.stamp_of(owner.work)[0]
        for mirror in round.mirrors()
        for owner in repos.unsaved_worktrees(mirror).values()
    }
    # A failed job can go only after those that waited for it.
    while _forget_expired(round, spared) and not round.dry_run:
        pass
    round.count("jobs", len(round.forgotten))


def job_homes(round: Round) -> None:
    """Removes a job's HOME once it has long been unchanged. Until then it serves retries."""
    for path in round.home.homes.glob("*"):
        if min(map(age, [path, *path.glob("*")])) > round.settings.keep_logs:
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


def package_cache(round: Round, mirror: StoredMirror) -> None:
    """Removes the cache's unused layers, and all of it with the repository's last worktree."""
    generations = Generations(mirror.root)
    if (mirror.root / "cache").exists():  # Version 0.1.0 let workers write this one.
        round.remove("package caches", mirror.root / "cache")
    if not round.dry_run and not any(path.is_dir() for path in mirror.worktrees.glob("*")):
        generations.forget()
    for layer in generations.unused():
        round.remove("package caches", layer)


def unflushed_cache(round: Round, mirror: StoredMirror) -> None:
    """Flushes the package cache, which a reboot would otherwise cost."""
    if not round.dry_run:
        Generations(mirror.root).flush()


IN_THE_HOME = (scratch, logs_and_artifacts, job_homes, jobs, unpublished_work, databases)
IN_EACH_MIRROR = (
    *(repos.worktrees, package_cache, repos.branch_locks, repos.job_refs, repos.objects),
    unflushed_cache,
)


def _of_ended_attempts(round: Round, folder: Path) -> list[Path]:
    paths, running = list(folder.iterdir()), round.running()
    return [path for path in paths if path.name.removesuffix(".log") not in running]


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
        works.update(owner.work for owner in repos.unsaved_worktrees(mirror).values())
    statuses = repos.job_status_of(round, works)
    ours, to_discard, unpublished = [], set(), round.queue.unpublished()
    for job_id in job_ids:
        named = {work for work in works if repos.stamp_of(work)[0] == job_id}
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
        repos.discard(round, mirror, to_discard)
