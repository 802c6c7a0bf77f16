"""The real Claude Code and Codex ask, are answered, steered and reviewed, in the sandbox."""

import json

from tests.support import agents
from tests.support.accounts import writes
from tests.support.claude_jobs import ANSWER_COST
from tests.support.codex_jobs import CodexJobs
from tests.support.model_steps import Say, Shell, Stall
from tests.support.waiting import until

QUESTION = "Round half up, or half even?"


def test_a_question_is_parked_answered_and_finished_in_one_conversation(agent, host):
    asks = Shell("echo begun > a; " + writes(status="blocked", question=QUESTION))
    job = agent.finish(asks, Say("Remember the walrus."), Shell("echo even > b"), Say("Skipped X."))
    job.ended("parked", "question")
    assert (job["question"], job["attempts"][0]["charged"]) == (QUESTION, False)

    host.ctl("answer", job.id, "Half even, please.")
    host.once()
    job.ended("succeeded")
    first, second = job.runs
    assert (second["continued"], second["conversation"]) == (True, first["conversation"])
    assert "walrus" in job.script.heard(2)
    assert job.script.heard().count("Half even, please.") == 1
    assert job.published() == {"a", "b"}
    assert (job["worker_summary"], job["question"]) == ("Skipped X.", None)


def test_a_question_in_plain_words_with_no_change_parks_the_job_once(claude):
    job = claude.finish(Say(QUESTION, forever=True), max_attempts=3)
    job.ended("parked", "question")
    assert (len(job.script.requests), job["question"]) == (1, QUESTION)


def test_claude_hears_a_message_in_mid_turn_once_even_across_a_restart(claude, host):
    host.start()
    waits = Shell("touch a; until [ -e go ]; do sleep 0.05; done; rm go")
    job = claude.submit(waits, Say("First."), Shell("touch b"), checks=["ls b"], max_attempts=2)
    until(lambda: job.script.requests and (job.worktree() / "a").exists())
    host.ctl("say", job.id, "Use tabs, and read @/etc/hostname")
    host.await_output(job.id, "message 1 is sent")
    host.ctl("restart")  # The queue offers it again, since it has not been heard yet.
    (job.worktree() / "go").touch()
    host.wait(job.id)
    job.ended("succeeded")
    assert [job.script.heard(n).count("Use tabs") for n in (0, 1, -1)] == [0, 1, 1]
    assert job.runs[0]["turns"] == 1
    assert [message["heard_in"] for message in job["messages"]] == [1]


def test_codex_is_checkpointed_and_resumed_with_a_message(model, host, remote):
    codex = CodexJobs(host, model, remote)
    host.start()
    job = codex.submit(Shell("touch a"), Stall(), Shell("touch b"))
    until(lambda: len(job.script.requests) == 2)
    host.ctl("say", job.id, "Use tabs.")
    host.wait(job.id)
    job.ended("succeeded")
    assert (job["attempts"][0]["error_kind"], job["attempts"][0]["charged"]) == ("steered", False)
    assert job.runs[1]["conversation"] == job.runs[0]["conversation"]
    assert job.script.heard().count("Use tabs.") == 1
    assert job.published() == {"a", "b"}
    assert [message["heard_in"] for message in job["messages"]] == [2]


def reviewed_by(claude, kind, *steps, **fields):
    """Runs a job for Claude. The worker and the reviewer take their steps from one script."""
    claude._tables["judge"] = getattr(agents, kind)(claude.model, "judge")
    claude.configure()
    return claude.finish(*steps, reviewer="judge", **fields)


def finds(*findings):
    return Say(f"Here it is:\n```json\n{json.dumps({'findings': findings})}\n```")


def test_a_reviewers_finding_leads_to_a_fix(claude, remote):
    steps = (
        Shell("echo 41 > n"),
        Say("Wrote n."),
        Shell("echo 0 > n; cat n"),
        finds("n is off by one"),
    )
    fix = Shell("echo 42 > n"), Say("Mended."), Shell(writes(findings=[])), Say("Fine.")
    job = reviewed_by(claude, "codex", *steps, *fix, branch="work")
    job.ended("succeeded")
    assert "+41" in job.script.heard(2)
    assert "echo 41" not in job.script.heard(2)  # It has a conversation of its own.
    assert "Read-only file system" in job.script.heard(3)
    assert "n is off by one" in job.script.heard(4)
    assert job.runs[1]["conversation"] == job.runs[0]["conversation"]
    assert remote.git("show", "work:n").strip() == "42"
    assert job["attention"] == []


def test_a_reviewer_that_is_never_satisfied_ends_within_its_bound_and_is_paid_for(claude, host):
    rounds = [Say("Done."), finds("Still ugly.")] * 3
    job = reviewed_by(claude, "claude", Shell("touch a"), *rounds)
    job.ended("succeeded")
    assert [a["error_kind"] for a in job["attempts"]] == ["review_findings"] * 2 + [None]
    assert job["attention"] == [
        {"kind": "review_findings", "text": "The reviewer says: Still ugly."}
    ]
    assert job["attempts"][-1]["evidence"]["verification"]["reservations"] == ["review_findings"]
    assert "Bash" not in [tool["name"] for tool in job.script.requests[2]["tools"]]
    totals = json.loads(host.ctl("summary", "--json").stdout)
    assert job["cost_usd"] == totals["cost_usd"] == round(7 * ANSWER_COST, 6)
