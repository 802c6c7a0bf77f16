"""This module writes Codex's config.toml, which keeps secrets off its command line."""

import json

from executor.agents.adapter import LaunchRequest
from executor.agents.codex import KIND, provider, set_up
from executor.config.agents import AgentSettings, McpServer
from executor.model.job import Posture
from executor.process import files

FEATURES = {
    "hooks": True,
    "apps": False,  # These three bring in MCP servers.
    "plugins": False,
    "skill_mcp_dependency_install": False,
    "shell_snapshot": False,  # It would replace the job's PATH with a login shell's.
    "unified_exec_tty": False,  # What is typed into a terminal passes no hook.
    "unbounded_connection_retries": False,
}

Table = dict[str, object]


def write_config(request: LaunchRequest, settings: AgentSettings, url: str | None) -> None:
    """Writes the settings for one attempt, and removes any others that Codex would obey."""
    hook = {"type": "command", "command": request.guard, "onFailure": "block"}
    of_base = set_up.lay_out(request, settings.allow_mcp)
    servers = {name: _server(server) for name, server in settings.mcp.items()}
    config: Table = {
        **of_base,
        "approval_policy": "never",
        "allow_login_shell": False,
        "analytics": {"enabled": False},
        "features": FEATURES,
        "hooks": {"PreToolUse": [{"hooks": [hook]}]},
        "mcp_servers": of_base["mcp_servers"] | servers,
        # This shuts out the repository's .codex folder, and its AGENTS.md too.
        "projects": {str(request.worktree.resolve()): {"trust_level": "untrusted"}},
        "shell_environment_policy": {"exclude": list(KIND.key_variables)},
        **_permissions(request),
        **provider.job_settings(request),
    }
    if url and "model_provider" not in config:
        config |= _provider(url)
    path = request.config / "config.toml"
    path.touch(0o600, exist_ok=False)
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()), "utf-8")


def _permissions(request: LaunchRequest) -> Table:
    """Limits what commands may write and reach. Codex needs a shell even to read a file."""
    if request.posture is Posture.FULL:
        return {"sandbox_mode": "danger-full-access"}
    writable = [request.outputs]
    if request.posture is Posture.EDIT:
        # Codex would keep the repository's skills and subagents read-only.
        folders = (request.worktree / name for name in (".agents", ".codex"))
        writable += [request.worktree, *filter(files.is_folder, folders)]
    access = {":root": "read"} | {str(path.resolve()): "write" for path in writable}
    return {
        "default_permissions": "executor",
        "permissions": {"executor": {"filesystem": access}},
        "web_search": "disabled",
    }


def _provider(url: str) -> Table:
    """Defines a provider at `url`. The built-in one tries WebSockets, which few gateways speak."""
    table = {"name": "executor", "base_url": url, "requires_openai_auth": True}
    return {"model_provider": "executor", "model_providers": {"executor": table}}


def _server(server: McpServer) -> Table:
    program: Table = {"command": server.command, "args": server.args, "env": server.env}
    place = {"url": server.url} if server.url else program
    return {**place, "required": server.required, "default_tools_approval_mode": "approve"}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")
