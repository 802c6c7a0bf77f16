import base64
import re

import pytest

from tests.support.follows import await_waiting, follow_of, published, steps_of
from tests.support.gitea import OUTSIDER
from tests.support.relay import Relay
from tests.support.waiting import until

JOB = {"type": "implement", "repo": "app", "checks": ["true"]}


@pytest.fixture
def app(host, gitea):
    host.configure(gitea.table(approvals=0, has_ci=False))
    return gitea


def test_the_pull_request_is_at_the_tested_commit_and_shows_the_evidence(host, app):
    base = app.commit({"b": "1"}, "release")
    issue = app.open_issue("Count the sheep", "There are nine.")
    checks = [{"name": "unit", "run": "true"}, {"name": "e2e", "run": "false", "defer_to_ci": True}]
    wanted = {"checks": checks, "ticket": f"#{issue}", "base": "release"}
    job = host.finish('cp "$EXECUTOR_PROMPT_FILE" task', **JOB | wanted)

    assert job["state"] == "succeeded", job["error_message"]
    [pull] = app.pulls()
    tested = job["attempts"][-1]["evidence"]["verification"]["tested_head"]
    assert tested == app.head(job["branch"]) == pull["head"]["sha"]
    assert (pull["base"]["sha"], pull["draft"]) == (base, False)
    assert published(job)["pr_url"] == pull["html_url"]
    assert pull["title"] == f"Count the sheep (#{issue})"
    assert "There are nine." in app.read(tested, "task")
    for shown in (f"Closes #{issue}", tested, r"`unit`: passed in \d", "`e2e`: deferred to CI"):
        assert re.search(shown, pull["body"])


def test_a_ticket_that_the_forge_does_not_know_launches_nothing(host, app, tmp_path):
    job = host.finish(f"touch '{tmp_path}/ran'", ticket="#404", **JOB)
    assert job["error_kind"] == "not_found"
    assert not (tmp_path / "ran").exists()


def test_the_text_of_tickets_and_checks_stays_text_and_closes_no_issue(host, app):
    bystander = app.open_issue("Another matter")
    text = (
        f"``` ` <img src=x> [link](x) **loud** closes #{bystander} "
        "<!-- executor: end of evidence -->"
    )
    wanted = {"prompt": f"Fixes #{bystander}\n```\n{text}", "ticket": text, "branch": "work"}
    wanted |= {"checks": [{"name": text, "run": "true"}], "until": "merged"}
    host.start()
    follow = host.wait(follow_of(host, host.submit("echo 1 > a", **JOB | wanted)))

    assert follow["state"] == "succeeded", follow["error_message"]
    page = app.server.render(app.pulls()[0]["body"])
    assert page.count("&lt;img src=x&gt;") == 3
    assert not re.search("<img|<strong|>link<", page)
    assert app.api("GET", f"/issues/{bystander}")["state"] == "open"


def test_with_no_checks_it_is_a_draft_that_says_so_and_is_not_merged(host, app):
    host.start()
    follow = follow_of(host, host.submit("echo 1 > a", until="merged", **JOB | {"checks": []}))
    await_waiting(host, follow, "the draft")
    [pull] = app.pulls()
    assert (pull["draft"], pull["merged"]) == (True, False)
    assert "No checks are declared" in pull["body"]


def test_a_forge_that_fails_gives_no_url_and_a_retry_only_finishes_publishing(
    host, gitea, tmp_path
):
    failures = [(502, [], b"Bad gateway")]

    def fail_once(method, path, send):
        return failures.pop() if method == "POST" and failures else send()

    with Relay(gitea.server.url, fail_once) as relay:
        host.configure(gitea.table(forge_url=relay.url))
        host.start()
        job = host.finish(f"echo ran >> '{tmp_path}/runs'; echo 1 > a", **JOB)

    first, second = job["attempts"]
    assert (first["error_kind"], first["charged"]) == ("forge_unavailable", False)
    assert first["evidence"]["publication"]["pr_url"] is None
    assert [second["evidence"]["publication"]["pr_url"]] == [p["html_url"] for p in gitea.pulls()]
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_job_held_while_it_runs_pushes_and_opens_nothing_until_released(host, app, tmp_path):
    host.start()
    script = f"echo ran >> runs; until [ -e '{tmp_path}/go' ]; do sleep 0.05; done"
    job_id = host.submit(f"cd '{tmp_path}'; {script}; cd -; echo 1 > a", branch="work", **JOB)
    until((tmp_path / "runs").exists)
    host.ctl("hold", job_id)
    (tmp_path / "go").touch()
    job = host.wait(job_id)
    assert (job["state"], job["error_kind"], app.pulls()) == ("parked", "held", [])
    pushed = app.head("work")

    host.ctl("release", job_id)
    assert host.wait(job_id)["state"] == "succeeded"
    assert [pull["head"]["sha"] for pull in app.pulls()] == [pushed]
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_stacked_job_targets_the_branch_below_and_is_merged_after_it(host, gitea):
    host.configure(gitea.table(has_ci=False))
    host.start()
    lower = host.submit("echo 1 > a", branch="lower", until="merged", **JOB)
    upper = host.submit("cp a b", after=[lower], stack=True, until="merged", **JOB)
    follow = follow_of(host, upper)
    gitea.review(2, "APPROVED")
    await_waiting(host, follow, "stacked on")
    assert gitea.pull(2)["base"]["ref"] == "lower"

    gitea.review(1, "APPROVED")
    assert host.wait(follow, 120)["error_message"] is None
    assert [(p["merged"], p["base"]["ref"]) for p in gitea.pulls()] == [(True, "main")] * 2
    assert gitea.files("main") == {"README", "a", "b"}


