"""The promises, each as a search for what would break it."""

from collections.abc import Callable, Iterator

from chaotic.observation import Observation
from chaotic.workload import DOOMED, role_of


def lost_jobs(seen: Observation) -> Iterator[str]:
    for job_id, key in seen.accepted.items():
        job = seen.jobs.get(job_id)
        due = "failed" if role_of(key) in DOOMED else "succeeded"
        if not job or job["key"] != key:
            yield f"job {job_id} is not in the queue"
        elif job["state"] != due:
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
        for attempt, event, _ in journal:
            if event == "overlap":
                yield f"attempt {job_id}.{attempt} began while an earlier one still had a process"


def unverified_commits(seen: Observation) -> Iterator[str]:
    verified = {
        (seen.accepted.get(job_id), commit)
        for job_id, journal in seen.journals.items()
        for _, event, commit in journal
        if event == "verified"
    }
    for branch, commits in seen.pushes.items():
        yield from (f"{branch} was at {c}" for c in commits if (branch, c) not in verified)


def lost_edits(seen: Observation) -> Iterator[str]:
    """Every edit of every attempt counts, whether or not a checkpoint was reported for it."""
    for job_id, job in seen.jobs.items():
        if job["state"] == "succeeded":
            for _, event, name in seen.journals.get(job_id, []):
                if event == "edit" and name not in seen.files.get(job["branch"], []):
                    yield f"job {job_id} wrote {name}, which is not on its branch"


CHECKS: dict[str, Callable[[Observation], Iterator[str]]] = {
    "jobs lost or wrongly ended": lost_jobs,
    "acknowledged results lost": lost_results,
    "results that are untrue": false_results,
    "two live workers for one job": doubled_workers,
    "unverified commits on the remote": unverified_commits,
    "edits lost": lost_edits,
    "processes left": lambda seen: iter(seen.processes),
    "crashes of the supervisor": lambda seen: (f"status {code}" for code in seen.crashes),
}


def check(seen: Observation) -> dict[str, list[str]]:
    return {name: list(search(seen)) for name, search in CHECKS.items()}
