"""The stand-in's GraphQL API. GitHub's published schema judges each query and shapes each reply."""

import functools

import graphql

from tests.support.github_description import TOOLS, Violation
from tests.support.github_state import MOMENT, NAME, OWNER, ROLES, Refusal
from tests.support.programs import unavailable

SCHEMA = TOOLS / "node_modules/@octokit/graphql-schema/schema.graphql"


@functools.cache
def schema():
    if not SCHEMA.exists():
        unavailable("GitHub's GraphQL schema, which scripts/test installs")
    return graphql.build_schema(SCHEMA.read_text(), assume_valid=True, no_location=True)


def answer(repository, user, query, variables=None):
    """A refusal is an entry in `errors`. Any other error is the client's, or the stand-in's."""
    root = Root(repository, user)
    result = graphql.graphql_sync(schema(), query, root, variable_values=variables)
    errors = []
    for error in result.errors or ():
        if not isinstance(refusal := error.original_error, Refusal):
            raise Violation(f"GraphQL: {error}")
        kind = "FORBIDDEN" if refusal.answer.status == 403 else "UNPROCESSABLE"
        errors.append({"type": kind, "message": refusal.answer.body["message"]})
    return {"data": result.data} | ({"errors": errors} if errors else {})


def connection(nodes):
    return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


class Root:
    """Has a method for each query and mutation, under the schema's name for it."""

    def __init__(self, repository, user):
        self.state, self.user = repository, user

    def repository(self, _, owner, name, **more):
        assert (owner, name) == (OWNER, NAME)
        # A branch's protection, as anyone may see it. [schema]
        rules = self.state.protections.get("main")
        rule = rules and {"requiresLinearHistory": rules.linear, "requiresSignatures": False}
        return {
            "defaultBranchRef": {"refUpdateRule": rule},
            "pullRequest": lambda _, number: self._pull(self.state.pulls[number]),
            "issue": lambda _, number: self._issue(self.state.issues[number]),
            "mergeQueue": lambda _, branch: {"id": "Q"} if self.state.has_queue(branch) else None,
        }

    def viewer(self, _):
        return {"login": self.user}

    def node(self, _, id):
        return self._pull(self.state.pulls[int(id.removeprefix("PR_"))])

    def convertPullRequestToDraft(self, _, input):
        pull = self._to_change(input["pullRequestId"])
        if not self.state.has_paid_plan:
            raise Refusal(403, "It cannot be converted to a draft.")
        pull.draft = True
        return {"pullRequest": self._pull(pull)}

    def mergePullRequest(self, _, input):
        pull, method = self._to_change(input["pullRequestId"]), input["mergeMethod"].lower()
        self.state.merge_as(self.user, pull, method, input.get("expectedHeadOid"))
        return {}

    def enqueuePullRequest(self, _, input):
        self.state.enqueue(self._to_change(input["pullRequestId"]), input.get("expectedHeadOid"))
        return {}

    def dequeuePullRequest(self, _, input):
        self.state.dequeue(self._to_change(input["id"]), "manual")
        return {}

    def addPullRequestReviewThreadReply(self, _, input):
        thread = self._thread(input["pullRequestReviewThreadId"])
        self.state.add_reply(thread, input["body"], self.user)
        return {}

    def resolveReviewThread(self, _, input):
        self._thread(input["threadId"])["isResolved"] = True
        return {}

    def _issue(self, issue):
        last = issue.edits[0]["editedAt"] if issue.edits else None
        return {"lastEditedAt": last, "userContentEdits": connection(issue.edits)}

    def _thread(self, id):
        return next(t for pull in self.state.pulls.values() for t in pull.threads if t["id"] == id)

    def _to_change(self, id):
        if ROLES.get(self.user) == "read":
            raise Refusal(403, "Resource not accessible by personal access token")
        return self.state.pulls[int(id.removeprefix("PR_"))]

    def _pull(self, pull):
        state, head = self.state, self.state.head_of(pull)

        def timeline(_, last, itemTypes):
            wanted = [name.replace("_", "") for name in itemTypes]
            items = [item for item in pull.timeline if item["__typename"].upper() in wanted]
            return connection(items[-last:])

        def threads(_, first, after=None):
            end = int(after or 0) + first
            nodes = [t | {"comments": connection(t["comments"])} for t in pull.threads]
            more = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
            return {"nodes": nodes[end - first : end], "pageInfo": more}

        commit = {"oid": head, "statusCheckRollup": lambda _: self._rollup(pull, head)}
        return {
            "__typename": "PullRequest",
            "id": f"PR_{pull.number}",
            "number": pull.number,
            "title": pull.title,
            "state": "MERGED" if pull.merge_commit else "CLOSED" if pull.closed_at_head else "OPEN",
            "isDraft": pull.draft,
            "baseRefName": pull.base,
            "headRefName": pull.branch,
            "headRefOid": head,
            "headRepositoryOwner": {"__typename": "Organization", "id": "O", "login": OWNER},
            "mergeStateStatus": lambda _: state.merge_state(pull).upper(),
            "isMergeQueueEnabled": state.has_queue(pull.base),
            "isInMergeQueue": pull.number in state.queue,
            "timelineItems": timeline,
            "reviewThreads": threads,
            "commits": connection([{"commit": commit}]),
        }

    def _rollup(self, pull, head):
        """Holds the commit's check runs and statuses. [schema]"""
        required = [name for rules in self.state.rules_of(pull.base) for name in rules.checks]
        contexts = [
            {"__typename": "StatusContext", "context": name, "state": status["state"].upper()}
            | {"createdAt": MOMENT, "isRequired": name in required}
            for name, status in self.state.statuses[head].items()
        ]
        for run in self.state.check_runs_at(head):
            of = self.state.workflow_runs.get(run["check_suite"]["id"])
            workflow_run = of and {"event": of["event"], "workflow": {"name": of["name"]}}
            contexts.append(
                {
                    "__typename": "CheckRun",
                    "name": run["name"],
                    "status": run["status"].upper(),
                    "conclusion": run["conclusion"] and run["conclusion"].upper(),
                    "startedAt": run["started_at"],
                    "checkSuite": {"workflowRun": workflow_run},
                    "isRequired": run["name"] in required,
                }
            )
        return {"contexts": connection(contexts)} if contexts else None
