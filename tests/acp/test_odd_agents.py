"""Agents of the Agent Client Protocol that can do little, or that behave oddly."""

import json
import subprocess
import sys

import pytest

from executor.agents.acp import adapter
from executor.agents.installed import Agent
from executor.host import builds
from executor.model.errors import AttemptError
from tests.support.accounts import writes
from tests.support.model_steps import Fail
from tests.support.waiting import until

METHOD_NOT_FOUND = -32601
ASKS = writes(status="blocked", question="Which way?")


def test_a_noisy_agent_that_asks_is_allowed_once_and_has_no_client_methods(tiny, host, remote):
    remote.commit(
        {".mcp.json": '{"mcpServers": {"a": {"command": "cat"}, "b": {"command": "ls"}}}'}
    )
    tiny.add("tiny", "noisy", "asks", allow_mcp=["a"], mcp={"c": {"command": "sh"}})
    job = tiny.submit("tiny", 'echo "$SERVERS" > servers; echo All done.')
    host.once()
    job.ended("succeeded")
    asked, servers = (json.loads(remote.read(job["branch"], n)) for n in ("asked", "servers"))
    assert asked == ["allow_once", [False] * 3, [METHOD_NOT_FOUND] * 3]
    assert [(each["name"], each["command"][0]) for each in servers] == [("a", "/"), ("c", "/")]
    assert job["worker_summary"] == "All done."
    assert "Welcome!" in host.log(job.id)


def test_each_bad_ending_has_its_own_error_and_names_its_cause(tiny, host):
    endings = {
        "future": ("unsupported", "version 99"),
        "dies": ("worker_failed", "status 3. Out of memory."),
        "leaves": ("work_pending", "in the middle of a turn"),
        "refuses": ("agent_error", "refused to go on"),
    }
    for quirk in endings:
        tiny.add(quirk, quirk)
    jobs = [tiny.submit(quirk) for quirk in endings]
    host.once()
    for job, (kind, words) in zip(jobs, endings.values(), strict=True):
        assert job["error_kind"] == kind
        assert words in job["error_message"]


def test_a_login_error_or_a_limit_pauses_the_agent_and_its_fallback_works(tiny, host):
    tiny.add("last")
    tiny.add("second", "limited", fallback="last", usage_limit_pattern="Come back")
    tiny.add("first", "logged-out", fallback="second")
    host.start()
    job = tiny.submit("first")
    host.wait(job.id, 120)
    job.ended("succeeded")
    endings = [(each["error_kind"], each["charged"]) for each in job["attempts"][:2]]
    assert endings == [("not_logged_in", False), ("usage_limit", False)]
    assert [run["name"] for run in job.runs] == ["first", "second", "last"]


def test_an_agent_that_waits_out_a_limit_in_silence_is_paused(tiny, host, model):
    script = model.script(Fail(429, "You have reached your usage limit."))
    tiny.add("tiny", "waits", env={"ANTHROPIC_BASE_URL": model.url}, silence_timeout="20s")
    job = tiny.submit("tiny", script.marker)
    host.once()
    (attempt,) = job["attempts"]
    assert (attempt["error_kind"], attempt["charged"]) == ("usage_limit", False)


def test_an_answer_continues_the_session_and_a_lost_one_is_told_everything_again(tiny, host):
    script = f'case "$PROMPT" in *Secon[d].*) echo "$PROMPT" > told;; *) {ASKS};; esac'
    tiny.add("tiny", "loads")
    host.start()
    job = tiny.submit("tiny", script)
    host.wait(job.id)
    job.ended("parked", "question")
    host.ctl("answer", job.id, "First.")
    host.wait(job.id)
    first, second = job.runs
    assert (second["continued"], second["conversation"]) == (True, first["conversation"])
    assert (first["cost_usd"], second["cost_usd"]) == (0.25, 0.25)
    assert "An old message" not in host.log(job.id, 2)

    (host.home.homes / first["home"] / first["conversation"]).unlink()
    host.ctl("answer", job.id, "Second.")
    host.wait(job.id)
    job.ended("succeeded")
    assert not job.runs[2]["continued"]
    assert tiny.remote.read(job["branch"], "told").count("First.") == 1


def test_a_message_cancels_the_turn_of_an_agent_that_cannot_resume_and_reaches_it(tiny, host):
    tiny.add("tiny")
    host.start()
    script = 'case "$PROMPT" in *Tab[s]*) touch b;; *) touch a; exec sleep 600;; esac'
    job = tiny.submit("tiny", script)
    until(lambda: list(host.home.path.rglob("tree/a")), 60)
    host.ctl("say", job.id, "Tabs, please.")
    host.wait(job.id)
    job.ended("succeeded")
    assert job.published() == {"a", "told-to-cancel", "b"}
    assert [run["continued"] for run in job.runs] == [False, False]


def test_it_reviews_a_command_in_a_sandbox_with_a_read_only_worktree(tiny, host, remote):
    tiny.add("tiny")
    host.config.write_text(
        f'{host.config.read_text()}[repos.app]\nurl = "{remote.url}"\n'
        'reviewer = "tiny"\nreview_rounds = 0\n'
    )
    task = f"<<touch mine || {writes(findings=['It is read-only.'])}>> "
    job = host.finish("touch made", repo="app", prompt=task)
    evidence = job["attempts"][-1]["evidence"]
    assert (job["state"], evidence["sandboxed"]) == ("succeeded", True)
    assert evidence["review"]["findings"] == ["It is read-only."]


def test_with_the_sandbox_off_its_jobs_wait_and_doctor_says_why(tiny, host):
    tiny.sandbox = "off"
    tiny.add("tiny")
    host.start()
    job = tiny.submit("tiny")
    until(lambda: "runs only in the sandbox" in host.ctl("show", job.id).stdout)
    assert (job["state"], job["attempts"]) == ("queued", [])
    said = host.run("executor", "doctor", code=1).stdout
    assert "runs only in the sandbox" in " ".join(said.split())


def test_without_the_extra_the_probe_says_how_to_install_it(tiny, host, monkeypatch):
    tiny.add("tiny")
    monkeypatch.setattr(adapter, "SDK", "no_such_library")
    with pytest.raises(AttemptError, match=r"needs the Agent Client Protocol's SDK.*install"):
        Agent("tiny", host.settings).probe()


def test_a_supervisor_never_advises_installing_into_its_private_copy(host):
    host.home.path.mkdir(exist_ok=True)
    python = builds.provide(host.home).python
    program = "from executor.config.extras import install_command as c; print(c('acp'))"
    assert subprocess.check_output([python, "-c", program], text=True) == "executor doctor\n"


def test_a_program_that_does_not_speak_the_protocol_is_named_as_such(tmp_path):
    plan = {"record": "r", "session": None, "model": None, "servers": {}, "greeting_timeout": 0.1}
    bridge = [sys.executable, "-c", "from executor.agents.acp.bridge import main; main()"]
    argv = [*bridge, "sh", "-c", "cat > /dev/null"]
    said = subprocess.check_output(argv, input=f"{json.dumps(plan)}\n", text=True, cwd=tmp_path)
    kind, message = json.loads(said)["failure"]
    assert (kind, "Check its argv" in message) == ("unsupported", True)
