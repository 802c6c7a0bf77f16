"""This module works out what CI says of a commit on GitHub.

Three lists bear on that. Check runs and commit statuses are the results. Workflow runs show what
has no result yet, and which results a newer run has replaced.
"""

from collections.abc import Iterator
from operator import itemgetter

from executor.forge.address import segment
from executor.forge.api import Api
from executor.forge.rest import FULL_PAGES, Json, moment
from executor.model.pull import CiCheck, CiState
from executor.model.records import replace

# How a check's id starts. A job of Actions has the same number as its check run.
JOB, CHECK_RUN, STATUS, WORKFLOW_RUN = "job/", "check/", "status/", "run/"
NOT_RUN = ("neutral", "skipped")
STATUS_STATES = {"success": CiState.PASSED, "pending": CiState.PENDING}
BEST_FIRST = (CiState.PASSED, CiState.PENDING, CiState.FAILED)
REFUSAL_LASTS = 3600.0  # Unlike "not modified", each refusal counts against the rate limit.


def read_checks(api: Api, head: str) -> list[CiCheck]:
    """Returns the latest result under each name. Where two share a name, the worse counts."""
    runs = _workflow_runs(api, head)
    newest = {(run["workflow_id"], run["event"], run["head_branch"]): run for run in runs}
    by_suite = None if hides_check_runs(api, head) else _check_runs_by_suite(api, head)
    checks: list[CiCheck] = []
    for run in runs:
        results = None if by_suite is None else by_suite.pop(run.get("check_suite_id"), [])
        if run in newest.values():
            checks += _with_run(run, _jobs(api, run) if results is None else results)
    checks += (check for results in (by_suite or {}).values() for check in results)
    statuses = api.pages(f"/commits/{segment(head)}/status", FULL_PAGES, key="statuses")
    checks += map(_from_status, statuses)
    checks.sort(key=lambda c: (c.name, BEST_FIRST.index(c.state), not c.skipped, not c.cancelled))
    return list({check.name: check for check in checks}.values())


def hides_check_runs(api: Api, head: str) -> bool:
    """Says whether the token is refused check runs, as a fine-grained one is."""

    def is_refused() -> bool:
        return not api.send("GET", _check_runs_of(head), query=FULL_PAGES, allow=[403]).ok

    return api.remembered("hides check runs", REFUSAL_LASTS, is_refused)


def _check_runs_of(head: str) -> str:
    return f"/commits/{segment(head)}/check-runs"


def _workflow_runs(api: Api, head: str) -> list[Json]:
    """Lists a commit's workflow runs, oldest first. A server without Actions answers 404."""
    query = {"head_sha": head, **FULL_PAGES}
    runs = api.pages("/actions/runs", query, key="workflow_runs", allow=[404])
    return sorted(runs, key=itemgetter("id"))


def _check_runs_by_suite(api: Api, head: str) -> dict[int | None, list[CiCheck]]:
    listed = api.pages(_check_runs_of(head), FULL_PAGES, key="check_runs")
    latest: dict[int | None, dict[str, CiCheck]] = {}
    for data in sorted(listed, key=itemgetter("id")):
        is_job = data["app"] and data["app"].get("slug") == "github-actions"
        check = _from_result(data, JOB if is_job else CHECK_RUN, data["output"]["title"])
        latest.setdefault((data["check_suite"] or {}).get("id"), {})[check.name] = check
    return {suite: list(by_name.values()) for suite, by_name in latest.items()}


def _jobs(api: Api, run: Json) -> list[CiCheck]:
    listed = api.pages(f"/actions/runs/{run['id']}/jobs", FULL_PAGES, key="jobs")
    return [_from_result(job, JOB) for job in listed]


def _with_run(run: Json, jobs: list[CiCheck]) -> Iterator[CiCheck]:
    """Yields a run's jobs, and the run itself if it is pending or red and no job says so.

    A run that waits for another, or whose file is broken, has no jobs at all.
    """
    is_going = run["status"] != "completed"
    yield from (replace(job, run=str(run["id"]), run_is_going=is_going) for job in jobs)
    whole = _from_result(run | {"name": run.get("name") or run["path"]}, WORKFLOW_RUN)
    if whole.state not in (CiState.PASSED, *(job.state for job in jobs)):
        yield whole


def _from_result(data: Json, prefix: str, title: str | None = None) -> CiCheck:
    """Converts a check run, a job or a workflow run, which state their results alike."""
    conclusion = data["conclusion"]
    ended = CiState.PASSED if conclusion in ("success", *NOT_RUN) else CiState.FAILED
    return CiCheck(
        name=data["name"],
        state=ended if data["status"] == "completed" else CiState.PENDING,
        id=f"{prefix}{data['id']}",
        url=data["html_url"],
        description=title or conclusion or "",
        skipped=conclusion in NOT_RUN,
        cancelled=conclusion == "cancelled",
        ended_at=moment(data["completed_at"]) if data.get("completed_at") else 0.0,
    )


def _from_status(status: Json) -> CiCheck:
    return CiCheck(
        name=status["context"],
        state=STATUS_STATES.get(status["state"], CiState.FAILED),
        id=f"{STATUS}{status['id']}",
        url=status["target_url"] or None,
        description=status["description"] or "",
    )
