"""From a ticket to a merged pull request, on a real Gitea."""

import json
import os
import signal

import pytest

from tests.support.follows import RESOLVE, await_waiting, follow_of, published, steps_of
from tests.support.host import sh
from tests.support.relay import Relay
from tests.support.waiting import until

AGENT = f"""
if grep -q '^<<<<<<<' list; then {RESOLVE}
elif grep -q 'say please' "$EXECUTOR_PROMPT_FILE"; then echo please >> manners
elif grep -q 'lint found tabs' "$EXECUTOR_PROMPT_FILE"; then echo spaces >> style
else grep -o 'item-[0-9]*' "$EXECUTOR_PROMPT_FILE" | head -1 >> list
fi"""
AGENT_TABLE = f'[agents.scripted]\nkind = "command"\nargv = {json.dumps(sh(AGENT))}\n'
NO_MARKERS = "! grep '^<<<<<<<' list"
UNATTENDED = {"approvals": 0, "has_ci": False}


def is_opening(method, path):
    return method == "POST" and path.endswith("/pulls")


def test_one_submission_gets_through_red_ci_a_review_and_a_conflict_to_a_merge(host, make_gitea):
    gitea = make_gitea({"list": "first\n"})
    gitea.protect(checks=["ci"], approvals=1)
    host.configure(AGENT_TABLE + gitea.table(agent="scripted"))
    host.start()
    options = ["--repo", "app", "--branch", "work", "--check", NO_MARKERS, "--until", "merged"]
    follow = follow_of(host, int(host.ctl("submit", *options, "--prompt", "Add item-1").stdout))

    def after(action):
        """Do it, and let CI pass on the head that answers it."""
        before = gitea.head("work")
        action()
        until(lambda: gitea.head("work") != before or host.show(follow)["finished_at"], 120)
        assert gitea.head("work") != before, host.show(follow)["error_message"]
        gitea.status(gitea.head("work"), "success")

    after(lambda: gitea.status(gitea.head("work"), "failure", description="lint found tabs"))
    await_waiting(host, follow, "approval")
    after(
        lambda: gitea.review(1, "REQUEST_CHANGES", "Almost.", comments=[("list", 2, "say please")])
    )
    await_waiting(host, follow, "another review")
    after(lambda: gitea.commit({"list": "first\nsibling\n"}))
    base = gitea.head("main")
    gitea.review(1, "APPROVED", head=gitea.head("work"))

    assert host.wait(follow, 120)["state"] == "succeeded"
    steps = steps_of(host, follow)
    assert [step["type"] for step in steps] == [
        "ci_rerun",
        "ci_fix",
        "remediate",
        "rebase",
        "merge",
    ]
    verification = steps[-2]["attempts"][-1]["evidence"]["verification"]
    assert verification["verdict"] == "passed"
    assert gitea.git("rev-parse", "main^1", "main^2").split() == [base, verification["tested_head"]]
    assert gitea.read("main", "list").split() == ["first", "sibling", "item-1"]
    assert gitea.files("main") == {"list", "style", "manners"}
    [pull] = gitea.pulls()
    assert pull["merged"]
    assert "Agent: `scripted`" in pull["body"]
    assert pull["body"].count("Commit: ") == 1
    assert verification["tested_head"] in pull["body"]


def test_a_push_between_verification_and_publishing_is_not_overwritten(host, gitea, tmp_path):
    gitea.commit({"a": "1"}, "work")
    gitea.open_pull("work")
    host.configure(gitea.table(**UNATTENDED))
    host.start()
    check = f"echo checking; until [ -e '{tmp_path}/go' ]; do sleep 0.05; done"
    job = {"type": "resume", "repo": "app", "branch": "work", "until": "merged"}
    job_id = host.submit("echo 2 > a", checks=[{"name": "slow", "run": check}], **job)
    until(lambda: "checking" in host.log(job_id).splitlines())
    theirs = gitea.commit({"b": "theirs"}, "work")
    (tmp_path / "go").touch()

    job = host.wait(job_id)
    assert (job["error_kind"], job["children"]) == ("head_moved", [])
    assert gitea.head("work") == theirs
    assert not gitea.pull(1)["merged"]


