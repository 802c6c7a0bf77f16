"""While an agent is paused, its jobs go to its fallback.

EXECUTOR_TEST_WAITING_JOBS sets how many jobs wait at the usage limit.
"""

import os
import time

import pytest

from executor.agents.installed import Agent
from executor.agents.state import Pause
from executor.model.errors import InputError
from tests.support import agents
from tests.support.model_steps import Fail, Say, Write

WAITING = int(os.environ.get("EXECUTOR_TEST_WAITING_JOBS", "2"))


def workers(job):
    runs = (attempt["evidence"]["agent"] for attempt in job["attempts"])
    return [(run["name"], run["in_place_of"]) for run in runs if run]


@pytest.mark.timeout(120 + 30 * WAITING)
def test_at_a_usage_limit_waiting_jobs_finish_on_the_fallback(fleet, model, remote):
    fleet.tables = f'[repos.app]\nurl = "{remote.url}"\n'
    fleet.tables += agents.claude(model, fallback="codex", max_concurrent=1)
    fleet.tables += agents.codex(model, max_concurrent=2)
    desk, host = fleet.desk(), fleet.machine("one")
    limit = Fail(400, "You have reached your specified API usage limits.", "invalid_request_error")
    ending = [Write("done", "x"), Say("Done.")]

    def refuse_only_claude(request):
        return limit if "messages" in request else ending.pop(0)

    refuse_only_claude.forever = True
    scripts = [model.script(Write("begun", "x"), refuse_only_claude)]
    scripts += [model.script(Write("done", "x")) for _ in range(WAITING - 1)]
    fields = {"repo": "app", "model": "claude-opus-5-6", "max_attempts": 1}
    ids = [desk.submit(prompt=script.marker, **fields) for script in scripts]
    host.start()
    first, *rest = jobs = [desk.wait(id, 60 + 30 * WAITING) for id in ids]

    assert [job["state"] for job in jobs] == ["succeeded"] * WAITING
    assert workers(first) == [("claude", None), ("codex", "claude")]
    assert remote.changed(first["branch"]) == {"begun", "done"}
    assert [workers(job) for job in rest] == [[("codex", "claude")]] * len(rest)
    assert "claude" not in scripts[-1].requests[-1]["model"]
    assert "in place of" in desk.ctl("show", ids[-1]).stdout


def paused(host, name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", dict(host.env))
        agent = Agent(name, host.settings)
        agent.state.begin_pause(Pause(time.time() + 3600, "A limit.", agent.login_fingerprint()))
    return agent.state


def table(name, **settings):
    return agents.agent_table(name, argv=["touch", name], **settings)


def test_a_paused_fallback_hands_on_and_its_own_jobs_share_its_slots(host, remote, monkeypatch):
    host.configure(
        table("a", fallback="b") + table("b", fallback="c") + table("c", max_concurrent=1)
    )
    for name in "ab":
        paused(host, name, monkeypatch)
    ids = [host.submit(repo=remote.url, agent=name, prompt="Go.") for name in "abc"]
    host.once()
    jobs = [host.show(id) for id in ids]
    assert list(map(workers, jobs)) == [[("c", "a")], [("c", "b")], [("c", None)]]
    times = sorted((a["started_at"], a["finished_at"]) for job in jobs for a in job["attempts"])
    assert [moment for span in times for moment in span] == sorted(sum(times, ()))


def test_a_paused_reviewer_is_replaced_by_its_fallback(host, remote, monkeypatch):
    approve = 'echo \'{"findings": []}\' > "$EXECUTOR_RESULT_FILE"'
    stand_in = agents.agent_table("c", argv=["sh", "-c", approve])
    host.configure(table("a") + table("b", fallback="c") + stand_in)
    paused(host, "b", monkeypatch)
    job = host.finish(repo=remote.url, agent="a", reviewer="b", prompt="Go.")
    assert (job["state"], workers(job)) == ("succeeded", [("a", None)])
    assert "'in_place_of': 'b'" in str(job["attempts"][0]["evidence"])


@pytest.mark.parametrize("is_free", [True, False])
def test_a_reviewer_that_only_the_host_names_has_its_fallback_too(host, remote, model, is_free):
    repo = f"[repos.app]\nurl = '{remote.url}'\n"
    host.configure(repo)
    limit = Fail(400, "You have reached your specified API usage limits.", "invalid_request_error")

    def answer(_):
        is_let_in = is_free and model.headers[-1]["x-api-key"] != agents.KEY
        return Say('{"findings": []}') if is_let_in else limit

    answer.forever = True
    script = model.script(answer)
    job_id = host.submit("touch a", repo="app", prompt=script.marker)
    tables = agents.claude(model, "b", fallback="c")
    tables += agents.claude(model, "c", env={"ANTHROPIC_API_KEY": "another-made-up-key"})
    host.configure(f"{tables}{repo}reviewer = 'b'\n")
    host.once()
    job = host.show(job_id)
    runs = [attempt["evidence"]["review"]["agent"] for attempt in job["attempts"]]
    assert [(run["name"], run["in_place_of"]) for run in runs] == [("b", None), ("c", "b")], job[
        "error_message"
    ]
    assert job["state"] == ("succeeded" if is_free else "queued")


def test_a_job_waits_if_no_fallback_can_do_it(host, remote, monkeypatch):
    tables = table("a", fallback="b") + table("b", fallback="a")
    host.configure(tables + table("narrow", fallback="c", posture="edit") + table("c"))
    for name in ("a", "b", "narrow"):
        paused(host, name, monkeypatch)
    ids = [host.submit(repo=remote.url, agent=name, prompt="Go.") for name in ("a", "narrow")]
    host.once()
    assert [(job["state"], workers(job)) for job in map(host.show, ids)] == [("queued", [])] * 2


@pytest.mark.parametrize("name", ["a", "absent"])
def test_a_fallback_must_be_another_agent(host, name):
    host.configure(table("a", fallback=name))
    with pytest.raises(InputError, match="is no other agent"):
        _ = host.settings
