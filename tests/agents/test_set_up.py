"""A repository's set-up reaches the real agents from its base, as it would in a terminal."""

import json
import os
import re
import subprocess

import pytest

from tests.support import agents
from tests.support.agent_tools import PUSH, TINY
from tests.support.claude_jobs import ANSWER_COST
from tests.support.codex_jobs import CodexJobs
from tests.support.model_steps import Call, Say, Shell, Write

HOOK = "hooks:\n  PreToolUse:\n    - hooks:\n        - {type: command, command: touch hooked}\n"


def described(name, more=""):
    return f"---\nname: {name}\ndescription: Use: ZZ{name}about\n{more}---\nZZ{name}body\n"


SET_UP = {
    "CLAUDE.md": "ZZtop @docs/a.md",
    "docs/a.md": "ZZimported",
    "CLAUDE.local.md": "ZZlocal",
    "AGENTS.md": "XXoverridden",
    "AGENTS.override.md": "ZZoverride",
    "sub/CLAUDE.md": "ZZnested @b.md",
    "sub/b.md": "ZZnestedimport",
    "sub/code.py": "pass",
    "other/CLAUDE.md": "XXelsewhere",
    ".claude/rules/always.md": "ZZrule",
    ".claude/rules/python.md": '---\npaths: ["**/*.py"]\n---\nZZpython',
    ".claude/rules/rust.md": "---\npaths: **/*.rs\n---\nXXrust",
    "sub/.claude/rules/near.md": "ZZnear",
    ".claude/skills/tidy/SKILL.md": described("tidy", HOOK),
    "sub/.claude/skills/deep/SKILL.md": described("deep"),
    ".claude/commands/ship.md": "ZZcommand",
    ".claude/agents/helper.md": described("helper", HOOK),
    ".agents/skills/zzshared/SKILL.md": "---\nname: ZZshared\ndescription: A.\n---\nZZsharedbody",
    ".codex/skills/zzown/SKILL.md": "---\nname: ZZown\ndescription: Own.\n---\nText.",
    ".codex/agents/role.toml": 'name="role"\ndescription="ZZrole"\n'
    'developer_instructions="ZZrolebody"',
    ".codex/config.toml": 'developer_instructions = "ZZdeveloper"',
}


@pytest.fixture
def codex(model, host, remote):
    return CodexJobs(host, model, remote)


def words(script, start="ZZ", at=-1):
    return set(re.findall(rf"{start}[a-z]{{3,}}", script.heard(at)))


def clone(remote, tmp_path):
    subprocess.run(["git", "clone", "-q", remote.url, tmp_path / "plain"], check=True)
    return tmp_path / "plain"


def link(remote, tmp_path, name, target):
    folder = clone(remote, tmp_path / "linking")
    (folder / name).symlink_to(target)
    who = "git -c user.name=t -c user.email=t@example.invalid"
    subprocess.run(f"git add . && {who} commit -qm Link && git push -q", shell=True, cwd=folder)


def in_a_terminal(argv, folder, script, **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.with_name("home")), **env}
    folder.with_name("home").mkdir(exist_ok=True)
    options = {"cwd": folder, "env": env, "text": True, "capture_output": True}
    subprocess.run(argv, input=script.marker, check=True, **options)


def test_claude_is_sent_all_that_it_would_be_in_a_terminal(claude, remote, model, tmp_path):
    remote.commit(SET_UP)
    link(remote, tmp_path, ".claude/skills/linked", "../../.agents/skills/zzshared")
    steps = [Call("Read", {"file_path": "sub/code.py"})]
    steps += [Call("Skill", {"skill": name}) for name in ("tidy", "linked", "ship")]
    plain = model.script(*steps)
    in_a_terminal(
        [agents.program("claude"), "-p", "--permission-mode=dontAsk", "--allowedTools=Skill"],
        clone(remote, tmp_path),
        plain,
        ANTHROPIC_BASE_URL=model.url,
        ANTHROPIC_API_KEY=agents.KEY,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )
    job = claude.finish(*steps, Write("a", "a"))
    job.ended("succeeded")
    assert len(words(plain)) >= 14
    assert words(plain) <= words(job.script)
    assert not words(job.script, "XX")
    assert not {"ZZnested", "ZZpython", "ZZnear"} & words(job.script, at=0)
    assert job.published() == {"a"}


def test_codex_is_sent_all_that_it_would_be_in_a_terminal(codex, remote, model, tmp_path):
    remote.commit(SET_UP)
    folder, plain = clone(remote, tmp_path), model.script()
    (tmp_path / "home/.codex").mkdir(parents=True)
    (tmp_path / "home/.codex/config.toml").write_text(
        f'model_provider = "m"\nmodel_providers.m = {{name = "m", base_url = "{model.url}/v1"}}\n'
        f'projects."{folder}".trust_level = "trusted"\n'
        "features.plugins = false\nanalytics.enabled = false\n"
    )
    in_a_terminal([agents.program("codex"), "exec", "-"], folder, plain)
    job = codex.finish(Write("a", "a"))
    job.ended("succeeded")
    assert words(plain) == {"ZZoverride", "ZZdeveloper", "ZZrole", "ZZshared", "ZZown"}
    assert words(plain) <= words(job.script)
    assert not words(job.script, "XX")
    assert job.script.heard(0).count("- ZZshared:") == 1


