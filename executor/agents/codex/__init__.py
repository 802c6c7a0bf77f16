"""This package declares Codex."""

from executor.config.kinds import OPENAI, AgentKind, Tool

SHELLS = ("Bash", "shell", "local_shell", "shell_command", "exec_command")

KIND = AgentKind(
    adapter=f"{__name__}.adapter:Codex",
    built_in=True,
    program="codex",
    tools={
        **dict.fromkeys(SHELLS, Tool("shell", ("command", "cmd"), folder="workdir")),
        "apply_patch": Tool("patch", ("command", "input", "patch")),
        "mcp__*": Tool("mcp"),
    },
    settings_files=(".codex/config.toml",),
    instruction_files=("AGENTS.override.md", "AGENTS.md"),
    apis=(
        OPENAI._replace(
            url_variables=("OPENAI_BASE_URL",), key_variables=("CODEX_API_KEY", "OPENAI_API_KEY")
        ),
    ),
    url_variables=("OPENAI_BASE_URL",),
    key_variables=("CODEX_API_KEY", "OPENAI_API_KEY"),
    token_variable="CODEX_API_KEY",
    config_folder=".codex",
    config_variable="CODEX_HOME",
    login_file="auth.json",
    secret_files=("config.toml",),
    login_advice="Run `codex login` as the executor's user, or put a key in the agent's "
    "token_file, or set OPENAI_API_KEY.",
    system_settings=("/etc/codex",),
)
