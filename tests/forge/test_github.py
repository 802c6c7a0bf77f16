"""What only GitHub does, and proof that its description has teeth."""

import pytest
import requests

from executor.config.settings import MergeMethod
from executor.forge.api import LOG_TAIL
from executor.forge.github.site import api_root
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import PullState
from tests.support import github_graphql
from tests.support.github import LOST, GitHubWorld
from tests.support.github_description import Violation
from tests.support.github_loopback import Answer
from tests.support.github_state import Rules

FIELDS = {"branch": "work", "base": "main", "title": "Title", "body": "", "draft": False}
HEAD = "a" * 40


@pytest.fixture
def world(tmp_path):
    with GitHubWorld(tmp_path / "world") as world:
        yield world


@pytest.fixture
def head(world):
    return world.push("work", {"file": "new\n"})


def test_each_kind_of_site_has_its_api():
    assert api_root("https://github.com") == "https://api.github.com"
    assert api_root("https://ssh.github.com") == "https://api.github.com"
    assert api_root("https://acme.ghe.com") == "https://api.acme.ghe.com"
    assert api_root("https://git.example:8443/hub") == "https://git.example:8443/hub/api/v3"


def test_mergeable_is_unknown_until_github_has_worked_it_out(forge, head):
    pull = forge.open_pull(**FIELDS)
    assert pull.mergeable is None
    assert forge.find_pull("work").mergeable is True


def test_a_lost_reply_neither_doubles_a_pull_request_nor_hides_a_merge(world, forge, head):
    world.mishaps.update({"pulls/create": [LOST], "pulls/merge": [LOST]})
    pull = forge.open_pull(**FIELDS)
    assert list(world.repository.pulls) == [pull.number]
    assert forge.merge(pull.number, head, MergeMethod.SQUASH).state is PullState.MERGED
    assert world.calls.count("pulls/create") == world.calls.count("pulls/merge") == 1


def test_a_plan_without_drafts_or_rulesets_still_works(world, forge, head):
    world.repository.has_paid_plan = False
    assert not forge.open_pull(**FIELDS | {"draft": True, "title": "long " * 99}).draft
    assert forge.required_checks("main") == []


def test_a_refusal_comes_in_githubs_own_words(world, forge, head):
    with pytest.raises(AttemptError, match="No commits between main and main"):
        forge.open_pull(**FIELDS | {"branch": "main", "draft": True})
    world.repository.merge_methods = {"merge"}
    with pytest.raises(AttemptError, match="Squash merges are not allowed") as caught:
        forge.merge(forge.open_pull(**FIELDS).number, head, MergeMethod.SQUASH)
    assert caught.value.kind is ErrorKind.MERGE_REFUSED


def test_a_forks_branch_of_the_same_name_is_not_ours(world, forge, head):
    number = forge.open_pull(**FIELDS).number
    world.repository.pulls[number].from_fork = True
    assert forge.pull(number).from_fork
    assert forge.find_pull("work") is None


def test_unsubmitted_reviews_are_left_out_and_a_bot_cannot_write(world, forge, head):
    number = forge.open_pull(**FIELDS).number
    world.review(number, "pending")
    world.review(number, "approved", by="helper[bot]")
    assert [(r.author, r.can_write) for r in forge.reviews(number)] == [("helper[bot]", False)]


def test_check_runs_and_statuses_are_read_together_over_all_pages(world, forge):
    expected = dict.fromkeys(["success", "neutral", "skipped"], "passed") | {None: "pending"}
    expected |= dict.fromkeys(["failure", "cancelled", "timed_out", "action_required"], "failed")
    for conclusion in expected:
        world.post_check_run(HEAD, str(conclusion), "failure")
        world.post_check_run(HEAD, str(conclusion), conclusion)
    for number in range(100):
        world.post_check_run(HEAD, f"shard {number}", "success")
    world.post_status(HEAD, "failure", "success")
    world.post_status(HEAD, "shard 0", "failure")
    states = {check.name: check.state for check in forge.checks(HEAD)}
    assert {conclusion: states[str(conclusion)] for conclusion in expected} == expected
    assert (len(states), states["shard 0"]) == (108, "failed")


def test_rulesets_add_to_branch_protection(world, forge):
    world.protect("main", ["lint", "test"])
    world.repository.rulesets["main"] = Rules(["test", "build"], approvals=2)
    assert forge.required_approvals("main") == 2
    assert forge.required_checks("main") == ["build", "lint", "test"]


