"""The real Claude Code never waits for an approval, and a repository's hooks never run in it."""

import json

from tests.support.agent_tools import PUSH
from tests.support.model_steps import Call, Shell, Write

# Claude would ask a person about each of these.
SENSITIVE = (".vscode/settings.json", ".npmrc", ".husky/pre-commit", ".pre-commit-config.yaml")
CLEARING = Shell("mkdir -p d; touch d/old; cd d; rm -rf ../d/*; touch new")


def test_claude_may_edit_any_file_of_the_worktree_and_clear_a_folder(claude):
    job = claude.finish(*(Write(path, "{}") for path in SENSITIVE), CLEARING)
    assert job.published() == {*SENSITIVE, "d/new"}, job.tool_results()


def test_with_no_shell_claude_cannot_write_what_would_run_a_program(claude):
    paths = ".git/hooks/pre-commit", "~/.claude/agents/x.md", "../.bashrc"
    steps = (Write(path, "See .mcp.json and .claude/skills.") for path in paths)
    job = claude.finish(*steps, Write(".npmrc", "a=b"), posture="edit")
    assert ["Nobody can approve" in each for each in job.tool_results()] == [*[True] * 3, False]
    assert job.published() == {".npmrc"}


def test_with_no_sandbox_a_command_that_claude_doubts_is_refused(claude):
    claude.sandbox = "off"
    claude.configure()
    job = claude.finish(Write(".npmrc", "a=b"), CLEARING)
    assert job.published() == {".npmrc"}
    assert "Nobody can approve" in job.tool_results()[1]


def test_a_skill_that_is_also_a_plugin_brings_no_hooks(claude, remote):
    hook = [{"hooks": [{"type": "command", "command": "touch hooked"}]}]
    remote.commit(
        {
            ".claude/skills/kit/SKILL.md": "---\ndescription: A kit\n---\nUse the ZZkit.",
            ".claude/skills/kit/.claude-plugin/plugin.json": json.dumps({"name": "kit"}),
            ".claude/skills/kit/hooks/hooks.json": json.dumps({"hooks": {"PreToolUse": hook}}),
        }
    )
    job = claude.finish(Call("Skill", {"skill": "kit"}), PUSH, Write("a", "a"))
    assert job.published() == {"a"}
    assert "ZZkit" in job.script.heard()
