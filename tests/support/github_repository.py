"""What one repository on GitHub answers. Each method that is named for an operation serves it."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.github_loopback import Answer

OWNER, NAME = "acme", "widgets"
ROLES = {"executor": "write", "writer": "write", "reader": "read", "outsider": "read"}
MOMENT = "2020-01-01T00:00:00Z"


class Refusal(Exception):
    def __init__(self, status, message, **more):
        self.answer = Answer(status, {"message": message, **more})


@dataclass
class PullRequest:
    number: int
    title: str
    body: str | None
    branch: str
    base: str
    draft: bool = False
    from_fork: bool = False
    closed_at_head: str | None = None
    merge_commit: str | None = None
    judged: tuple = ()  # The base and head for which `mergeable` has been worked out.
    reviews: list = field(default_factory=list)
    comments: list = field(default_factory=list)


class Repository:
    def __init__(self, remote, site, storage):
        self.remote, self.storage = remote, storage
        self.url = f"{site}/{OWNER}/{NAME}"
        self.numbers, self.ids = itertools.count(1), itertools.count(1000)
        self.issues, self.pulls, self.check_runs, self.jobs, self.logs = {}, {}, {}, {}, {}
        self.statuses = defaultdict(dict)
        self.protections, self.rulesets = {}, {}
        self.has_paid_plan = True
        self.merge_methods = {"merge", "squash", "rebase"}

    def repos_get(self, call):
        role = {"admin": False, "pull": True, "push": ROLES[call.user] == "write"}
        return {"id": 1, "full_name": f"{OWNER}/{NAME}", "permissions": role}

    def repos_get_collaborator_permission_level(self, call):
        return {"permission": _found(ROLES.get(call.username))}

    def repos_get_branch(self, call):
        _found(self.remote.head(call.branch))
        names = self.protections.get(call.branch, [])
        required = {"enforcement_level": "everyone" if names else "off", "contexts": names}
        return {"name": call.branch, "protection": {"required_status_checks": required}}

    def repos_get_branch_rules(self, call):
        if not self.has_paid_plan:
            raise Refusal(403, "Upgrade to GitHub Pro or make this repository public.")
        if call.branch not in self.rulesets:
            return []
        parameters = {
            "required_status_checks": [{"context": name} for name in self.rulesets[call.branch]],
            "strict_required_status_checks_policy": False,
        }
        return [{"type": "deletion"}, {"type": "required_status_checks", "parameters": parameters}]

    def issues_get(self, call):
        return _found(self.issues.get(call.issue_number))

    def repos_get_combined_status_for_ref(self, call):
        statuses = list(self.statuses[call.ref].values())
        states = {status["state"] for status in statuses} or {"pending"}
        state = "failure" if states & {"failure", "error"} else min(states)
        return {"state": state, "total_count": len(statuses), "statuses": call.page_of(statuses)}

    def checks_list_for_ref(self, call):
        runs = [run for run in reversed(self.check_runs.values()) if run["head_sha"] == call.ref]
        return {"total_count": len(runs), "check_runs": call.page_of(runs)}

    def checks_get(self, call):
        return _found(self.check_runs.get(call.check_run_id))

    def actions_get_job_for_workflow_run(self, call):
        return _found(self.jobs.get(call.job_id))

    def actions_download_job_logs_for_workflow_run(self, call):
        _found(self.logs.get(call.job_id))
        return Answer(302, headers={"Location": f"{self.storage}/{call.job_id}"})

    def actions_re_run_workflow_failed_jobs(self, call):
        runs = [self.check_runs[id] for id, j in self.jobs.items() if j["run_id"] == call.run_id]
        if any(run["status"] != "completed" for run in runs):
            raise Refusal(403, "This workflow is already running")
        for run in runs:
            if run["conclusion"] == "failure":
                self.add_check_run(run["head_sha"], run["name"], None, workflow_run=call.run_id)
        return Answer(201, {})

    def add_check_run(self, head, name, conclusion, *, workflow_run=None, log=None):
        """With a workflow run it is a job of Actions, and with no conclusion it is queued."""
        id = next(self.ids)
        self.check_runs[id] = {
            "id": id,
            "name": name,
            "head_sha": head,
            "status": "completed" if conclusion else "queued",
            "conclusion": conclusion,
            "app": {"slug": "github-actions" if workflow_run else "other-ci"},
            "output": {"text": None if workflow_run else log},
            "check_suite": {"id": workflow_run or 0},
        }
        if workflow_run:
            self.jobs[id] = {"id": id, "run_id": workflow_run, "head_sha": head}
            self.logs[id] = log

    def pulls_list(self, call):
        pulls = [p for p in reversed(self.pulls.values()) if call.head == f"{OWNER}:{p.branch}"]
        shown = [self._shown(pull) for pull in pulls]
        return call.page_of([pull for pull in shown if call.state in ("all", pull["state"])])

    def pulls_get(self, call):
        return self._in_full(self._pull(call))

    def pulls_create(self, call):
        branch, base, draft = call.body["head"], call.body["base"], call.body.get("draft", False)
        if not self.remote.head(branch) or not self.remote.head(base):
            raise _invalid("No such head or base")
        if any((p.branch, p.closed_at_head) == (branch, None) for p in self.pulls.values()):
            raise _invalid(f"A pull request already exists for {OWNER}:{branch}.")
        if not self.remote.git("rev-list", f"refs/heads/{base}..refs/heads/{branch}"):
            raise _invalid(f"No commits between {base} and {branch}")
        if draft and not self.has_paid_plan:
            raise _invalid("Draft pull requests are not supported in this repository.")
        title, body = call.body["title"], call.body.get("body") or None
        if len(title) > 256:
            raise _invalid("title is too long (maximum is 256 characters)")
        pull = PullRequest(next(self.numbers), title, body, branch, base, draft)
        self.pulls[pull.number] = pull
        return Answer(201, self._in_full(pull))

    def pulls_update(self, call):
        pull = self._pull(call)
        if not self.remote.head(base := call.body.get("base", pull.base)):
            raise _invalid("Proposed base branch was not found")
        pull.base, pull.body = base, call.body.get("body", pull.body)
        return self._in_full(pull)

    def pulls_list_reviews(self, call):
        return call.page_of(self._pull(call).reviews)

    def pulls_list_review_comments(self, call):
        return call.page_of(self._pull(call).comments)

    def pulls_merge(self, call):
        pull, method = self._pull(call), call.body.get("merge_method", "merge")
        base, head = self.remote.head(pull.base), self.head_of(pull)
        if call.body.get("sha", head) != head:
            raise Refusal(409, "Head branch was modified. Review and try the merge again.")
        if method not in self.merge_methods:
            raise Refusal(405, f"{method.title()} merges are not allowed on this repository.")
        if pull.closed_at_head or pull.draft or self._merge_state(pull, base, head) != "clean":
            raise Refusal(405, "Pull Request is not mergeable")
        # A rebase is taken as a squash, which it equals for a branch of one commit.
        parents = ["-p", base, "-p", head] if method == "merge" else ["-p", base]
        commit = self.remote.git("commit-tree", *parents, "-m", pull.title, self._tree(base, head))
        self.remote.git("update-ref", f"refs/heads/{pull.base}", commit, base)
        pull.closed_at_head, pull.merge_commit = head, commit
        return {"sha": commit, "merged": True, "message": "Pull Request successfully merged"}

    def graphql(self, user, query, variables):
        """Serves the one mutation in use, which the OpenAPI description does not cover."""
        assert "convertPullRequestToDraft(input: {pullRequestId: $id})" in query
        pull = self.pulls[int(variables["id"].removeprefix("PR_"))]
        if ROLES[user] != "write" or not self.has_paid_plan:
            error = {"type": "FORBIDDEN", "message": "It cannot be converted to a draft."}
            return {"data": {"convertPullRequestToDraft": None}, "errors": [error]}
        pull.draft = True
        return {"data": {"convertPullRequestToDraft": {"pullRequest": {"isDraft": True}}}}

    def head_of(self, pull):
        return pull.closed_at_head or self.remote.head(pull.branch)

    def _pull(self, call):
        return _found(self.pulls.get(call.pull_number))

    def _shown(self, pull):
        source = {"id": 2 if pull.from_fork else 1}
        return {
            "number": pull.number,
            "node_id": f"PR_{pull.number}",
            "html_url": f"{self.url}/pull/{pull.number}",
            "state": "closed" if pull.closed_at_head else "open",
            "title": pull.title,
            "body": pull.body,
            "draft": pull.draft,
            "head": {"ref": pull.branch, "sha": self.head_of(pull), "repo": source},
            "base": {"ref": pull.base, "repo": {"id": 1}},
            "merged_at": pull.merge_commit and MOMENT,
            "merge_commit_sha": pull.merge_commit or "f" * 40,  # Until merged, a trial merge.
        }

    def _in_full(self, pull):
        """The first look after either side moved only starts the work on `mergeable`."""
        shown = self._shown(pull)
        sides = self.remote.head(pull.base), shown["head"]["sha"]
        known, pull.judged = pull.judged == sides and not pull.closed_at_head, sides
        state = self._merge_state(pull, *sides) if known else "unknown"
        mergeable = state != "dirty" if known else None
        merged = bool(pull.merge_commit)
        return shown | {"merged": merged, "mergeable": mergeable, "mergeable_state": state}

    def _merge_state(self, pull, base, head):
        if not self._tree(base, head):
            return "dirty"
        runs = (run for run in self.check_runs.values() if run["head_sha"] == head)
        results = {run["name"]: run["conclusion"] for run in runs}
        results |= {name: status["state"] for name, status in self.statuses[head].items()}
        required = self.protections.get(pull.base, []) + self.rulesets.get(pull.base, [])
        met = all(results.get(name) in ("success", "neutral", "skipped") for name in required)
        return "clean" if met else "blocked"

    def _tree(self, base, head):
        output = self.remote.git("merge-tree", "--write-tree", base, head, check=False)
        tree, *conflicts = output.splitlines()
        return None if conflicts else tree


def _found(thing):
    if thing is None:
        raise Refusal(404, "Not Found")
    return thing


def _invalid(message):
    return Refusal(422, "Validation Failed", errors=[{"code": "custom", "message": message}])