def test_a_push_between_green_and_the_merge_is_neither_merged_nor_overwritten(host, gitea):
    base, theirs = gitea.head("main"), []

    def push_first(method, path, send):
        if path.endswith("/merge") and not theirs:
            theirs.append(gitea.commit({"b": "theirs"}, "work"))
        return send()

    with Relay(gitea.server.url, push_first) as relay:
        host.configure(gitea.table(forge_url=relay.url, **UNATTENDED))
        host.start()
        job = {"repo": "app", "branch": "work", "checks": ["true"], "until": "merged"}
        follow = host.wait(follow_of(host, host.submit("echo 1 > a", type="implement", **job)))

    assert [step["error_kind"] for step in steps_of(host, follow["id"])] == ["head_moved"]
    assert follow["state"] == "parked"
    assert f"Someone else pushed {theirs[0][:12]}" in follow["error_message"]
    assert (gitea.head("main"), gitea.head("work")) == (base, theirs[0])


@pytest.mark.parametrize("fate", ["unopened", "open", "closed"])
def test_a_kill_after_the_push_leaves_one_pull_request_and_one_run(host, gitea, tmp_path, fate):
    victims = []

    def kill(method, path, send):
        if not is_opening(method, path) or victims:
            return send()
        if fate != "unopened":
            send()
        victims.extend([supervisor.pid, host.attempt_pid(job_id)])
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        return None

    with Relay(gitea.server.url, kill) as relay:
        host.configure(gitea.table(forge_url=relay.url))
        script = f"echo ran >> '{tmp_path}/runs'; echo 1 > a"
        job_id = host.submit(script, type="implement", repo="app", branch="work", checks=["true"])
        supervisor = host.start()
        assert supervisor.wait(120) == -signal.SIGKILL
        pushed = gitea.head("work")
        assert len(gitea.pulls()) == (fate != "unopened")
        if fate == "closed":
            gitea.close_pull(1)
        host.start()
        job = host.wait(job_id)

    assert job["error_kind"] == ("pull_closed" if fate == "closed" else None)
    assert [pull["head"]["sha"] for pull in gitea.pulls()] == [pushed] == [published(job)["head"]]
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.timeout(500)
def test_ten_tickets_on_one_file_all_end_merged_or_parked_within_their_rounds(host, make_gitea):
    gitea, rounds = make_gitea({"list": "first\n"}), 2
    host.configure(AGENT_TABLE + gitea.table(agent="scripted", max_rounds=rounds, **UNATTENDED))
    job = {"type": "implement", "repo": "app", "checks": [NO_MARKERS], "until": "merged"}
    jobs = {f"item-{n}": host.submit(prompt=f"Add item-{n}", **job) for n in range(10)}
    host.start()
    follows = {item: host.wait(follow_of(host, job_id), 400) for item, job_id in jobs.items()}

    merged = {item for item, follow in follows.items() if follow["state"] == "succeeded"}
    assert len(merged) > rounds, "each round of repairs lets at least one more through"
    assert sorted(gitea.read("main", "list").split()) == ["first", *sorted(merged)]
    verified = set()
    for item, follow in follows.items():
        repairs = [step for step in steps_of(host, follow["id"]) if step["type"] != "merge"]
        assert len(repairs) <= rounds
        verified |= {(published(j) or {}).get("head") for j in [host.show(jobs[item]), *repairs]}
        if item not in merged:
            assert follow["state"] == "parked"
            assert f"After {rounds} repairs it still needs" in follow["error_message"]
    merges = gitea.git("rev-list", "--first-parent", "--merges", "--parents", "main").splitlines()
    assert len(merges) == len(merged)
    assert {line.split()[2] for line in merges} <= verified
    assert len(gitea.pulls()) == 10
