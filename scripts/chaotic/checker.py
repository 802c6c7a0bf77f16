"""The promises, each as a search for what would break it."""

from collections.abc import Callable, Iterator

from chaotic.observation import Observation, Tree
from chaotic.workload import DOOMED, SINGLE, Job, role_of


def lost_jobs(seen: Observation) -> Iterator[str]:
    for job_id, key in seen.accepted.items():
        job = seen.jobs.get(job_id)
        due = "failed" if role_of(key) in DOOMED else "succeeded"
        if not job or job["key"] != key:
            yield f"job {job_id} is not in the queue"
        elif job["state"] != due and not (role_of(key) == SINGLE and _was_interrupted(job)):
            yield f"job {job_id} ({key}) is {job['state']}: {job['error_message']}"
    for job_id in seen.jobs.keys() - seen.accepted.keys():
        yield f"job {job_id} was never submitted"


def lost_results(seen: Observation) -> Iterator[str]:
    for job_id, then in seen.acknowledged.items():
        now = seen.jobs.get(job_id)
        if not now or (now["state"], len(now["attempts"])) != (
            then["state"],
            len(then["attempts"]),
        ):
            yield f"job {job_id} was {then['state']}, and changed afterwards"


def false_results(seen: Observation) -> Iterator[str]:
    for job_id, job in seen.jobs.items():
        journal = seen.journals.get(job_id, [])
        started = [attempt for attempt, event, _ in journal if event == "start"]
        launched = {a["number"] for a in job["attempts"] if a["classification"] != "not_launched"}
        if len(started) != len(set(started)) or not launched.issuperset(started):
            yield f"job {job_id} ran in attempts {started}, but the queue knows of {launched}"
        if job["state"] != "succeeded":
            continue
        if not started or (started[-1], "done", "") not in journal:
            yield f"job {job_id} succeeded, but its last worker did not finish"
        published = job["attempts"][-1]["evidence"]["publication"]
        if job["branch"] and seen.pushes.get(job["branch"], [])[-1:] != [published["head"]]:
            yield f"job {job_id} succeeded, but its commit is not on its branch"


def doubled_workers(seen: Observation) -> Iterator[str]:
    for job_id, journal in seen.journals.items():
        for attempt, event, role in journal:
            if event == "overlap":
                yield f"attempt {job_id}.{attempt} began while an earlier {role} process lived"


def repeated_commands(seen: Observation) -> Iterator[str]:
    for job_id, key in seen.accepted.items():
        if role_of(key) == SINGLE and len(_noted(seen, job_id, "start")) > 1:
            yield f"job {job_id} may run once, and ran again"


def shared_services(seen: Observation) -> Iterator[str]:
    for job_id in seen.journals:
        for uses in _noted(seen, job_id, "shared"):
            yield f"job {job_id} was given a service whose count of uses was {uses}"


def unverified_commits(seen: Observation) -> Iterator[str]:
    verified = {
        (seen.accepted.get(job_id), commit)
        for job_id, journal in seen.journals.items()
        for _, event, commit in journal
        if event == "verified"
    }
    for branch, commits in seen.pushes.items():
        yield from (f"{branch} was at {c}" for c in commits if (branch, c) not in verified)


def wrong_trees(seen: Observation) -> Iterator[str]:
    """Finds a pushed tree that is not as a worker left it, or a branch that lacks the last one."""
    for job_id, key in seen.accepted.items():
        left = [tree.split() for tree in _noted(seen, job_id, "tree")]
        commits = seen.pushes.get(key, [])
        for commit in commits:
            allowed = left[-1:] if commit == commits[-1] else left
            if seen.trees[commit] not in allowed:
                odd = sorted(set(seen.trees[commit]).symmetric_difference(*left[-1:] or [[]]))
                yield f"job {job_id} pushed {commit}, which differs from its worker's tree in {odd}"


def garbled_files(seen: Observation) -> Iterator[str]:
    """Finds content that no worker wrote, such as a file that a power cut emptied.

    A later worker would take such a file as it found it, so its tree proves nothing here.
    """
    for job_id, key in seen.accepted.items():
        written = {*seen.base, *_noted(seen, job_id, "meant")}
        for commit in seen.pushes.get(key, []):
            for file in seen.trees[commit]:
                if file not in written and not file.endswith(":executable"):
                    yield f"job {job_id} pushed {file}, which no worker wrote"
            if not _paths(seen.trees[commit]) >= _paths(seen.base) - {"obsolete"}:
                yield f"job {job_id} pushed {commit}, without a file that no worker deleted"


def lost_edits(seen: Observation) -> Iterator[str]:
    """Finds an edit of any attempt that is not on the branch, and that no power cut may cost."""
    at_risk = {(job["id"], n) for cut in seen.cuts for job in cut for n in _unsaved_attempts(job)}
    for job_id, job in seen.jobs.items():
        if job["state"] == "succeeded" and job["branch"] in seen.pushes:
            published = _paths(seen.trees[seen.pushes[job["branch"]][-1]])
            for attempt, event, name in seen.journals.get(job_id, []):
                if event == "edit" and name not in published and (job_id, attempt) not in at_risk:
                    yield f"job {job_id} wrote {name}, which is not on its branch"


def _unsaved_attempts(job: Job) -> list[int]:
    """Returns the attempts since the last one that told the queue of a new checkpoint."""
    unsaved, known = [], {None}
    for attempt in job["attempts"]:
        checkpoint = (attempt["evidence"] or {}).get("checkpoint")
        unsaved = [*unsaved, attempt["number"]] if checkpoint in known else []
        known.add(checkpoint)
    return unsaved


def _was_interrupted(job: Job) -> bool:
    kinds = ("shutdown", "attempt_lost", "lease_lost", "host_fault")
    return job["state"] == "failed" and job["attempts"][-1]["error_kind"] in kinds


def _noted(seen: Observation, job_id: int, event: str) -> list[str]:
    return [subject for _, what, subject in seen.journals.get(job_id, []) if what == event]


def _paths(tree: Tree) -> set[str]:
    return {file.partition(":")[0] for file in tree}


CHECKS: dict[str, Callable[[Observation], Iterator[str]]] = {
    "jobs lost or wrongly ended": lost_jobs,
    "acknowledged results lost": lost_results,
    "results that are untrue": false_results,
    "two live workers for one job": doubled_workers,
    "one-shot commands run again": repeated_commands,
    "services shared": shared_services,
    "unverified commits on the remote": unverified_commits,
    "published trees that are not the worker's": wrong_trees,
    "published files that no worker wrote": garbled_files,
    "edits lost": lost_edits,
    "processes left": lambda seen: iter(seen.processes),
    "crashes of the supervisor": lambda seen: (f"status {code}" for code in seen.crashes),
    "restarts refused for good": lambda seen: (f"status {code}" for code in seen.refused_restarts),
}


def check(seen: Observation) -> dict[str, list[str]]:
    return {name: list(search(seen)) for name, search in CHECKS.items()}
