"""What is peculiar to Gitea."""

import pytest
import requests

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge import open_forge
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import CiState, PullState
from tests.support.gitea import BOT, OUTSIDER, OWNER, WRITER
from tests.support.waiting import until

WORKFLOW = """\
name: CI
on: [push]
jobs:
  lint: {runs-on: elsewhere, steps: [{run: make lint}]}
  test: {runs-on: here, steps: [{run: make test}]}
"""


@pytest.fixture
def connect_as(gitea, tmp_path):
    def connect(user=BOT, url=gitea.public_url):
        token = str(gitea.token_of(user))
        repo = RepoSettings(url=url, forge="gitea", forge_token_file=token)
        return open_forge(repo, Home(tmp_path / "home"))

    return connect


def fail_a_job(gitea, output):
    """Take the part of an Actions runner."""
    session = requests.Session()
    session.trust_env = False

    def call(method, **message):
        url = f"{gitea.server.url}/api/actions/runner.v1.RunnerService/{method}"
        return session.post(url, json=message, timeout=60).json()

    token = gitea.api("POST", "/actions/runners/registration-token")["token"]
    runner = call("Register", name="runner", token=token, labels=["here"])["runner"]
    session.headers.update({"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]})
    task = until(lambda: call("FetchTask").get("task"))["id"]
    row = {"time": "2020-01-01T00:00:00Z", "content": output}
    call("UpdateLog", taskId=task, rows=[row], noMore=True)
    call("UpdateTask", state={"id": task, "result": "RESULT_FAILURE"})


def test_the_log_of_an_actions_job_is_read_where_the_token_may_list_runs(gitea, connect_as):
    head = gitea.commit({".gitea/workflows/ci.yml": WORKFLOW}, "work")
    fail_a_job(gitea, "expected 2, got 3")
    [check] = [check for check in connect_as().checks(head) if check.state is CiState.FAILED]
    assert check.url.startswith(f"{gitea.server.url}/{OWNER}/{gitea.name}/actions/")
    assert "expected 2, got 3" in connect_as(OWNER).failure_log(check)
    assert connect_as(BOT).failure_log(check) is None


@pytest.mark.parametrize("user", [BOT, OWNER])
def test_a_team_that_only_reads_is_not_taken_for_writers(gitea, connect_as, user):
    gitea.commit({"a": "1"}, "work")
    gitea.open_pull("work")
    gitea.review(1, "APPROVED", user=WRITER)
    gitea.review(1, "APPROVED", user=OUTSIDER)
    api, organisation = gitea.server.api, f"makers-of-{gitea.name}"
    api("POST", "/orgs", {"username": organisation})
    readers = {"name": "readers", "permission": "read"}
    readers["units_map"] = {"repo.code": "read", "repo.pulls": "read"}
    team = api("POST", f"/orgs/{organisation}/teams", readers)["id"]
    api("PUT", f"/teams/{team}/members/{OUTSIDER}")
    gitea.api("POST", "/transfer", {"new_owner": organisation, "team_ids": [team]})

    forge = connect_as(user, f"{gitea.server.url}/{organisation}/{gitea.name}.git")
    assert {r.author: r.can_write for r in forge.reviews(1)} == {WRITER: True, OUTSIDER: False}


def test_reviews_beyond_the_first_page_are_read(gitea, connect_as):
    gitea.commit({"a": "1"}, "work")
    gitea.open_pull("work")
    said = [gitea.review(1, "COMMENT", f"Remark {n}")["body"] for n in range(52)]
    assert [review.body for review in connect_as().reviews(1)] == said


def test_a_protected_base_defers_the_merge_and_a_deleted_branch_keeps_its_name(gitea, connect_as):
    head, forge = gitea.commit({"a": "1"}, "team/work"), connect_as()
    gitea.open_pull("team/work")
    gitea.protect(checks=["ci"], approvals=1)
    for supply in (lambda: gitea.status(head, "success"), lambda: gitea.review(1, "APPROVED")):
        until(lambda: forge.pull(1).mergeable)
        with pytest.raises(AttemptError) as refusal:
            forge.merge(1, head, MergeMethod.SQUASH)
        assert refusal.value.kind is ErrorKind.MERGE_BLOCKED
        supply()
    forge.merge(1, head, MergeMethod.SQUASH)
    gitea.api("DELETE", "/branches/team/work")

    for pull in (forge.pull(1), forge.find_pull("team/work")):
        assert (pull.state, pull.branch, pull.head) == (PullState.MERGED, "team/work", head)
