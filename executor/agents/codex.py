"""Codex, through `codex exec --json`."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from executor.agents import events
from executor.agents.adapter import Adapter, Capability, Launch, LaunchRequest, Run
from executor.agents.events import Event
from executor.config.agent_settings import AgentSettings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import AgentRun
from executor.model.job import Posture

SANDBOXES = {Posture.READ_ONLY: "read-only", Posture.FULL: "danger-full-access"}
# Its failures come as text alone.
FAILURES = {
    r"401 Unauthorized|Missing environment variable|[Nn]ot logged in": ErrorKind.NOT_LOGGED_IN,
    r"usage limit|429|[Qq]uota": ErrorKind.USAGE_LIMIT,
    r"status 5\d\d|high demand|stream disconnected": ErrorKind.MODEL_UNAVAILABLE,
}
TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


class Codex(Adapter):
    postures = frozenset(SANDBOXES)
    program = "codex"
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")
    token_variable = "CODEX_API_KEY"
    config_variable = "CODEX_HOME"
    config_folder = ".codex"
    login_file = "auth.json"
    login_advice = (
        "Run `codex login` as the executor's user, or put a key in the agent's token_file."
    )

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        lacking = [Capability.BACKGROUND_TASKS, *[Capability.COST] * (not settings.prices)]
        self.capabilities = frozenset(Capability).difference(lacking)
        self._earlier: AgentRun | None = None

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        has_own_provider = any("model_provider" in word for word in self.settings.argv)
        has_key = any(name in env for name in self.key_variables)
        return has_own_provider or has_key or run("login", "status").returncode == 0

    def has_conversation(self, config: Path, conversation: str) -> bool:
        return any(path.stem.endswith(conversation) for path in config.glob("sessions/**/*.jsonl"))

    def launch(self, request: LaunchRequest) -> Launch:
        self._earlier = request.earlier
        argv = [*request.argv, "exec", "--json", "--ignore-user-config", "--skip-git-repo-check"]
        argv += ["-s", SANDBOXES[request.posture], "-c", 'approval_policy="never"']
        for name, server in self.settings.mcp.items():
            entry: dict[str, object] = (
                {"url": server.url}
                if server.url
                else {"command": server.command, "args": server.args, "env": server.env}
            )
            entry |= {"required": server.required, "default_tools_approval_mode": "approve"}
            argv += ["-c", f"mcp_servers.{name}={_toml(entry)}"]
        if request.model:
            argv.append(f"--model={request.model}")
        if request.earlier and request.earlier.conversation:
            argv += ["resume", request.earlier.conversation]
        return Launch(argv=[*argv, "-"])

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": "thread.started", "thread_id": str(thread)}:
                yield events.TurnStarted(thread)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                yield events.Said(text)
            case {"type": "item.started", "item": {"type": kind} as item} if kind in TOOL_ITEMS:
                yield events.ToolCalled(
                    item["id"],
                    kind,
                    str(item.get("command") or item.get("tool") or item.get("changes")),
                )
            case {"type": "item.completed", "item": {"type": kind} as item} if kind in TOOL_ITEMS:
                failed = item.get("status") == "failed"
                yield events.ToolReturned(item["id"], failed, item.get("aggregated_output") or "")
            case {"type": "error", "message": str(text)}:
                yield events.Trouble(text)
            case {"type": "turn.failed", "error": {"message": str(text)}}:
                kinds = (kind for pattern, kind in FAILURES.items() if re.search(pattern, text))
                yield events.TurnEnded(
                    failure=AttemptError(next(kinds, ErrorKind.AGENT_ERROR), text)
                )
            case {"type": "turn.completed", "usage": dict(usage)}:
                yield events.TurnEnded(
                    input_tokens=usage["input_tokens"],
                    cached_tokens=usage.get("cached_input_tokens", 0),
                    output_tokens=usage["output_tokens"],
                )


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
