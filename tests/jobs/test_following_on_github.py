"""What only GitHub asks of a `follow`, on the stand-in.

IDLE_PULLS says how many pull requests are left idle.
"""

import os

import pytest

from tests.support.follows import await_waiting, follow_of, steps_of
from tests.support.github import GitHubWorld
from tests.support.waiting import until

JOB = {"type": "implement", "repo": "app", "checks": ["true"], "until": "merged"}


@pytest.fixture
def github(tmp_path):
    with GitHubWorld(tmp_path / "github") as world:
        yield world


def test_a_fine_grained_administrator_waits_while_blocked_and_rebases_when_behind(host, github):
    github.protect("main", ["test"], strict=True, code_owner="second")
    host.configure(github.table(forge_token_file=github.token_file("admin", "fine-grained")))
    host.start()
    follow = follow_of(host, host.submit("touch a", branch="work", **JOB))
    github.post_check_run(first := github.head("work"), "test", "success", workflow_run=1)
    github.review(1, "approved")
    await_waiting(host, follow, "it is blocked")

    github.push("main", {"other": ""})
    github.review(1, "approved", by="second")
    until(lambda: github.head("work") != first, 120)
    github.post_check_run(github.head("work"), "test", "success", workflow_run=2)
    assert host.wait(follow, 120)["error_message"] is None
    assert [step["type"] for step in steps_of(host, follow)] == ["rebase", "merge"]


def test_a_merge_queue_is_joined_left_on_an_objection_and_followed_to_its_end(host, github):
    github.protect("main", queue=True)
    host.configure(github.table(has_ci=False, forge_token_file=github.token_file("admin")))
    host.start()
    kept, dropped = (follow_of(host, host.submit(f"touch {name}", **JOB)) for name in "ab")
    queue, approval = github.repository.queue, github.review(1, "approved")
    until(lambda: queue == [1], 120)
    github.review(2, "approved")
    until(lambda: queue == [1, 2], 120)
    github.dismiss(1, approval)
    until(lambda: queue == [2], 120)
    github.review(1, "approved")
    until(lambda: queue == [2, 1], 120)

    github.act("end_merge_group", passed=False)
    github.act("end_merge_group", passed=True)
    assert host.wait(kept, 120)["error_message"] is None
    assert "out of the merge queue: failed_checks" in host.wait(dropped, 120)["error_message"]
    assert "pulls/merge" not in github.calls


def test_a_cancelled_follow_leaves_the_merge_queue_and_a_retry_joins_it_again(host, github):
    github.protect("main", queue=True)
    host.configure(github.table(has_ci=False, approvals=0))
    host.start()
    follow, queue = follow_of(host, host.submit("touch a", **JOB)), github.repository.queue
    until(lambda: queue == [1], 120)

    host.ctl("cancel", follow)
    until(lambda: queue == [], 60)
    host.ctl("retry", follow)
    until(lambda: queue == [1], 120)
    await_waiting(host, host.show(follow)["children"][-1], "the merge queue")
    host.ctl("cancel", host.show(follow)["children"][-1])
    until(lambda: queue == [], 60)


@pytest.mark.parametrize("has_queue", [False, True])
def test_a_hold_on_a_job_or_its_follow_stops_the_merge_until_its_release(host, github, has_queue):
    github.protect("main", queue=has_queue)
    host.configure(github.table(has_ci=False))
    host.start()
    follow, queue = follow_of(host, job := host.submit("touch a", **JOB)), github.repository.queue
    if has_queue:
        github.review(1, "approved")
        until(lambda: queue == [1], 120)
    host.ctl("hold", follow if has_queue else job)
    github.review(1, "approved")

    assert host.wait(follow, 120)["error_kind"] == "held"
    assert (queue, github.remote.files("main")) == ([], {"README"})

    host.ctl("release", follow)
    if has_queue:
        until(lambda: queue == [1], 120)
        github.act("end_merge_group", passed=True)
    assert host.wait(follow, 120)["state"] == "succeeded"


