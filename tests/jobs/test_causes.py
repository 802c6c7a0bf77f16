"""A repair is given what really failed, and the threads that are still open."""

import json
import shlex

import pytest

from executor.model.pull import CiCheck, CiState, causes_of
from executor.phases.ci_logs import keep_errors, without_cleanup
from tests.support.follows import await_waiting, steps_of
from tests.support.github import GitHubWorld
from tests.support.waiting import until

ON = {"repo": "app", "pr": 1}
TIME = "2024-01-01T00:00:00.0000000Z "
LINES = "".join(f"{n}\n" for n in range(1, 31))


@pytest.fixture
def github(tmp_path, host):
    with GitHubWorld(tmp_path / "github") as world:
        world.push("work", {"work": LINES})
        world.open_pull("work")
        host.configure(world.table())
        yield world


def log_of(*lines):
    return "".join(f"{TIME}{line}\r\n" for line in lines)


def answering(*claims):
    threads = [dict(zip(("thread", "outcome", "reply"), claim, strict=True)) for claim in claims]
    return f'printf %s {shlex.quote(json.dumps({"threads": threads}))} > "$EXECUTOR_RESULT_FILE"'


def test_a_follow_waits_for_the_workflow_and_repairs_the_job_behind_all_green(host, github):
    head, noise = github.head("work"), ["compiling"] * 20_000
    log = log_of("\x1b[31merror: the cause\x1b[0m", *noise, "##[error]Exit 1", *["cleanup"] * 9000)

    def post(name, conclusion, log=None):
        github.post_check_run(head, name, conclusion, workflow_run=1, log=log)

    def end_run():
        with github.paused():
            post("test (a)", "failure", log)
            post("test (b)", "cancelled", log_of("##[error]The operation was canceled."))
            post("all green", "failure", log_of("##[error]Some job failed."))

    github.protect("main", ["all green"])
    host.configure(github.table(optional_checks=["test *"]))
    post("all green", "failure")
    post("test (b)", None)
    host.start()
    follow = host.submit("cat > prompt", type="follow", until="green", **ON)
    await_waiting(host, follow, "the end of the workflow")
    assert steps_of(host, follow) == []
    end_run()
    until(lambda: "actions/re-run-workflow-failed-jobs" in github.calls)
    end_run()
    until(lambda: github.head("work") != head, 120)

    prompt = github.remote.read("work", "prompt")
    assert prompt.index("name: test (a)") < prompt.index("name: all green")
    assert "\nerror: the cause\n" in prompt and "##[error]Exit 1" in prompt
    assert not [word for word in ("test (b)", "cleanup\n", TIME) if word in prompt]


def test_no_worker_is_paid_for_a_red_run_that_a_newer_one_has_replaced(host, github):
    head = github.head("work")
    github.post_check_run(head, "test", "failure", workflow_run=1, log="old")
    github.act("add_workflow_run", head, 2, workflow=1)
    attempt = host.finish("touch a", type="ci_fix", **ON)["attempts"][-1]
    assert (attempt["error_kind"], attempt["classification"]) == (
        "nothing_to_repair",
        "not_launched",
    )


def test_a_job_that_ran_out_of_time_is_a_cause_though_it_shows_as_cancelled():
    slow = CiCheck(name="slow", state=CiState.FAILED, run="1", cancelled=True, ended_at=1)
    gate = CiCheck(name="gate", state=CiState.FAILED, run="1", ended_at=2)
    other = CiCheck(name="optional", state=CiState.FAILED, run="2")
    assert causes_of([gate], [gate, other, slow]) == [slow, gate]


@pytest.mark.parametrize("limit", [3000, 60_000])
def test_a_shortened_log_fits_and_keeps_the_first_error_and_each_failed_step(limit):
    noise = ["x" * 70] * 3000
    lines = [
        *noise,
        "FAILED test_price",
        *noise,
        "##[error]One",
        "y" * 10**5,
        *noise,
        "##[error]Two",
    ]
    short = keep_errors(without_cleanup(log_of(*lines)), limit)
    assert len(short) <= limit
    assert all(words in short for words in ("FAILED test_price", "##[error]One", "##[error]Two"))


def test_open_threads_are_answered_and_only_the_addressed_are_resolved(host, github):
    places = {"Done already": 1, "Claimed": 5, "Declined": 10, "Edited": 20, "Missed": 30}
    settled = [("work", 1, "Done already")] * 50
    comments = [("work", line, text) for text, line in places.items()]
    github.review(1, "changes_requested", comments=settled + comments)
    threads = github.repository.pulls[1].threads
    for thread in threads[:51]:
        thread["isResolved"] = True
    github.act("add_reply", threads[51], "A stranger's wish.", "outsider")
    github.act("add_reply", threads[51], "An app's wish.", "writer[bot]")
    # The first push is declined, so the attempt that answers has launched no worker.
    github.remote.hook("pre-receive", "rm hooks/pre-receive; exit 1")
    claims = answering((1, "fixed", "Renamed, @all."), (2, "declined", f"See {host.folder}/notes."))
    job = host.finish(f"cat > prompt; sed -i 20s/.*/new/ work; {claims}", type="remediate", **ON)
    assert [len(thread["comments"]) for thread in threads[51:]] == [3, 1, 1, 1]
    host.ctl("retry", job["id"])
    host.once()

    prompt = github.remote.read("work", "prompt")
    assert "Missed" in prompt and "Done already" not in prompt and "wish" not in prompt
    assert [thread["isResolved"] for thread in threads[51:]] == [True, False, True, False]
    claimed, declined, edited, missed = (thread["comments"][-1]["body"] for thread in threads[51:])
    assert "Renamed, @\u2060all." in claimed and "See .../notes." in declined
    assert github.head("work") in edited and missed == "Missed"


def test_on_gitea_an_answered_thread_is_not_given_to_the_next_worker(host, gitea):
    host.configure(gitea.table())
    gitea.commit({"work": LINES}, "work")
    gitea.open_pull("work")
    gitea.review(1, "COMMENT", "", comments=[("work", 2, "First."), ("work", 9, "Second.")])
    host.start()
    declined = host.finish(
        answering((1, "declined", "No.")), type="remediate", max_attempts=1, **ON
    )
    assert declined["error_kind"] == "no_change"

    host.finish(f"cat > prompt; {answering((1, 'fixed', 'Yes.'))}", type="remediate", **ON)
    prompt = gitea.read("work", "prompt")
    assert "Second." in prompt and "First." not in prompt
    assert host.finish("touch a", type="remediate", **ON)["error_kind"] == "nothing_to_repair"
