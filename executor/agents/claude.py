"""Claude Code, in print mode with JSON streams both ways."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from executor.agents import events
from executor.agents.adapter import Adapter, Capability, Launch, LaunchRequest, Run
from executor.agents.events import Event
from executor.config.agent_settings import AgentSettings, McpServer
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job import Posture

READING = ("Read", "Glob", "Grep")
EDITING = ("Edit", "Write", "NotebookEdit")
TOOLS = {
    Posture.READ_ONLY: (*READING, *EDITING),
    Posture.EDIT: (*READING, *EDITING),
    Posture.FULL: (*READING, *EDITING, "Bash", "TaskStop", "WebFetch", "WebSearch"),
}
API_ERRORS = {
    "authentication_failed": ErrorKind.NOT_LOGGED_IN,
    "billing_error": ErrorKind.USAGE_LIMIT,
    "rate_limit": ErrorKind.USAGE_LIMIT,
    "server_error": ErrorKind.MODEL_UNAVAILABLE,
}
SETTINGS_REQUEST = "settings"


class Claude(Adapter):
    capabilities = frozenset(Capability)
    program = "claude"
    holds_stdin = True
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN")
    token_variable = "CLAUDE_CODE_OAUTH_TOKEN"
    config_variable = "CLAUDE_CONFIG_DIR"
    config_folder = ".claude"
    login_file = ".credentials.json"
    login_advice = (
        "Run `claude auth login` as the executor's user, or put the output of `claude setup-token` "
        "in the agent's token_file, or set ANTHROPIC_API_KEY."
    )

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self._guard = ""
        self._api_error: str | None = None

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        return run("auth", "status").returncode == 0

    def has_conversation(self, config: Path, conversation: str) -> bool:
        return any(path.stem == conversation for path in config.glob("projects/*/*.jsonl"))

    def launch(self, request: LaunchRequest) -> Launch:
        """Every value is joined to its flag, since several flags swallow the next word."""
        self._guard = request.guard
        servers = {name: _mcp_entry(server) for name, server in self.settings.mcp.items()}
        argv = [
            *request.argv,
            *("-p", "--verbose", "--output-format=stream-json", "--input-format=stream-json"),
            "--permission-mode=dontAsk",
            f"--tools={','.join(TOOLS[request.posture])}",
            f"--allowedTools={','.join(self._allowed(request))}",
            "--setting-sources=",
            f"--settings={_write(request.folder / 'settings.json', self._settings())}",
            f"--mcp-config={_write(request.folder / 'mcp.json', {'mcpServers': servers})}",
            "--strict-mcp-config",
        ]
        if request.instructions:
            (request.folder / "instructions.md").write_text(request.instructions, encoding="utf-8")
            argv.append(f"--append-system-prompt-file={request.folder / 'instructions.md'}")
        if request.model:
            argv.append(f"--model={request.model}")
        if request.earlier:
            argv.append(f"--resume={request.earlier.conversation}")
        if request.budget is not None:
            argv.append(f"--max-budget-usd={request.budget:.6f}")
        env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        return Launch(argv=argv, env=env, opening=_control(SETTINGS_REQUEST, "get_settings"))

    def prompt_message(self, prompt: str) -> bytes:
        return _line({"type": "user", "message": {"role": "user", "content": prompt}})

    def stop_task_message(self, task_id: str) -> bytes:
        return _control(f"stop-{task_id}", "stop_task", task_id=task_id)

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": "control_response", "response": {"request_id": "settings"} as answer}:
                yield events.Ready(self._guard_fault(answer.get("response") or {}))
            case {"type": "system", "subtype": "init"}:
                mcp = {s["name"]: s["status"] == "connected" for s in message["mcp_servers"]}
                yield events.TurnStarted(message["session_id"], message.get("model"), mcp)
            case {"type": "system", "subtype": "background_tasks_changed", "tasks": tasks}:
                yield events.TasksChanged({t["task_id"]: t.get("description", "") for t in tasks})
            case {"type": "system", "subtype": "api_retry"}:
                yield _retrying(message)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status} as limit}:
                if status != "allowed" and not limit.get("isUsingOverage"):
                    yield events.LimitNews(status == "rejected", limit.get("resetsAt"))
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                self._api_error = message.get("error")
                yield from filter(None, (_block(message["type"], block) for block in blocks))
            case {"type": "result"}:
                yield self._turn_ended(message)

    def _allowed(self, request: LaunchRequest) -> list[str]:
        reads_only = request.posture is Posture.READ_ONLY
        tools = [*READING, f"Edit(/{request.outputs}/**)"] if reads_only else TOOLS[request.posture]
        return [*tools, *(f"mcp__{name}" for name in self.settings.mcp)]

    def _settings(self) -> dict[str, Any]:
        hook = {"matcher": "*", "hooks": [{"type": "command", "command": self._guard}]}
        return {"disableAllHooks": False, "hooks": {"PreToolUse": [hook]}}

    def _guard_fault(self, answer: dict[str, Any]) -> str | None:
        """A settings file with one wrong field is dropped whole, and nothing says so."""
        effective = answer.get("effective", {})
        hooks = [
            h for entry in effective.get("hooks", {}).get("PreToolUse", []) for h in entry["hooks"]
        ]
        if effective.get("disableAllHooks") or effective.get("allowManagedHooksOnly"):
            return "the host's managed settings switch hooks off"
        if self._guard not in (hook.get("command") for hook in hooks):
            return f"it is not in the effective settings: {answer.get('errors')}"
        return None

    def _turn_ended(self, result: dict[str, Any]) -> events.TurnEnded:
        """`total_cost_usd` runs on over turns and resumes, so it is not this attempt's cost."""
        usage, by_model = result.get("usage", {}), result.get("model_usage_since_last_result", {})
        cached = usage.get("cache_read_input_tokens", 0)
        fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        return events.TurnEnded(
            failure=self._failure(result) if result["is_error"] else None,
            took_prompt=result.get("num_turns") != 0,
            cost=sum(model["costUSD"] for model in by_model.values()),
            input_tokens=fresh + cached,
            cached_tokens=cached,
            output_tokens=usage.get("output_tokens", 0),
            denials=[denial["tool_name"] for denial in result.get("permission_denials", [])],
        )

    def _failure(self, result: dict[str, Any]) -> AttemptError:
        said = result.get("result") or "; ".join(result.get("errors", [])) or result["subtype"]
        if result["subtype"] == "error_max_budget_usd":
            return AttemptError(ErrorKind.SPENDING_CAP, said)
        return AttemptError(API_ERRORS.get(self._api_error or "", ErrorKind.AGENT_ERROR), said)


