"""An agent on the protocol's SDK, with no model. Its arguments name its quirks.

It runs the shell script between << and >> in its prompt, which is that script's $PROMPT, and then
says what the script printed.
"""

import asyncio
import json
import os
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import acp
from acp import schema

QUIRKS = set(sys.argv[1:])


class Tiny:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, client_capabilities=None, **_):
        self.offered = client_capabilities
        return schema.InitializeResponse(
            protocol_version=99 if "future" in QUIRKS else protocol_version,
            agent_capabilities=schema.AgentCapabilities(load_session="loads" in QUIRKS),
            agent_info=schema.Implementation(name="tiny", version="1.0"),
        )

    async def new_session(self, mcp_servers, **_):
        if "logged-out" in QUIRKS:
            raise acp.RequestError.auth_required()
        os.environ["SERVERS"] = json.dumps([each.model_dump() for each in mcp_servers])
        (Path.home() / (session := f"session-{uuid.uuid4()}")).touch()
        return schema.NewSessionResponse(session_id=session)

    async def load_session(self, session_id, **_):
        if not (Path.home() / session_id).exists():
            raise acp.RequestError.session_not_found(session_id)
        await self.say(session_id, "An old message.")
        return schema.LoadSessionResponse()

    async def prompt(self, session_id, prompt, **_):
        text, tell = prompt[0].text, self.client.session_update
        if "limited" in QUIRKS:
            raise acp.RequestError.internal_error({"details": "Come back on Monday."})
        if "waits" in QUIRKS:
            body = json.dumps({"model": "claude-sonnet-4-5", "messages": [text]}).encode()
            with suppress(HTTPError):
                urlopen(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", body)
            await asyncio.Event().wait()
        if "noisy" in QUIRKS:
            unknown = {"sessionId": session_id, "update": {"sessionUpdate": "weather"}}
            update = {"jsonrpc": "2.0", "method": "session/update", "params": unknown}
            lines = f'[1]\n{{"type": "acp.said", "text": "Stray."}}\n{json.dumps(update)}\n'
            os.write(1, b"Welcome!\n\xff{\n" + lines.encode() + b"\x1b[0m")
        if "asks" in QUIRKS:
            await self.ask(session_id)
        script = re.search(r"(?s)<<(.*?)>>\s", f"{text}\n")[1]
        call = schema.ToolCallStart(tool_call_id="1", title="Run it", status="in_progress")
        await tell(session_id, call)
        self.shell = await asyncio.create_subprocess_shell(
            script, stdin=-3, stdout=-1, env={**os.environ, "PROMPT": text}
        )
        output = (await self.shell.communicate())[0].decode()
        if "dies" in QUIRKS:
            print("Out of memory.", file=sys.stderr, flush=True)
            os._exit(3)
        if "leaves" in QUIRKS:
            os._exit(0)
        await tell(session_id, schema.ToolCallProgress(tool_call_id="1", status="completed"))
        for letter in output:
            await self.say(session_id, letter)
        with (Path.home() / session_id).open("a") as turns:
            turns.write(".")
            cost = schema.Cost(amount=0.25 * turns.tell(), currency="USD")
        usage = schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
        await tell(session_id, usage)
        return schema.PromptResponse(stop_reason="refusal" if "refuses" in QUIRKS else "end_turn")

    async def cancel(self, **_):
        Path("told-to-cancel").touch()
        self.shell.kill()

    async def say(self, session, text):
        block = schema.TextContentBlock(text=text)
        await self.client.session_update(session, schema.AgentMessageChunk(content=block))

    async def ask(self, session):
        """Notes what it is offered, which option is chosen, and how the client's methods answer."""
        kinds = ("reject_once", "allow_always", "allow_once")
        answer = await self.client.request_permission(
            session_id=session,
            tool_call=schema.ToolCallUpdate(tool_call_id="1"),
            options=[schema.PermissionOption(option_id=k, name=k, kind=k) for k in kinds],
        )
        files, codes = self.offered.fs, []
        for call in (
            self.client.read_text_file(session_id=session, path=os.path.abspath("README")),
            self.client.write_text_file(session_id=session, path=os.path.abspath("w"), content=""),
            self.client.create_terminal(session_id=session, command="true"),
        ):
            try:
                await call
            except acp.RequestError as error:
                codes.append(error.code)
        offered = [files.read_text_file, files.write_text_file, self.offered.terminal]
        Path("asked").write_text(json.dumps([answer.outcome.option_id, offered, codes]))


asyncio.run(acp.run_agent(Tiny()))
