"""This module translates Claude Code's stream of JSON messages into events."""

import json
from collections.abc import Iterator
from typing import Any

from executor.agents import events
from executor.agents.events import Event
from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace

API_ERRORS = {
    "authentication_failed": ErrorKind.NOT_LOGGED_IN,
    "oauth_org_not_allowed": ErrorKind.NOT_LOGGED_IN,
    "account_on_hold": ErrorKind.NOT_LOGGED_IN,
    "verification_required": ErrorKind.NOT_LOGGED_IN,
    "cloud_credential_error": ErrorKind.NOT_LOGGED_IN,
    "overloaded": ErrorKind.MODEL_UNAVAILABLE,
    "billing_error": ErrorKind.USAGE_LIMIT,
    "rate_limit": ErrorKind.USAGE_LIMIT,
    "server_error": ErrorKind.MODEL_UNAVAILABLE,
}
MOST_COMMANDS, LONGEST_COMMAND = 200, 1000


class ClaudeStream:
    """Translates one stream, remembering what later messages refer back to."""

    def __init__(self) -> None:
        self._api_error = ""
        self._tasks = _Tasks()

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                mcp = {str(s["name"]): s["status"] == "connected" for s in message["mcp_servers"]}
                yield events.TurnStarted(conversation, message.get("model"), mcp)
            case {"type": "system", "subtype": "api_retry"}:
                yield _retrying(message)
            case {"type": "system"}:
                yield from self._tasks.translate(message)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status} as limit}:
                if status != "allowed" and not limit.get("isUsingOverage"):
                    resets_at = limit.get("resetsAt")
                    yield events.LimitNews(status == "rejected", resets_at and float(resets_at))
            case {"type": "user", "isReplay": True, "uuid": str(id)}:
                yield events.Heard(id)
            case {"type": "assistant" | "user" as role, "message": {"content": list(blocks)}}:
                self._api_error = str(message.get("error"))
                nested = bool(message.get("parent_tool_use_id"))
                for event in filter(None, (_block(role, block, nested) for block in blocks)):
                    if isinstance(event, events.ToolCalled):
                        self._tasks.remember(event.id, event.summary)
                    elif isinstance(event, events.ToolReturned) and _is_refused(message, event.id):
                        event = replace(event, refused=True)
                    yield event
            case {"type": "result"}:
                yield self._turn_ended(message)

    def _turn_ended(self, result: dict[str, Any]) -> events.TurnEnded:
        """Reads a turn's result. `total_cost_usd` is not used, as it spans turns and resumes."""
        usage, by_model = result.get("usage", {}), result.get("model_usage_since_last_result", {})
        cached = usage.get("cache_read_input_tokens", 0)
        fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        return events.TurnEnded(
            failure=self._failure(result) if result["is_error"] else None,
            took_prompt=result.get("num_turns") != 0,
            cost=sum(model["costUSD"] for model in by_model.values()),
            input_tokens=int(fresh + cached),
            cached_tokens=int(cached),
            output_tokens=int(usage.get("output_tokens", 0)),
            denials=[denial["tool_name"] for denial in result.get("permission_denials", [])],
        )

    def _failure(self, result: dict[str, Any]) -> AttemptError:
        said = result.get("result") or "; ".join(result.get("errors", [])) or result["subtype"]
        if result["subtype"] == "error_max_budget_usd":
            return AttemptError(ErrorKind.SPENDING_CAP, str(said))
        return AttemptError(API_ERRORS.get(self._api_error, ErrorKind.AGENT_ERROR), str(said))


class _Tasks:
    """Names each background task by its command. Claude lists only the model's description."""

    def __init__(self) -> None:
        self._commands: dict[str, str] = {}  # The latest, by the id of a call or of its task.
        self._live: dict[str, str] = {}
        self._stopped: set[str] = set()

    def remember(self, id: str, command: str) -> None:
        self._commands[id] = command[:LONGEST_COMMAND]
        if len(self._commands) > MOST_COMMANDS:
            del self._commands[next(iter(self._commands))]

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"subtype": "background_tasks_changed", "tasks": tasks}:
                known = self._live | self._commands
                listed = {task["task_id"]: str(task.get("description", "")) for task in tasks}
                self._live = {id: known.get(id, words) for id, words in listed.items()}
                stopped, self._stopped = frozenset(self._stopped), set()
                yield events.TasksChanged(self._live, stopped)
            case {"subtype": "task_started", "task_id": id, "tool_use_id": call}:
                if command := self._commands.pop(call, None):
                    self.remember(id, command)
                    if self._live.get(id, command) != command:
                        self._live = self._live | {id: command}
                        yield events.TasksChanged(self._live)
            case {"subtype": "task_notification", "task_id": id, "status": "stopped"}:
                self._stopped |= self._live.keys() & {id}


def _retrying(message: dict[str, Any]) -> events.Trouble:
    """Reports a retry, and gives up on a login that is refused twice.

    One retry may renew a login. Left alone, Claude tries a refused key for three minutes.
    """
    text = f"{message.get('error')} ({message.get('error_status')}), try {message.get('attempt')}"
    refused = message.get("error") == "authentication_failed" and message.get("attempt", 0) > 1
    hopeless = AttemptError(ErrorKind.NOT_LOGGED_IN, "The model's service refuses its credentials.")
    return events.Trouble(text, hopeless if refused else None)


def _is_refused(message: dict[str, Any], call: str) -> bool:
    notes = message.get("tool_result_meta")
    for note in notes if isinstance(notes, list) else ():
        match note:
            case {"id": id, "permission_decision": {"decision": "reject"}} if id == call:
                return True
    return False


def _block(role: str, block: dict[str, Any], by_subagent: bool) -> Event | None:
    match block:
        case {"type": "text", "text": str(text)} if role == "assistant":
            return events.Said(text, by_subagent)
        case {"type": "tool_use", "id": str(id), "name": name, "input": dict(given)}:
            summary = given.get("command") or given.get("file_path") or json.dumps(given)
            return events.ToolCalled(id, name, str(summary))
        case {"type": "tool_result", "tool_use_id": str(id)}:
            content = block.get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            return events.ToolReturned(id, bool(block.get("is_error")), content)
    return None