def test_a_stacked_pull_request_that_a_deletion_closed_is_reopened_and_merged(host, github):
    host.configure(github.table(has_ci=False, approvals=0))
    host.start()
    lower = host.submit("touch a", branch="lower", **JOB | {"until": None})
    follow = follow_of(host, host.submit("touch b", after=[lower], stack=True, **JOB))
    await_waiting(host, follow, "stacked on")
    with github.paused():
        github.act("merge_as", "writer", github.repository.pulls[1], "squash")
        github.act("delete_branch", "lower")

    assert host.wait(follow, 120)["error_message"] is None
    assert (github.remote.files("main"), github.head("lower")) == ({"README", "a", "b"}, None)


def test_a_stacked_job_publishes_though_its_base_is_merged_and_deleted_as_it_works(
    host, github, tmp_path
):
    github.repository.deletes_merged_branches = True
    host.configure(github.table(has_ci=False, approvals=0))
    host.start()
    lower = host.submit("echo 1 > a", branch="lower", **JOB | {"until": None})
    script = f"touch '{tmp_path}/began'; until [ -e '{tmp_path}/go' ]; do sleep 0.05; done"
    upper = host.submit(f"{script}; echo 2 > a", after=[lower], stack=True, **JOB)
    until((tmp_path / "began").exists, 120)
    github.act("merge_as", "writer", github.repository.pulls[1], "squash")
    (tmp_path / "go").touch()

    assert host.wait(follow_of(host, upper), 120)["error_message"] is None
    assert github.remote.read("main", "a") == "2"


def test_a_merge_does_not_bring_back_a_commit_that_was_pushed_off_the_base(host, github):
    before, _ = github.head("main"), github.push("main", {"mistake": ""})
    host.configure(github.table(has_ci=False))
    host.start()
    follow = follow_of(host, host.submit("touch a", **JOB))
    github.remote.git("update-ref", "refs/heads/main", before)
    github.review(1, "approved")

    assert host.wait(follow, 120)["error_message"] is None
    assert github.remote.files("main") == {"README", "a"}


def test_jobs_submitted_by_hand_refuse_a_commit_that_was_pushed_off_the_base(host, github):
    before, _ = github.head("main"), github.push("main", {"mistake": ""})
    host.configure(github.table(has_ci=False))
    host.start()
    host.wait(host.submit("touch a", **JOB | {"until": None}), 120)
    github.remote.git("update-ref", "refs/heads/main", before)
    later = github.push("main", {"later": ""})

    for job in ({"type": "merge"}, {"type": "reconcile_overlap", "merge_commit": later}):
        ended = host.wait(host.submit(repo="app", pr=1, **job), 120)
        assert "was pushed off main" in (ended["error_message"] or "")
    assert github.head("main") == later


@pytest.mark.timeout(3600)
def test_looking_at_idle_pull_requests_does_not_use_up_the_rate_limit(host, github):
    """The token and the plan are the worst: each refuses a route, and refusals are counted."""
    size, github.repository.has_paid_plan = int(os.environ.get("IDLE_PULLS", 3)), False
    token = github.token_file("write", "fine-grained")
    host.configure(github.table(forge_token_file=token, approvals=2))
    follows = []
    for n in range(size):
        head, number = github.push(f"b{n}", {f"f{n}": ""}), github.open_pull(f"b{n}")
        github.post_check_run(head, "test", "success", workflow_run=n + 1)
        github.review(number, "approved")
        github.comment(number, "/executor merge")
        follows.append(host.submit(type="follow", repo="app", pr=number, until="merged"))

    def look_twice():
        goals = {id: len(host.show(id)["attempts"]) + 3 for id in follows}
        for id, goal in goals.items():
            until(lambda id=id, goal=goal: len(host.show(id)["attempts"]) >= goal, 1500)

    host.start()
    look_twice()
    calls, counted = len(github.calls), len(github.counted)
    look_twice()
    calls, counted = github.calls[calls:], github.counted[counted:]
    print(f"{size} idle pull requests: {len(calls)} requests, of which {len(counted)} counted")
    assert calls.count("pulls/get") >= 2 * size
    # What is still counted is asked now and then for the whole repository, by each of four slots.
    assert set(counted) <= {"graphql", "repos/get-branch-rules", "checks/list-for-ref"}
    assert len(counted) <= 4 * 3 * (1 + size // 100)