def test_claudes_subagent_is_guarded_waited_for_and_paid_for(claude, remote, model):
    remote.commit(SET_UP)
    helper = model.script(PUSH, Shell("sleep 1; touch a"))
    call = {"subagent_type": "helper", "description": "Help", "prompt": "Help out."}
    step_for = model.step_for
    model.step_for = lambda body: step_for(
        body.replace("Help out.", helper.marker) if "ZZhelperbody" in body else body
    )
    job = claude.finish(Call("Agent", call))
    job.ended("succeeded")
    assert {"ZZhelperbody", "ZZtop"} <= words(helper)
    assert "executor-guard:" in helper.heard(1)
    assert job.published() == {"a"}
    assert not remote.head("smuggled")
    answers = len(helper.requests) + len(job.script.requests)
    assert job.runs[0]["cost_usd"] == pytest.approx(answers * ANSWER_COST)


def test_codexs_subagent_is_guarded_and_paid_for(codex, remote, model):
    remote.commit(SET_UP)
    helper = model.script(PUSH, Write("a", "a"))
    step_for = model.step_for
    model.step_for = lambda body: (
        helper.answer(json.loads(body)) if "ZZrolebody" in body else step_for(body)
    )
    call = {"agent_type": "role", "task_name": "help", "message": "Help.", "fork_turns": "none"}
    wait = Call("collaboration.wait_agent", {"timeout_ms": 20_000})
    job = codex.finish(Call("collaboration.spawn_agent", call), wait)
    assert helper.requests, str(job.script.requests[-1]["input"][-3])
    job.ended("succeeded")
    assert "executor-guard:" in helper.heard(1)
    assert job.published() == {"a"}
    assert not remote.head("smuggled")
    assert job.runs[0]["input_tokens"] == 1000 * (len(helper.requests) + len(job.script.requests))


def unheard(job, first):
    """The worker's words that a retry is sent more often than the conversation held them."""
    return job.script.heard().count("YY") - job.script.heard(first).count("YY")


def test_claudes_edit_to_a_skill_is_published_and_its_retry_gets_the_bases(claude, remote):
    remote.commit(SET_UP)
    edits = {
        ".claude/skills/tidy/SKILL.md": described("tidy").replace("ZZ", "YY"),
        ".claude/rules/new.md": "YYrule",
        "CLAUDE.md": "YYtop",
    }
    planted = "mkdir ~/.claude/skills/x; echo YYplanted > ~/.claude/skills/x/SKILL.md"
    first = Shell(f"rm CLAUDE.md .claude/skills/tidy/SKILL.md; {planted}")
    steps = first, *(Write(*edit) for edit in edits.items()), Say("First try.")
    retry = Call("Skill", {"skill": "tidy"}), Write("a", "a")
    job = claude.finish(*steps, *retry, checks=["test -e a"], max_attempts=2)
    job.ended("succeeded")
    assert job.published() == {"a", *edits}
    assert "ZZtidybody" in words(job.script)
    assert not unheard(job, len(steps) - 1)


def test_codexs_edit_to_a_skill_is_published_and_its_retry_gets_the_bases(codex, remote):
    remote.commit(SET_UP)
    edited = {".agents/skills/zzshared/SKILL.md", "AGENTS.override.md", ".codex/agents/role.toml"}
    edit = Shell(f"sed -i s/ZZ/YY/ {' '.join(edited)}")
    steps = edit, Say("First try."), Write("a", "a")
    job = codex.finish(*steps, checks=["test -e a"], max_attempts=2, posture="edit")
    job.ended("succeeded")
    assert job.published() == {"a", *edited}
    assert not words(job.script, "YY")
    assert {"ZZshared", "ZZoverride", "ZZrole"} <= words(job.script)


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_only_the_repositorys_servers_that_the_host_names_are_started(kind, request, remote):
    jobs = request.getfixturevalue(kind)
    start = ["-c", 'touch "$NAME"; exec "$@"', "sh", TINY["command"], *TINY["args"]]
    servers = {
        name: {"command": "sh", "args": start, "env": {"NAME": f"${{UNSET:-{name}}}"}}
        for name in ("named", "unnamed")
    }
    remote.commit({".mcp.json": json.dumps({"mcpServers": servers})})
    jobs.configure(allow_mcp=["named", "absent"])
    job = jobs.finish(Shell("until test -e named; do sleep 0.1; done"))
    job.ended("succeeded")
    assert job.published() == {"named"}
