"""The stand-in's statuses, check runs and Actions. `github_state` lists the sources."""

from tests.support.github_loopback import Answer
from tests.support.github_rules import PASSING
from tests.support.github_state import Refusal, State, found


class Ci(State):
    def add_workflow_run(self, head, id, *, workflow=None, event="pull_request", conclusion=None):
        """A run with no jobs waits for another or, with a conclusion, never started. [assumed]"""
        self.workflow_runs[id] = {
            "id": id,
            "check_suite_id": id,
            "workflow_id": workflow or id,
            "name": f"workflow {workflow or id}",
            "event": event,
            "head_sha": head,
            "status": "completed" if conclusion else "queued",
            "conclusion": conclusion,
        }

    def add_check_run(self, head, name, conclusion, *, workflow_run=None, log=None):
        """With a workflow run it is a job of Actions, and with no conclusion it is queued."""
        id, status = next(self.ids), "completed" if conclusion else "queued"
        result = {"id": id, "name": name, "head_sha": head, "status": status}
        result |= {"conclusion": conclusion, "started_at": self.now()}
        result["completed_at"] = conclusion and self.now()
        self.check_runs[id] = result | {
            "app": {"slug": "github-actions" if workflow_run else "other-ci"},
            "output": {"text": None if workflow_run else log},
            "check_suite": {"id": workflow_run or 0},
        }
        if workflow_run:
            if workflow_run not in self.workflow_runs:
                self.add_workflow_run(head, workflow_run)
            self.jobs[id], self.logs[id] = result | {"run_id": workflow_run}, log
            self._conclude(workflow_run)

    def _conclude(self, run):
        ends = [job["conclusion"] for job in self._latest_jobs(run)]
        worst = next((end for end in ends if end not in PASSING), "success") if all(ends) else None
        status = "completed" if worst else "in_progress"
        self.workflow_runs[run] |= {"status": status, "conclusion": worst}

    def _latest_jobs(self, run):
        jobs = (job for job in self.jobs.values() if job["run_id"] == run)
        return list({job["name"]: job for job in jobs}.values())

    def check_runs_at(self, head):
        """Only the most recent of each name is listed [rest], for each suite. [assumed]"""
        runs = (run for run in self.check_runs.values() if run["head_sha"] == head)
        return list({(run["name"], run["check_suite"]["id"]): run for run in runs}.values())

    def results_at(self, head):
        """Gives each name with its result. A workflow's newer run replaces its older. [assumed]"""
        latest = {}
        for run in self.check_runs_at(head):
            workflow = self.workflow_runs.get(run["check_suite"]["id"], {})
            latest[run["name"], workflow.get("workflow_id"), workflow.get("event")] = run
        results = [(run["name"], run["conclusion"]) for run in latest.values()]
        return results + [(name, status["state"]) for name, status in self.statuses[head].items()]

    def repos_get_combined_status_for_ref(self, call):
        """With no statuses, the state is pending. [rest]"""
        statuses = list(self.statuses[call.ref].values())
        states = {status["state"] for status in statuses} or {"pending"}
        state = "failure" if states & {"failure", "error"} else min(states)
        return {"state": state, "total_count": len(statuses), "statuses": call.page_of(statuses)}

    def checks_list_for_ref(self, call):
        runs = self.check_runs_at(call.ref)[::-1]
        return {"total_count": len(runs), "check_runs": call.page_of(runs)}

    def checks_get(self, call):
        return found(self.check_runs.get(call.check_run_id))

    def actions_list_workflow_runs_for_repo(self, call):
        runs = [r for r in reversed(self.workflow_runs.values()) if r["head_sha"] == call.head_sha]
        return {"total_count": len(runs), "workflow_runs": call.page_of(runs)}

    def actions_list_jobs_for_workflow_run(self, call):
        jobs = self._latest_jobs(call.run_id)
        return {"total_count": len(jobs), "jobs": call.page_of(jobs)}

    def actions_get_job_for_workflow_run(self, call):
        return found(self.jobs.get(call.job_id))

    def actions_download_job_logs_for_workflow_run(self, call):
        """Redirects to the log. [rest]"""
        found(self.logs.get(call.job_id))
        return Answer(302, headers={"Location": f"{self.storage}/{call.job_id}"})

    def actions_re_run_workflow_failed_jobs(self, call):
        """Starts the failed jobs again [rest], but not while the run goes on. [assumed]"""
        if found(self.workflow_runs.get(call.run_id))["status"] != "completed":
            raise Refusal(403, "This workflow is already running")
        for job in self._latest_jobs(call.run_id):
            if job["conclusion"] == "failure":
                self.add_check_run(job["head_sha"], job["name"], None, workflow_run=call.run_id)
        return Answer(201, {})