def _retrying(message: dict[str, Any]) -> events.Trouble:
    """Left alone, it tries a refused key for three minutes. One retry may renew a login."""
    text = f"{message.get('error')} ({message.get('error_status')}), try {message.get('attempt')}"
    refused = message.get("error") == "authentication_failed" and message.get("attempt", 0) > 1
    hopeless = AttemptError(ErrorKind.NOT_LOGGED_IN, "The model's service refuses its credentials.")
    return events.Trouble(text, hopeless if refused else None)


def _block(role: str, block: dict[str, Any]) -> Event | None:
    match block:
        case {"type": "text", "text": str(text)} if role == "assistant":
            return events.Said(text)
        case {"type": "tool_use", "id": id, "name": name, "input": dict(given)}:
            summary = given.get("command") or given.get("file_path") or json.dumps(given)
            return events.ToolCalled(id, name, str(summary))
        case {"type": "tool_result", "tool_use_id": id}:
            content = block.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            return events.ToolReturned(id, bool(block.get("is_error")), content)
    return None


def _mcp_entry(server: McpServer) -> dict[str, Any]:
    if server.url:
        return {"type": "http", "url": server.url, "alwaysLoad": True}
    return {"command": server.command, "args": server.args, "env": server.env, "alwaysLoad": True}


def _write(path: Path, document: object) -> Path:
    path.write_bytes(_line(document))
    return path


def _control(request_id: str, subtype: str, **fields: str) -> bytes:
    request = {"subtype": subtype, **fields}
    return _line({"type": "control_request", "request_id": request_id, "request": request})


def _line(document: object) -> bytes:
    return json.dumps(document).encode() + b"\n"
