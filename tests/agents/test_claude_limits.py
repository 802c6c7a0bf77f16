"""The real Claude Code without a login, and at its usage limit."""

import time

from tests.support.model_steps import Background, Fail, Say, Write
from tests.support.waiting import until

SUBSCRIPTION = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "made-up-token"}


def limit(status, reset):
    fields = {"status": status, "reset": int(reset), "representative-claim": "five_hour"}
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in fields.items()}


def reached(reset):
    return Fail(429, type="rate_limit_error", headers=limit("rejected", reset))


def faults(host):
    return str(host.status()["blocked"])


def test_a_usage_limit_pauses_the_agent_at_no_cost_while_commands_run(claude, host):
    claude.configure(env=SUBSCRIPTION, max_concurrent=2)
    reset = time.time() + 3600
    jobs = [claude.submit(reached(reset)) for _ in range(20)]
    host.start()
    until(lambda: "paused" in faults(host) and not host.status()["running"])
    assert host.finish("true")["state"] == "succeeded"
    assert time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(reset)) in faults(host)
    assert {job["state"] for job in jobs} == {"queued"}
    attempts = [attempt for job in jobs for attempt in job["attempts"]]
    assert [(a["error_kind"], a["charged"]) for a in attempts] == [("usage_limit", False)] * 2


def test_work_goes_on_in_the_same_conversation_once_the_limit_resets(claude, host):
    times = {}

    def refuse(_):
        times["reset"] = int(time.time()) + 3
        return reached(times["reset"])

    def go_on(_):
        times["continued"] = time.time()
        return Write("b", "b")

    claude.configure(env=SUBSCRIPTION)
    host.start()
    job = claude.submit(Write("a", "a"), Background("sleep 1000"), refuse, go_on)
    host.wait(job.id)
    job.ended("succeeded")
    assert times["continued"] >= times["reset"]
    assert job.published() == {"a", "b"}
    assert job.runs[1]["continued"]


def test_being_near_the_limit_is_logged_once_for_a_job(claude, host):
    claude.configure(env=SUBSCRIPTION)
    near = limit("allowed_warning", time.time() + 3600)
    near["anthropic-ratelimit-unified-5h-utilization"] = 0.95
    near["anthropic-ratelimit-unified-5h-reset"] = near["anthropic-ratelimit-unified-reset"]
    near["anthropic-ratelimit-unified-5h-surpassed-threshold"] = 0.9
    steps = Write("a", "a", headers=near), Say("Done.", headers=near, forever=True)
    job = claude.finish(*steps, checks=["false"], max_attempts=2)
    logs = [host.log(job.id, attempt) for attempt in (1, 2)]
    assert all("allowed_warning" in log for log in logs)
    assert [log.count("near its usage limit") for log in logs] == [1, 0]


def test_no_login_is_reported_with_the_remedy_before_any_attempt(claude, host):
    claude.configure(env={"ANTHROPIC_API_KEY": None})
    job = claude.submit()
    said = host.once().stderr
    assert "not logged in" in said
    assert "claude auth login" in said
    assert (job["state"], job["attempts"]) == ("queued", [])


def test_a_refused_key_is_reported_without_sitting_out_the_agents_retries(claude):
    job = claude.finish(Fail(401, type="authentication_error", forever=True))
    (attempt,) = job["attempts"]
    assert job["state"] == "queued"
    assert (attempt["error_kind"], attempt["charged"]) == ("not_logged_in", False)
    assert "claude auth login" in attempt["error_message"]
    assert len(job.script.requests) <= 3
