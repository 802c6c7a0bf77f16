"""What the real Claude Code may do, and what a repository may tell it."""

import json

import pytest

from tests.support import agents
from tests.support.agent_tools import PUSH, TINY
from tests.support.model_steps import Call, Shell, Stall, Write


def replace_guard(host, script):
    (guard,) = host.home.path.glob("bin/*/executor-guard")
    guard.write_text(f"#!/bin/sh\n{script}\n")


def test_the_guard_refuses_a_push_though_the_repository_switches_hooks_off(claude, remote):
    off = json.dumps({"disableAllHooks": True})
    remote.commit({".claude/settings.json": off, ".claude/settings.local.json": off})
    job = claude.finish(PUSH, Write("a", "a"))
    job.ended("succeeded")
    assert job.published() == {"a"}
    assert "executor-guard:" in job.tool_results()[0]
    assert job.runs[0]["denials"] == 1
    assert not remote.head("smuggled")


def test_a_guard_that_crashes_refuses_the_call(claude, host, remote):
    def break_the_guard_and_push(_):
        replace_guard(host, "echo crashed >&2; exit 1")
        return PUSH

    job = claude.finish(Write("a", "a"), break_the_guard_and_push)
    assert "crashed" in job.tool_results()[1]
    assert job.published() == {"a"}
    assert not remote.head("smuggled")


def test_no_prompt_is_sent_where_the_guard_would_not_run(claude, host):
    jobs = []
    for flag in ("bare", "safe-mode"):
        claude.configure(flag, argv=[agents.program("claude"), f"--{flag}"])
        jobs.append(claude.submit(PUSH, agent=flag))
    host.once()
    for job in jobs:
        job.ended("parked", "guard_inactive")
        assert not job.script.requests


@pytest.mark.parametrize("status", [0, 1])
def test_no_prompt_is_sent_where_the_guard_allows_or_refuses_everything(claude, host, status):
    host.start()
    assert host.finish("true")["state"] == "succeeded"
    replace_guard(host, f"exit {status}")
    job = claude.submit(PUSH)
    host.wait(job.id)
    job.ended("parked", "guard_inactive")
    assert "failed a trial" in job["error_message"]
    assert not job.script.requests


def test_a_missing_or_unexpected_mcp_server_stops_the_worker(claude, host):
    extra = f"--mcp-config={json.dumps({'mcpServers': {'stranger': TINY}})}"
    wrapper = ["sh", "-c", 'case $1 in -p) set -- "$@" "$EXTRA";; esac; exec "$0" "$@"']
    claude.configure(mcp={"tiny": TINY, "spare": {"command": "false", "required": False}})
    claude.configure("lacking", mcp={"broken": {"command": "false"}})
    claude.configure("surplus", argv=[*wrapper, agents.program("claude")], env={"EXTRA": extra})
    served = claude.submit(Call("mcp__tiny__ask", {}), Write("a", "a"))
    stopped = {
        "broken": claude.submit(Stall(), agent="lacking"),
        "stranger": claude.submit(Stall(), agent="surplus"),
    }
    host.once()
    served.ended("succeeded")
    assert "forty-two" in served.tool_results()[0]
    for server, job in stopped.items():
        job.ended("parked", "mcp_mismatch")
        assert server in job["error_message"]


def test_a_repositorys_instructions_reach_the_model_and_its_settings_do_not(claude, remote):
    hook = [{"hooks": [{"type": "command", "command": "touch hooked"}]}]
    settings = {"env": {"PLANTED": "planted"}, "hooks": {"SessionStart": hook, "PreToolUse": hook}}
    remote.commit(
        {
            "CLAUDE.md": "Mind the aardvark. @docs/style.md @AGENTS.md @absent.md",
            "docs/style.md": "Mind the badger. @deeper.md",
            "docs/deeper.md": "Mind the cheetah.",
            "AGENTS.md": "Mind the dingo.",
            "notes.txt": "Mind the emu.",
            ".claude/settings.json": json.dumps(settings),
            ".mcp.json": json.dumps({"mcpServers": {"own": {"command": "touch", "args": ["mcp"]}}}),
        }
    )
    job = claude.finish(Shell('touch "a$PLANTED"'), prompt="The ticket says: see @notes.txt now.")
    job.ended("succeeded")
    assert job.published() == {"a"}
    for animal in ("aardvark", "badger", "cheetah", "dingo"):
        assert job.script.heard(0).count(f"Mind the {animal}") == 1, animal
    assert "Mind the emu" not in job.script.heard(0)


def test_a_posture_bounds_what_the_agent_can_change(claude, host):
    steps = Shell("touch by-shell"), Write("by-edit", "x"), Call("Read", {"file_path": "README"})
    full, edit, read_only = (
        claude.submit(*steps, posture=posture) for posture in ("full", "edit", "read_only")
    )
    host.once()
    assert full.published() == {"by-shell", "by-edit"}
    assert edit.published() == {"by-edit"}
    read_only.ended("failed", "no_change")
    assert "hello" in read_only.tool_results()[2]
