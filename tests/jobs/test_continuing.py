import pytest

from executor.config.submissions import to_submissions
from executor.model.records import replace
from tests.support.waiting import until


def test_a_retry_is_told_why_the_last_attempt_ended(host, remote):
    check = "test -e 2 || { echo missing$?; false; }"
    on = {"repo": remote.url, "branch": "b", "resumable": True}

    job = host.finish("cat; touch $EXECUTOR_ATTEMPT", checks=[check], **on)

    assert "check_failed" in host.log(job["id"], 2)
    assert "ends:\nmissing1" in host.log(job["id"], 2)
    assert remote.changed("b") == {"1", "2"}
    assert remote.git("rev-list", "--count", "main..b") == "1"


def submit_command_on(host, remote, branch):
    """Straight to the queue, since `submit` lets no command name a branch."""
    fields = {"repo": remote.url, "argv": ["touch", "litter"]}
    [new] = to_submissions([("test", fields)], host.settings)
    with host.queue() as queue:
        queue.submit([replace(new, job=replace(new.job, branch=branch))])


def test_resume_continues_the_branchs_work_and_never_a_commands(host, remote):
    on = {"repo": remote.url, "max_attempts": 1}
    for branch in ("saved", "pushed"):
        remote.commit({"theirs": ""}, branch)
    host.submit("touch half; false", type="resume", branch="saved", **on)
    for branch in ("saved", "pushed"):
        submit_command_on(host, remote, branch)
        host.submit("touch rest", type="resume", branch=branch, **on)
    absent = host.submit("touch rest", type="resume", branch="absent", **on)

    host.once()

    assert remote.changed("saved") == {"theirs", "half", "rest"}
    assert remote.changed("pushed") == {"theirs", "rest"}
    assert host.show(absent)["attempts"][0]["error_kind"] == "nothing_to_resume"


def test_resume_never_drops_what_people_pushed(host, remote):
    on = {"repo": remote.url, "max_attempts": 1}
    host.finish("touch half; false", branch="diverged", **on)
    heads = {name: remote.commit({"theirs": ""}, name) for name in ("diverged", "rewritten")}
    script = "touch rest; git commit --amend -m Mine"
    jobs = [host.submit(script, type="resume", branch=name, **on) for name in heads]

    host.once()

    kinds = [host.show(job)["attempts"][0]["error_kind"] for job in jobs]
    assert kinds == ["head_moved", "broken_lineage"]
    assert {name: remote.head(name) for name in heads} == heads


@pytest.fixture
def cancelled_after_push(host, remote):
    """Its push arrived, but was cut off before the attempt could see so."""
    remote.hook("post-receive", "rm hooks/post-receive; exec sleep 600")
    script = "cat; touch $EXECUTOR_ATTEMPT; test $EXECUTOR_ATTEMPT != 2"
    job = host.submit(script, repo=remote.url, branch="b", resumable=True)
    host.start()
    until(lambda: not (remote.path / "hooks/post-receive").exists())
    host.ctl("cancel", job)
    assert host.wait(job)["state"] == "cancelled"
    assert remote.changed("b") == {"1"}
    return job


def test_a_retry_after_the_push_only_finishes_publishing(host, remote, cancelled_after_push):
    pushed = remote.head("b")

    host.ctl("retry", cancelled_after_push)

    assert host.wait(cancelled_after_push)["state"] == "succeeded"
    assert remote.head("b") == pushed


def test_a_retry_with_a_note_builds_on_its_own_push(host, remote, cancelled_after_push):
    pushed = remote.head("b")

    host.ctl("retry", cancelled_after_push, "--note", "More, please.")

    assert host.wait(cancelled_after_push)["state"] == "succeeded"
    assert (remote.changed("b"), remote.git("rev-parse", "b^")) == ({"1", "2", "3"}, pushed)


def test_resume_continues_from_the_remote_once_work_is_there(host, remote, cancelled_after_push):
    theirs = remote.commit({"theirs": ""}, "b")

    job = host.finish("cat; touch rest", type="resume", repo=remote.url, branch="b")

    assert (job["state"], remote.git("rev-parse", "b^")) == ("succeeded", theirs)
    assert host.log(job["id"]).startswith("You are continuing earlier work from what was pushed")


@pytest.mark.parametrize(("check", "ending"), [("test -f work", None), ("false", "check_failed")])
def test_work_is_verified_again_when_a_checks_command_changes(host, make_remote, check, ending):
    def policy(run):
        return {".executor.toml": f'checks = [{{ name = "tests", run = "{run}" }}]'}

    remote = make_remote(policy("true"))
    remote.hook("pre-receive", "! grep -q refs/heads/b")
    job = host.finish("echo 1 >> work", repo=remote.url, branch="b", max_attempts=1)
    assert job["error_kind"] == "push_rejected"
    remote.commit(policy(check))
    remote.hook("pre-receive", "true")

    host.ctl("retry", job["id"])
    host.once()

    first, second, *_ = host.show(job["id"])["attempts"]
    before, after = (each["evidence"]["verification"] for each in (first, second))
    assert (second["classification"], second["error_kind"]) == ("not_launched", ending)
    assert after["tested_head"] == before["tested_head"]
    assert after["policy_digest"] != before["policy_digest"]
    assert remote.head("b") == (None if ending else after["tested_head"])
