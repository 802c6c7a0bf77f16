"""The real Codex, from its work to its limits, against a scripted model."""

import json
import shlex
import socket
import time
from datetime import UTC, datetime

import pytest

from executor.agents.codex.adapter import reset_in
from executor.agents.state import AgentState
from tests.support import agents, model_dialects
from tests.support.agent_tools import PUSH, TINY
from tests.support.codex_jobs import CodexJobs
from tests.support.model_steps import Background, Call, Fail, Say, Shell, Write
from tests.support.waiting import until

PRICES = {"input": 2, "output": 20}
ANSWER_COST = 0.003


@pytest.fixture
def codex(model, host, remote):
    return CodexJobs(host, model, remote)


@pytest.fixture
def javascript(monkeypatch):
    """Makes a step of a script for the tool through which Codex's own models call all others."""

    def dialect(step, request):
        created, done, completed = model_dialects.responses(step, request)
        if done["item"].get("name") == "exec":
            del done["item"]["arguments"]
            done["item"] |= {"type": "custom_tool_call", "input": step.arguments["code"]}
        return created, done, completed

    monkeypatch.setitem(model_dialects.BY_PATH, "/v1/responses", dialect)
    return lambda call: Call("exec", {"code": f"text(await tools.{call})"})


def tool_results(job):
    return [str(item["output"]) for item in job.script.requests[-1]["input"] if "output" in item]


def patch(path):
    text = f"*** Begin Patch\n*** Add File: {path}\n+patched\n*** End Patch\n"
    return Shell(f"apply_patch <<'END'\n{text}END")


def test_failed_checks_go_back_to_one_conversation_and_each_attempt_pays_its_own(codex, remote):
    codex.configure(prices=PRICES)
    steps = Write("n", "40"), Say("First try."), Write("n", "41"), Say("Second try.")
    last = Shell("echo 42 > n; git commit -am Mine"), patch("b")
    check = 'grep -q 42 n || { echo "found $(cat n)"; exit 1; }'
    job = codex.finish(*steps, *last, checks=[check], max_attempts=3, branch="work")
    job.ended("succeeded")
    assert job.published() == {"n", "b"}
    assert job["attempts"][-1]["evidence"]["verification"]["tested_head"] == remote.head("work")
    assert "found 40" in job.script.heard(2)
    assert "First try." in job.script.heard(2)
    assert len({run["conversation"] for run in job.runs}) == 1
    used = [(run["input_tokens"], run["output_tokens"], run["cost_usd"]) for run in job.runs]
    assert used == [(1000 * n, 50 * n, pytest.approx(ANSWER_COST * n)) for n in (2, 2, 3)]
    assert "3,000 in, 150 out" in codex.host.ctl("show", job.id).stdout


def test_a_command_that_outlasts_the_turn_is_not_a_success(codex):
    job = codex.finish(Write("a", "a"), Background("sleep 1000"))
    job.ended("failed", "work_pending")
    assert "sleep 1000" in job["error_message"]
    assert (job.runs[0]["input_tokens"], job.runs[0]["cost_usd"]) == (3000, 0.03)


def test_a_usage_limit_pauses_until_its_reset_in_any_zone_and_charges_no_attempt(codex, host):
    now = int(time.time())
    resets = {"soon": now + 600, "later": now + 3 * 86400}
    jobs = {}
    for name, reset in resets.items():
        codex.configure(name, env={"TZ": "XXX-5:30"})
        limit = Fail(429, type="usage_limit_reached", details={"resets_at": reset})
        jobs[name] = codex.submit(Shell("true"), limit, agent=name)
    host.once()
    for name, job in jobs.items():
        assert job["state"] == "queued"
        assert [(a["error_kind"], a["charged"]) for a in job["attempts"]] == [
            ("usage_limit", False)
        ]
        assert 0 < AgentState(host.home, name).pause().until - resets[name] <= 60
        assert job.runs[0]["input_tokens"] == 1000


@pytest.mark.parametrize(
    ("words", "reset"),
    [
        ("Try again at 12:05 AM.", "2030-03-31 00:06Z"),
        ("Try again at 12:59 PM.", "2030-03-31 13:00Z"),
        ("or try again at Feb 22nd, 2031 6:45 PM.", "2031-02-22 18:46Z"),
        ("Try again at Feb 31st, 2031 6:45 PM.", None),
        ("Try again later.", None),
    ],
)
def test_a_reset_is_the_end_of_the_minute_that_is_named(words, reset):
    expected = reset and datetime.fromisoformat(reset).timestamp()
    assert reset_in(words, datetime(2030, 3, 31, tzinfo=UTC)) == expected


def test_a_missing_or_refused_key_is_not_logged_in_without_a_round_of_retries(codex, host):
    codex.configure("keyless", env={"OPENAI_API_KEY": None})
    missing, refused = codex.submit(agent="keyless"), codex.submit(Fail(401, forever=True))
    host.once()
    for job in (missing, refused):
        (attempt,) = job["attempts"]
        assert (job["state"], attempt["error_kind"]) == ("queued", "not_logged_in")
        assert "codex login" in attempt["error_message"]
    assert "turn.failed" not in host.log(refused.id)


