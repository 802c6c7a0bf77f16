"""This module drives Claude Code in print mode, with a stream of JSON in each direction."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

from executor.agents import events
from executor.agents.adapter import Adapter, Capability, Launch, LaunchRequest, Login, Run
from executor.agents.claude import account, set_up
from executor.agents.claude.stream import ClaudeStream
from executor.agents.events import Event
from executor.agents.job_home import own_files
from executor.agents.repository_mcp import allowed_servers
from executor.config.agents import AgentSettings, McpServer
from executor.config.kinds import ModelApi
from executor.model.job import Posture

READING = ("Read", "Glob", "Grep")
EDITING = ("Edit", "Write", "NotebookEdit")
DELEGATING = ("Skill", "Agent", "TaskStop")  # A subagent gets no tool that its parent lacks.
TOOLS = {
    Posture.READ_ONLY: (*READING, *EDITING, *DELEGATING),
    Posture.EDIT: (*READING, *EDITING, *DELEGATING),
    Posture.FULL: (*READING, *EDITING, *DELEGATING, "Bash", "WebFetch", "WebSearch"),
}
OLDEST = (2, 1, 280)
OLDEST_WITH_COST = (2, 1, 358)  # Before it, a result may not say what its own turn cost.
TRIAL = "executor-guard trial"


class Claude(Adapter):
    """Starts Claude Code with no settings but ours, and proves the guard before the prompt."""

    capabilities = frozenset(Capability)
    postures = frozenset(Posture)
    holds_stdin = listens = True
    silence_timeout = 600.0
    version_option = "--version"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._guard = ""
        self._trial_fault: str | None = "it runs no hooks, as under --bare or --safe-mode"
        self._stream = ClaudeStream()

    def find_account(self, given: dict[str, str], folder: Path) -> Login:
        return account.find(self.settings, given, folder)

    def owner_of(self, login: Login, folder: Path) -> str:
        return account.owner_of_login(folder)

    def model_apis(self, declared: Sequence[ModelApi], login: Login) -> list[ModelApi]:
        is_set_up = login.is_whole or super().model_apis(declared, login)
        return account.apis_for(login) if is_set_up else []

    def version_fault(self, run: Run, version: str, *, is_relayed: bool) -> str | None:
        found = re.search(r"(\d+)\.(\d+)\.(\d+) \(Claude Code\)", version)
        oldest = OLDEST if is_relayed else OLDEST_WITH_COST
        if not found or tuple(map(int, found.groups())) >= oldest:
            return None
        unread = "events" if is_relayed else "cost"
        return f"its {unread} cannot be read before version {'.'.join(map(str, oldest))}"

    def lend_login(self, stored: dict[str, Any]) -> Login:
        account = stored["claudeAiOauth"]
        variables = {"CLAUDE_CODE_OAUTH_TOKEN": account["accessToken"].strip()}
        if plan := account.get("subscriptionType"):
            variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = str(plan)
        return Login(variables=variables, expires=(account.get("expiresAt") or inf) / 1000)

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        return run("auth", "status").returncode == 0

    def has_conversation(self, config: Path, conversation: str) -> bool:
        return any(path.stem == conversation for path in own_files(config, "projects/*/*.jsonl"))

    def launch(self, request: LaunchRequest) -> Launch:
        """Builds the command. Values are joined to their flags, as some flags take many words."""
        self._guard = request.guard
        set_up.lay_out(request)
        servers = allowed_servers(request.instructions, self.settings.allow_mcp)
        servers = {name: entry | {"alwaysLoad": True} for name, entry in servers.items()}
        servers |= {name: _mcp_entry(server) for name, server in self.settings.mcp.items()}
        argv = [
            *request.argv,
            *("-p", "--verbose", "--output-format=stream-json", "--input-format=stream-json"),
            "--replay-user-messages",
            f"--permission-mode={'dontAsk' if request.posture is Posture.READ_ONLY else 'default'}",
            f"--tools={','.join(TOOLS[request.posture])}",
            f"--allowedTools={','.join(self._allowed(request))}",
            "--setting-sources=user",
            f"--settings={_write(request.folder / 'settings.json', self._settings(request))}",
            f"--mcp-config={_write(request.folder / 'mcp.json', {'mcpServers': servers})}",
            "--strict-mcp-config",
        ]
        if request.model:
            argv.append(f"--model={request.model}")
        if request.earlier:
            argv.append(f"--resume={request.earlier.conversation}")
        # Claude counts at its own prices, so it is no judge of a cap at the settings' prices.
        if request.budget is not None and not (request.base_urls and self.settings.prices):
            argv.append(f"--max-budget-usd={request.budget:.6f}")
        env = {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": str(request.config / "tmp"),
        }
        return Launch(argv=argv, env=env, opening=_control("settings", "get_settings"))

    def prompt_message(self, prompt: str, **fields: str) -> bytes:
        """Wraps the prompt. Without `client_composed`, an @path in it would attach that file."""
        message = {"role": "user", "content": prompt}
        return _line({"type": "user", "message": message, "client_composed": True, **fields})

    def steering_message(self, id: str, text: str) -> bytes:
        return self.prompt_message(text, uuid=id)

    def interrupt_message(self) -> bytes:
        return _control("interrupt", "interrupt")

    def stop_task_message(self, task_id: str) -> bytes:
        return _control(f"stop-{task_id}", "stop_task", task_id=task_id)

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": "control_response", "response": {"request_id": "settings"} as answer}:
                yield events.Ready(self._guard_fault(answer.get("response") or {}))
            case {"subtype": "hook_response", "hook_event": "SessionStart", "stdout": str(said)}:
                if said.startswith(TRIAL):
                    failed = f"it failed a trial. {message.get('stderr', '')}".strip(". \n")
                    self._trial_fault = None if message.get("exit_code") == 0 else failed
            case _:
                yield from self._stream.translate(message)

    def _allowed(self, request: LaunchRequest) -> list[str]:
        reads_only = request.posture is Posture.READ_ONLY
        looking = (*READING, *DELEGATING, f"Edit(/{request.outputs}/**)")
        servers = (f"mcp__{name}" for name in (*self.settings.mcp, *self.settings.allow_mcp))
        return [*(looking if reads_only else TOOLS[request.posture]), *servers]

    def _settings(self, request: LaunchRequest) -> dict[str, Any]:
        commands = {"PreToolUse": self._guard, "SessionStart": _trial_of(self._guard)}
        if request.posture is not Posture.READ_ONLY:
            commands["PermissionRequest"] = set_up.approval_hook(request)
        hooks = {
            event: [{"matcher": "*", "hooks": [{"type": "command", "command": command}]}]
            for event, command in commands.items()
        }
        # Before it fetches a page, it would ask Anthropic directly, which a sandbox cannot reach.
        relayed = {"skipWebFetchPreflight": True} if request.base_urls else {}
        no_shell = {"disableSkillShellExecution": request.posture is not Posture.FULL}
        return {"disableAllHooks": False, "hooks": hooks, **no_shell, **relayed}

    def _guard_fault(self, answer: dict[str, Any]) -> str | None:
        """Returns why the guard is not in force, judging by the settings that Claude reports.

        It drops a whole settings file for one wrong field, and does not say so.
        """
        effective = answer.get("effective", {})
        hooks = [
            h for entry in effective.get("hooks", {}).get("PreToolUse", []) for h in entry["hooks"]
        ]
        if effective.get("disableAllHooks") or effective.get("allowManagedHooksOnly"):
            return "the host's managed settings switch hooks off"
        if self._guard not in (hook.get("command") for hook in hooks):
            return f"it is not in the effective settings: {answer.get('errors')}"
        return self._trial_fault


def _trial_of(guard: str) -> str:
    """Returns a start-up hook that tries the guard on one harmless call and one push.

    Settings can list hooks that never run. This one ends before `get_settings` is answered.
    """
    calls = ({"tool_name": "Bash", "tool_input": {"command": c}} for c in ("true", "git push"))
    allowed, refused = (f"printf %s {shlex.quote(json.dumps(c))} | ({guard})" for c in calls)
    return f"echo {TRIAL}; {allowed} && ! {refused}"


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