def test_a_logs_end_is_fetched_from_storage_without_the_token(world, forge):
    log = "noise\n" * (LOG_TAIL // 4) + "the cause\n"
    world.post_check_run(HEAD, "a job", "failure", workflow_run=1, log=log)
    world.post_check_run(HEAD, "expired", "failure", workflow_run=1)
    world.post_check_run(HEAD, "other CI", "failure", log="its report")
    logs = [forge.failure_log(check) for check in forge.checks(HEAD)]
    assert logs == [log[-LOG_TAIL:], None, "its report"]
    assert [request.headers["Authorization"] for request in world.storage.requests] == [None]


def test_each_finished_workflow_run_is_started_again_once(world, forge):
    for name, run in {"a": 1, "b": 1, "c": 2, "d": None}.items():
        world.post_check_run(HEAD, name, "failure", workflow_run=run)
    failed = forge.checks(HEAD)
    world.post_check_run(HEAD, "still going", None, workflow_run=2)
    assert forge.rerun("b" * 40, failed) == []
    assert forge.rerun(HEAD, failed) == ["a", "b"]
    assert [c.name for c in forge.checks(HEAD) if c.state == "failed"] == ["c", "d"]
    assert world.calls.count("actions/re-run-workflow-failed-jobs") == 2


SPENT = {
    "Date": "Thu, 01 Jan 1970 00:16:40 GMT",
    "x-ratelimit-remaining": "0",
    "x-ratelimit-reset": "1900",
}


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(
    ("headers", "pause"), [(SPENT | {"retry-after": "300"}, 300), (SPENT, 900), ({}, 60)]
)
def test_a_rate_limit_stops_every_job_of_the_host(world, connect, status, headers, pause):
    world.mishaps["repos/get"] = [Answer(status, {"message": "API rate limit exceeded"}, headers)]
    for forge in (connect(), connect()):
        with pytest.raises(AttemptError) as caught:
            forge.check_access()
        assert caught.value.kind is ErrorKind.FORGE_RATE_LIMITED
        assert pause - 45 < caught.value.retry_in <= pause
    assert world.calls == ["repos/get"]


def test_a_short_rate_limit_is_waited_out(world, forge, head):
    world.mishaps["pulls/create"] = [Answer(403, {"message": "Slow down"}, {"retry-after": "1"})]
    assert forge.open_pull(**FIELDS).head == head
    assert world.calls == ["pulls/create"] * 2


def test_whatever_departs_from_the_description_is_caught(world):
    def violation(method, path, **more):
        requests.request(method, f"{world.server.url}/api/v3/repos/acme/widgets{path}", **more)
        return str(world.violations.pop())

    assert "no operation" in violation("GET", "/pull/1")
    assert "'limit'" in violation("GET", "/pulls?limit=5")
    assert "'merged' is not one of" in violation("GET", "/pulls?state=merged")
    assert "'base' is a required" in violation("POST", "/pulls", json={"head": "work"})
    assert "'head_sha'" in violation("PUT", "/pulls/1/merge", json={"head_sha": HEAD})
    world.mishaps["pulls/get"] = [Answer(200, {"mergeable": "yes"}), Answer(200, {"nice": 1})]
    world.mishaps["pulls/get"].append(Answer(418))
    for words in ("$.mergeable", "has no {'nice'}", "never answers 418"):
        assert words in violation("GET", "/pulls/1")


def test_a_pass_in_one_workflow_does_not_hide_its_namesakes_failure(world, forge, head):
    world.post_check_run(head, "build", "failure", workflow_run=1)
    world.post_check_run(head, "build", "success", workflow_run=2)

    assert [(check.name, check.state) for check in forge.checks(head)] == [("build", "failed")]


def test_a_query_that_departs_from_the_schema_is_caught(world):
    with pytest.raises(Violation, match="isQueued"):
        query = '{ node(id: "PR_1") { ... on PullRequest { isQueued } } }'
        github_graphql.answer(world.repository, "executor", query)


@pytest.mark.parametrize("kind", ["classic", "fine-grained"])
def test_a_workflows_newer_run_replaces_its_older_one(world, connect, kind):
    for run, conclusion in ((1, "cancelled"), (2, "success")):
        world.act("add_workflow_run", HEAD, run, workflow=7)
        world.post_check_run(HEAD, "build", conclusion, workflow_run=run)
    forge = connect(forge_token_file=world.token_file("write", kind))
    assert [(check.name, check.state) for check in forge.checks(HEAD)] == [("build", "passed")]


def test_a_kept_reply_hides_no_change_even_on_a_new_page(world, connect, head, tmp_path):
    number = world.open_pull("work")
    for _ in range(100):
        world.comment(number, "Hello")
    assert len(connect().comments(number)) == 100
    world.comment(number, "One more")
    assert len(connect().comments(number)) == 101
    for file in (tmp_path / "home/forge-replies").iterdir():
        file.write_bytes(file.read_bytes()[:20])
    assert len(connect().comments(number)) == 101