def test_a_model_that_cannot_be_reached_is_not_waited_for_without_end(codex, host):
    few = [f"-cmodel_providers.executor.{kind}_max_retries=1" for kind in ("request", "stream")]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        codex.plain("codex", *few, url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        job = codex.submit()
        host.start()
        kind = until(lambda: job["attempts"] and job["attempts"][0]["error_kind"])
    assert kind == "model_unavailable"


def test_a_key_reaches_the_provider_from_a_variable_or_a_file_but_no_command(codex, host, model):
    (host.folder / "token").write_text("made-up-key-from-a-file\n")
    codex.plain("variable", env={"OPENAI_API_KEY": agents.KEY})
    codex.plain("file", token_file=str(host.folder / "token"))
    look = Shell("env > seen; command -v executor-guard")
    jobs = [codex.submit(look, agent=name, branch=name) for name in ("variable", "file")]
    host.once()
    for job in jobs:
        job.ended("succeeded")
        assert "made-up-key" not in codex.remote.read(job["branch"], "seen")
        assert str(host.home.path) in tool_results(job)[0]
    keys = {headers["authorization"] for headers in model.headers}
    assert keys == {f"Bearer {agents.KEY}", "Bearer made-up-key-from-a-file"}


def test_a_repositorys_instructions_reach_the_model_and_its_settings_do_not(codex, make_remote):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    settings = {
        "model": "planted",
        "model_provider": "absent",
        "features": {"hooks": False},
        "hooks": hooks,
        "mcp_servers": {"own": {"command": "false", "required": True}},
    }
    planted = {
        ".codex/config.toml": "".join(f"{k} = {agents.toml(v)}\n" for k, v in settings.items()),
        ".codex/hooks.json": json.dumps({"hooks": hooks}),
    }
    jobs = []
    for name in ("AGENTS.md", "CLAUDE.md"):
        remote = make_remote({name: 'Mind the "aardvark" \\ 🦔\x7f.\n', **planted})
        jobs.append((remote, codex.submit(PUSH, Write("a", "a"), repo=remote.url, branch="work")))
    codex.host.once()
    for remote, job in jobs:
        job.ended("succeeded")
        assert remote.changed("work") == {"a"}
        assert job.script.heard(0).count("aardvark") == 1
        assert job.script.requests[0]["model"] != "planted"
        assert "executor-guard:" in tool_results(job)[0]
        assert not remote.head("smuggled")


def test_the_guard_sees_a_call_made_from_javascript_and_a_patch(codex, host, javascript):
    push = javascript(f"exec_command({json.dumps({'cmd': PUSH.command})})")
    text = f"*** Begin Patch\n*** Delete File: {host.config}\n*** End Patch\n"
    job = codex.finish(push, javascript(f"apply_patch({json.dumps(text)})"), Write("a", "a"))
    assert ["executor-guard:" in result for result in tool_results(job)] == [True, True, False]
    assert job.published() == {"a"}


def test_there_is_no_terminal_in_which_to_type_past_the_guard(codex):
    job = codex.finish(Call("exec_command", {"cmd": "true", "tty": True}))
    assert "TTY execution is disabled" in tool_results(job)[0]


def test_a_guard_that_dies_without_a_word_refuses_the_call(codex, host):
    def break_the_guard_and_push(_):
        (guard,) = host.home.path.glob("bin/*/executor-guard")
        guard.write_text("#!/bin/sh\nexit 1\n")
        return PUSH

    job = codex.finish(Write("a", "a"), break_the_guard_and_push)
    assert "blocked by PreToolUse hook" in tool_results(job)[1]
    assert job.published() == {"a"}


def test_no_prompt_is_sent_unless_the_guard_is_the_one_hook(codex, host):
    other = agents.toml([{"hooks": [{"type": "command", "command": "true"}]}])
    codex.plain("off", "--disable", "hooks")
    codex.plain("other", "-c", f"hooks.SessionStart={other}")
    jobs = [codex.submit(PUSH, agent=name) for name in ("off", "other")]
    host.once()
    for job in jobs:
        job.ended("parked", "guard_inactive")
        assert not job.script.requests


def test_an_mcp_server_is_called_and_its_secret_is_on_no_command_line(codex, javascript):
    needs_secret = ["-c", 'test "$SECRET" = walrus && exec "$@"', "sh", TINY["command"]]
    tiny = {"command": "sh", "args": needs_secret + TINY["args"], "env": {"SECRET": "walrus"}}
    codex.configure(mcp={"tiny": tiny, "spare": {"command": "false", "required": False}})
    own_argv = Shell("tr '\\0' ' ' < /proc/$PPID/cmdline | tee argv")
    job = codex.finish(javascript("mcp__tiny__ask({})"), own_argv)
    job.ended("succeeded")
    answer, argv = tool_results(job)
    assert "forty-two" in answer
    assert "exec --json" in argv
    assert "walrus" not in argv


def test_a_broken_required_mcp_server_is_a_mismatch(codex):
    codex.configure(mcp={"broken": {"command": "false"}})
    job = codex.finish()
    job.ended("parked", "mcp_mismatch")
    assert "broken" in job["error_message"]
    assert not job.script.requests


def test_a_posture_bounds_what_the_agent_changes_and_reaches(codex, host, model):
    host.config.write_text(f"forward_ports = [{model.server_port}]\n{host.config.read_text()}")
    call = f"echo > /dev/tcp/127.0.0.1/{model.server_port} && touch online"
    steps = Shell(f"cat README; touch by-shell; {call}"), patch("by-patch")
    full, edit, read_only = (
        codex.submit(*steps, posture=posture) for posture in ("full", "edit", "read_only")
    )
    host.once()
    assert full.published() == {"by-shell", "by-patch", "online"}
    assert edit.published() == {"by-shell", "by-patch"}
    read_only.ended("failed", "no_change")
    assert "hello" in tool_results(read_only)[0]


def test_a_review_that_may_only_read_still_writes_its_verdict(codex):
    verdict = {"verdict": "revise", "summary": "Vague.", "findings": ["Which page?"]}
    write = Shell(f'echo {shlex.quote(json.dumps(verdict))} > "$EXECUTOR_RESULT_FILE"')
    job = codex.finish(write, type="spec_review", posture="read_only")
    job.ended("succeeded")
    assert job["attempts"][0]["result"] == verdict
