"""This package declares Claude Code."""

from executor.config.kinds import ANTHROPIC, AgentKind, Tool

CLOUDS = ("BEDROCK", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "MANTLE", "VERTEX")

KIND = AgentKind(
    adapter=f"{__name__}.adapter:Claude",
    built_in=True,
    program="claude",
    tools={
        "Bash": Tool("shell", ("command",)),
        **dict.fromkeys(("Edit", "MultiEdit", "Write"), Tool("write", ("file_path",))),
        "NotebookEdit": Tool("write", ("notebook_path", "file_path")),
        "mcp__*": Tool("mcp"),
    },
    settings_files=(".claude/settings*.json",),
    instruction_files=("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"),
    apis=(ANTHROPIC._replace(url_variables=("ANTHROPIC_BASE_URL",)),),
    url_variables=("ANTHROPIC_BASE_URL",),
    key_variables=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
    choice_variables=("ANTHROPIC_AUTH_TOKEN", *(f"CLAUDE_CODE_USE_{name}" for name in CLOUDS)),
    token_variable="CLAUDE_CODE_OAUTH_TOKEN",
    config_folder=".claude",
    config_variable="CLAUDE_CONFIG_DIR",
    login_file=".credentials.json",
    login_advice="Run `claude auth login` as the executor's user, or put the output of "
    "`claude setup-token` in the agent's token_file, or set ANTHROPIC_API_KEY.",
    system_settings=("/etc/claude-code",),
    version_folders=("~/.local/share/claude/versions",),
)