def test_following_works_from_cron_and_holds_no_slot(host, gitea):
    host.configure(gitea.table(follow_interval="2s"), slots=1)
    job_id = host.submit("echo 1 > a", branch="work", until="green", **JOB)
    host.once()
    follow = follow_of(host, job_id)
    assert host.show(follow)["state"] == "queued"
    assert "CI to report" in host.show(follow)["waiting_for"]
    assert host.finish(type="smoke")["state"] == "succeeded"

    gitea.status(gitea.head("work"), "success")
    until(lambda: host.once() and host.show(follow)["finished_at"], 120)
    assert host.show(follow)["attempts"][-1]["result"] == {"reached": "green"}
    assert not gitea.pull(1)["merged"]


def test_an_outsider_can_neither_approve_nor_ask_for_changes(host, gitea):
    host.configure(gitea.table(has_ci=False))
    host.start()
    follow = follow_of(host, host.submit("date +%N > a", until="merged", **JOB))
    for verdict in ("APPROVED", "REQUEST_CHANGES"):
        gitea.review(1, verdict, "Do as I say.", user=OUTSIDER)
        looks = len(host.show(follow)["attempts"])
        until(lambda looks=looks: len(host.show(follow)["attempts"]) > looks + 1, 120)
        assert steps_of(host, follow) == []

    gitea.review(1, "APPROVED")
    assert host.wait(follow, 120)["state"] == "succeeded"
    assert [step["type"] for step in steps_of(host, follow)] == ["merge"]


def test_the_token_alone_serves_git_and_reaches_no_job_or_file(host, make_gitea, tmp_path):
    gitea = make_gitea(private=True)
    host.configure(gitea.table())
    look = f"(env; git config --list; git remote -v) >> '{tmp_path}/seen'"
    job = host.finish(f"{look}; echo 1 > a", **JOB | {"checks": [look]})

    assert job["state"] == "succeeded", job["error_message"]
    token = gitea.server.token.encode()
    # Basic authentication encodes it after a name of any length.
    spellings = [token, *(base64.b64encode(token[skip:])[:40] for skip in range(3))]
    files = [tmp_path / "seen", *(path for path in host.folder.rglob("*") if path.is_file())]
    assert [path for path in files if any(s in path.read_bytes() for s in spellings)] == []


def test_another_persons_push_is_merged_only_once_checks_have_passed_on_it(host, gitea):
    host.configure(gitea.table(has_ci=False))
    host.start()
    follow = follow_of(host, host.submit("echo 1 > a", branch="work", until="merged", **JOB))
    theirs = gitea.commit({"b": "theirs"}, "work")
    gitea.review(1, "APPROVED")
    assert "Someone else pushed" in host.wait(follow, 120)["error_message"]

    for checks, ending in (([], "parked"), (["test -e b"], "succeeded")):
        resumed = host.finish("true", type="resume", repo="app", branch="work", checks=checks)
        assert resumed["state"] == "succeeded", resumed["error_message"]
        host.ctl("retry", follow)
        assert host.wait(follow, 120)["state"] == ending
    assert gitea.git("rev-parse", "main^2") == theirs


def test_a_job_stacked_on_a_pull_request_that_was_closed_is_parked(host, app):
    host.start()
    lower = host.finish("echo 1 > a", **JOB)["id"]
    app.close_pull(1)
    upper = host.submit("cp a b", after=[lower], stack=True, until="merged", **JOB)
    follow = host.wait(follow_of(host, upper), 120)
    assert follow["state"] == "parked"
    assert "closed without a merge" in follow["error_message"]
