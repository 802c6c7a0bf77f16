"""This module is the part of `bridge.py` that hears the agent, and reports in lines of JSON.

The protocol sends a message in chunks and a tool call in updates. Each is reported whole, so that
the log can be read, and no secret is split where the redactor would miss it.
"""

import asyncio
import json
from time import monotonic
from typing import Any

from acp import RequestError, schema

LONGEST_TEXT = 2**19
SIGN_OF_LIFE_EVERY = 5.0  # Seconds. The attempt's timer for silence runs on what is reported.
DETAILS_WAIT = 1.0  # Seconds for a tool call that is announced to be given its input.
QUIET, LONGEST_SETTLING = 0.2, 2.0
ENDED = ("completed", "failed")


def report(what: str, **facts: object) -> None:
    """Writes one line for the adapter."""
    print(json.dumps({"type": f"acp.{what}", **facts}), flush=True)


class Reporter:
    """Is the client that the SDK calls. It has no methods for files or terminals."""

    def __init__(self) -> None:
        self.session: str | None = None  # Set while a turn is followed.
        self.has_worked = False
        self.cost: float | None = None  # Dollars for the whole session, by the agent's word.
        self._text = ""
        self._message_id: str | None = None
        self._calls: dict[str, dict[str, Any]] = {}  # What is known of each open call.
        self._reported: set[str] = set()
        self._heard_at = self._signed_at = monotonic()

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if session_id != self.session:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                if update.message_id != self._message_id or len(self._text) > LONGEST_TEXT:
                    self._report_text()
                self._text, self._message_id = self._text + text, update.message_id
                self.has_worked = True
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._note_call(update)
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=amount)):
                self.cost = amount

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        """Allows the call, for this once if it can. Nobody is there to ask, and it is sandboxed."""
        for kind in ("allow_once", "allow_always"):
            if option := next((each for each in options if each.kind == kind), None):
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def create_terminal(self, **_: object) -> None:
        """Refuses. The SDK does so for a file by itself, and would answer this with a null."""
        raise RequestError.method_not_found("terminal/create")

    def note_life(self) -> None:
        """Notes any message of the agent's. A long thought or answer is not silence."""
        self._heard_at = monotonic()
        if self._heard_at > self._signed_at + SIGN_OF_LIFE_EVERY:
            self._signed_at = self._heard_at
            report("alive")

    async def settle(self) -> None:
        """Waits briefly for the updates that some agents send after their answer."""
        until = monotonic() + LONGEST_SETTLING
        while monotonic() < until and (self._calls or monotonic() < self._heard_at + QUIET):
            await asyncio.sleep(QUIET / 4)

    def finish(self) -> None:
        """Reports what is held back. A call that never began is closed; one that runs is not."""
        self._report_text()
        for id, call in list(self._calls.items()):
            if call.get("status", "pending") == "pending":
                self._report_result(id)
        self.session = None

    def _note_call(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        id, is_start = update.tool_call_id, isinstance(update, schema.ToolCallStart)
        if id not in self._calls:
            if id in self._reported and not is_start:
                return  # It has ended.
            self._report_text()
            self._reported.discard(id)
            self._calls[id], self.has_worked = {}, True
            asyncio.get_running_loop().call_later(DETAILS_WAIT, self._report_call, id)
        call = self._calls[id]
        call |= update.model_dump(exclude_none=True)
        if call.get("status") in ENDED:
            self._report_result(id)
        elif call.get("status") == "in_progress":
            self._report_call(id)

    def _report_text(self) -> None:
        if self._text.strip():
            report("said", text=self._text)
        self._text = ""

    def _report_call(self, id: str) -> None:
        if id in self._reported or (call := self._calls.get(id)) is None:
            return
        self._reported.add(id)
        given = call.get("raw_input")
        command = given.get("command") if isinstance(given, dict) else None
        paths = ", ".join(each["path"] for each in call.get("locations", ()))
        summary = command if isinstance(command, str) else paths or call.get("title", "")
        name = call.get("name") or call.get("kind", "tool")
        report("call", id=id, name=name, summary=summary[:LONGEST_TEXT])

    def _report_result(self, id: str) -> None:
        self._report_call(id)
        call = self._calls.pop(id)
        blocks = (each.get("content", {}) for each in call.get("content", ()))
        output = "\n".join(block["text"] for block in blocks if "text" in block)
        if len(output) > LONGEST_TEXT:  # Whole lines, since a cut could split a secret.
            output = output[:LONGEST_TEXT].rpartition("\n")[0]
        report("result", id=id, failed=call.get("status") == "failed", output=output)
