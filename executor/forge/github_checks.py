"""CI on GitHub: check runs, commit statuses, and which of them a branch requires."""

from collections import defaultdict

from executor.forge.http import LOG_TAIL, Api, segment
from executor.forge.rest import Json, reads_replies
from executor.model.pull import CiCheck, CiState

FULL_PAGES: dict[str, str | int] = {"per_page": 100}
PASSING = ("success", "neutral", "skipped")
STATUS_STATES = {"success": CiState.PASSED, "pending": CiState.PENDING}
BEST_FIRST = (CiState.PASSED, CiState.PENDING, CiState.FAILED)

# How a check's id starts. A job of Actions has the same number as its check run.
JOB, CHECK_RUN, STATUS = "job/", "check/", "status/"


class GitHubChecks:
    api: Api

    @reads_replies
    def checks(self, head: str) -> list[CiCheck]:
        """Where two workflows, or a check run and a status, share a name, the worse counts."""
        commit = f"/commits/{segment(head)}"
        runs = self.api.pages(f"{commit}/check-runs", FULL_PAGES, key="check_runs")
        statuses = self.api.pages(f"{commit}/status", FULL_PAGES, key="statuses")
        latest = {
            (run["name"], _suite(run)): run for run in sorted(runs, key=lambda run: run["id"])
        }
        checks = [*map(_from_run, latest.values()), *map(_from_status, statuses)]
        checks.sort(key=lambda check: (check.name, BEST_FIRST.index(check.state)))
        return list({check.name: check for check in checks}.values())

    @reads_replies
    def required_checks(self, base: str) -> list[str]:
        """Only administrators may read a branch's protection, but the branch shows a summary."""
        branch = self.api.send("GET", f"/branches/{segment(base)}", allow=[404])
        protection = branch.json().get("protection", {}) if branch.ok else {}
        classic = protection.get("required_status_checks", {})
        names = set(
            classic.get("contexts", []) if classic.get("enforcement_level") != "off" else []
        )
        # A plan without rulesets answers 403, and a server from before them 404.
        for rule in self.api.pages(
            f"/rules/branches/{segment(base)}", FULL_PAGES, allow=[403, 404]
        ):
            if rule["type"] == "required_status_checks":
                names.update(c["context"] for c in rule["parameters"]["required_status_checks"])
        return sorted(names)

    @reads_replies
    def failure_log(self, check: CiCheck) -> str | None:
        if check.id.startswith(JOB):
            return self.api.tail(f"/actions/jobs/{check.id.removeprefix(JOB)}/logs")
        if check.id.startswith(CHECK_RUN):
            output = self.api.get(f"/check-runs/{check.id.removeprefix(CHECK_RUN)}")["output"]
            return "\n".join(filter(None, [output["summary"], output["text"]]))[-LOG_TAIL:] or None
        return None

    @reads_replies
    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Once for each workflow run. GitHub refuses one that is still going, or too old."""
        by_run = defaultdict(list)
        for check in checks:
            if run := self._workflow_run(head, check):
                by_run[run].append(check.name)
        started = []
        for run, names in by_run.items():
            if self.api.send("POST", f"/actions/runs/{run}/rerun-failed-jobs", allow=[403]).ok:
                started += names
        return started

    def _workflow_run(self, head: str, check: CiCheck) -> int | None:
        """None for a check run that a workflow made through the API, as test reporters do."""
        if not check.id.startswith(JOB):
            return None
        job = self.api.send("GET", f"/actions/jobs/{check.id.removeprefix(JOB)}", allow=[404])
        return job.json()["run_id"] if job.ok and job.json()["head_sha"] == head else None


def _suite(run: Json) -> int | None:
    return (run["check_suite"] or {}).get("id")


def _from_run(run: Json) -> CiCheck:
    ended = CiState.PASSED if run["conclusion"] in PASSING else CiState.FAILED
    is_job = run["app"] and run["app"].get("slug") == "github-actions"
    return CiCheck(
        name=run["name"],
        state=ended if run["status"] == "completed" else CiState.PENDING,
        id=f"{JOB if is_job else CHECK_RUN}{run['id']}",
        url=run["html_url"],
        description=run["output"]["title"] or run["conclusion"] or "",
    )


def _from_status(status: Json) -> CiCheck:
    return CiCheck(
        name=status["context"],
        state=STATUS_STATES.get(status["state"], CiState.FAILED),
        id=f"{STATUS}{status['id']}",
        url=status["target_url"] or None,
        description=status["description"] or "",
    )
