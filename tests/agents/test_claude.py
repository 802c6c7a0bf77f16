"""The real Claude Code does the work, and its conversation and cost are followed."""

import json
import re
import shutil

from tests.support.claude_jobs import ANSWER_COST
from tests.support.model_steps import Say, Shell, Stall, Write
from tests.support.waiting import until


def test_an_edit_is_verified_and_pushed_with_its_tokens_and_cost_shown(claude, host, remote):
    steps = Write("a.txt", "one\n"), Shell("git add a.txt && git commit -m Mine; echo two > b.txt")
    job = claude.finish(*steps, branch="work", checks=["grep one a.txt"])
    job.ended("succeeded")
    assert job.published() == {"a.txt", "b.txt"}
    assert "Mine" in remote.git("log", "--format=%s", "work")
    assert job["attempts"][0]["evidence"]["verification"]["tested_head"] == remote.head("work")
    shown = host.ctl("show", job.id).stdout
    assert "3,000 in, 150 out" in shown
    assert "$0.0150" in shown
    assert "(Claude Code)" in shown


def test_a_failed_check_goes_back_to_the_same_conversation(claude):
    steps = Write("n", "41"), Say("First try."), Shell("echo 42 > n")
    check = 'grep -q 42 n || { echo "found $(cat n)"; exit 1; }'
    job = claude.finish(*steps, Shell("true"), checks=[check], max_attempts=2)
    job.ended("succeeded")
    assert "found 41" in job.script.heard(2)
    assert "First try." in job.script.heard(2)
    first, second = job.runs
    assert second["continued"]
    assert second["conversation"] == first["conversation"]
    assert (first["cost_usd"], second["cost_usd"]) == (2 * ANSWER_COST, 3 * ANSWER_COST)
    assert (first["input_tokens"], second["input_tokens"]) == (2000, 3000)


def test_resume_continues_the_conversation_or_starts_afresh_where_it_is_gone(claude, host):
    failing = Write("a", "a"), Say("Remember the walrus.")
    kept, lost = (claude.submit(*failing, branch=b, checks=["false"]) for b in ("kept", "lost"))
    host.once()
    shutil.rmtree(host.home.homes / lost.runs[0]["home"])
    continued, afresh = (
        claude.submit(Write("b", "b"), type="resume", branch=b) for b in ("kept", "lost")
    )
    host.once()
    for job in (continued, afresh):
        job.ended("succeeded")
        assert job.published() == {"a", "b"}
        assert job.runs[0]["cost_usd"] == 2 * ANSWER_COST
    assert "walrus" in continued.script.heard(0)
    assert continued.runs[0]["conversation"] == kept.runs[0]["conversation"]
    assert "walrus" not in afresh.script.heard(0)
    assert not afresh.runs[0]["continued"]


def test_a_cancelled_attempt_has_its_cost_recorded(claude, host):
    host.start()
    job = claude.submit(Write("a", "a"), Stall())
    until(lambda: len(job.script.requests) == 2)
    host.ctl("cancel", job.id)
    host.wait(job.id)
    job.ended("cancelled", "cancelled")
    assert job.runs[0]["cost_usd"] == ANSWER_COST


def test_a_spending_cap_holds_over_all_of_a_jobs_attempts(claude):
    steps = Write("a", "a"), Say("Done."), Shell("true", forever=True)
    job = claude.finish(*steps, checks=["false"], max_attempts=5, max_cost=3.5 * ANSWER_COST)
    job.ended("parked", "spending_cap")
    assert [run["cost_usd"] for run in job.runs] == [2 * ANSWER_COST, 2 * ANSWER_COST]


def test_a_review_forwards_its_verdict_and_fails_without_one(claude, host, remote):
    verdict = {"verdict": "revise", "summary": "Vague.", "findings": ["Which page?"]}

    def write_verdict(request):
        path = re.search(r"verdict as JSON to (.+?):\\n", json.dumps(request["messages"]))[1]
        return Write(path, json.dumps(verdict))

    given = [
        claude.submit(write_verdict, type="spec_review", posture=posture)
        for posture in ("full", "read_only")
    ]
    missing = claude.submit(Say("Looks fine."), type="spec_review")
    host.once()
    for job in given:
        job.ended("succeeded")
        assert job["attempts"][0]["result"] == verdict
    missing.ended("failed", "invalid_result")
    assert remote.git("branch", "--format=%(refname:short)") == "main"
