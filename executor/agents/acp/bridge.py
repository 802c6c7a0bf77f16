"""This program runs in an agent's sandbox, and is its client in the Agent Client Protocol.

Its arguments are the agent's command.

    in     a `Plan`, as a line of JSON
    out    "acp.ready", once a session is open
    in     the prompt, up to the end of stdin
    out    "acp.turn", what `reports.py` tells of the turn, and "acp.ended"

SIGTERM cancels the turn. If the agent exits before the turn ends, so does this, with its status.
"""

import asyncio
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import acp
from acp import schema
from acp.client import ClientSideConnection
from pydantic import BaseModel, ValidationError

from executor.agents.acp.reports import Reporter, report
from executor.model.errors import AttemptError, ErrorKind

LONGEST_LINE = 64 * 2**20
PATIENCE = 3.0  # Seconds for the agent to obey each of a cancel, a closed stdin and a SIGTERM.
ERRORS = {
    acp.RequestError.auth_required().code: ErrorKind.NOT_LOGGED_IN,
    acp.RequestError.quota_exceeded().code: ErrorKind.USAGE_LIMIT,
    acp.RequestError.overloaded().code: ErrorKind.MODEL_UNAVAILABLE,
}
STOPS = {
    "max_tokens": "The agent stopped at its limit of tokens.",
    "max_turn_requests": "The agent stopped at its limit of requests for one turn.",
    "refusal": "The agent refused to go on.",
    "cancelled": "The turn was cancelled.",
}
Opened = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class Server(BaseModel):
    """Describes an MCP server, as the settings or a repository's `.mcp.json` do."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    type: str = "http"
    required: bool = False


class Plan(BaseModel):
    """Holds what the adapter tells the bridge."""

    record: Path
    session: str | None  # To continue.
    model: str | None
    servers: dict[str, Server]
    greeting_timeout: float


class Record(BaseModel):
    """Notes a session that a later attempt can continue."""

    session: str
    folder: str  # Where it began.
    cost: float = 0.0  # The agent's figure runs on through a resume.


class Pipes:
    """Carries the SDK's messages. Any other line that the agent prints goes to the log."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport, reporter: Reporter
    ) -> None:
        self._reader, self._writer, self._reporter = reader, writer, reporter

    async def send(self, message: dict[str, Any]) -> None:
        self._writer.write(f"{json.dumps(message)}\n".encode())

    async def receive(self) -> dict[str, Any] | None:
        while line := await self._line():
            # An agent may leave a banner or a terminal's code before a message, with no newline.
            noise, brace, rest = line.partition(b"{")
            with suppress(ValueError, RecursionError):
                if "jsonrpc" in (message := json.loads(brace + rest)):
                    _log(noise)
                    self._reporter.note_life()
                    return dict(message)
            _log(line)
        return None

    async def close(self) -> None:
        self._writer.close()

    async def _line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            return b"(a line too long to read)"


class Session:
    """Opens or continues one session, and has the agent take one turn in it."""

    def __init__(self, agent: ClientSideConnection, reporter: Reporter, plan: Plan) -> None:
        self._agent, self._reporter, self._plan = agent, reporter, plan
        self._id = plan.session
        self._record: Record | None = None
        self._cost_before = 0.0
        self._is_prompted = self._is_finished = False

    async def run(self, stdin: asyncio.StreamReader) -> None:
        """Returns once the turn is finished. Raises `AttemptError` if it ends in any other way."""
        try:
            model = await self._choose_model(await self._open(await self._greet()))
            prompt = (await stdin.read()).decode(errors="replace")
            report("turn", session=self._id, model=model)
            self._is_prompted, self._reporter.session = True, self._id
            text = schema.TextContentBlock(type="text", text=prompt)
            answer = await self._agent.prompt(self._id or "", [text])
        except acp.RequestError as error:
            raise AttemptError(
                ERRORS.get(error.code, ErrorKind.AGENT_ERROR), _words(error)
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}"
            message = f"The agent's answer breaks the protocol. {cause}."
            raise AttemptError(ErrorKind.STREAM_UNREADABLE, message) from None
        await self._reporter.settle()
        if answer.stop_reason in STOPS:
            raise AttemptError(ErrorKind.AGENT_ERROR, STOPS[answer.stop_reason])
        self._is_finished = True

    async def cancel(self) -> bool:
        """Asks the agent to end its turn, and says whether there is one."""
        if self._is_prompted and self._id:
            with suppress(ConnectionError):
                await self._agent.cancel(self._id)
        return self._is_prompted

    def report_end(self, failure: AttemptError | None) -> None:
        """Reports how the turn ended, with what it cost by the agent's own word."""
        if not self._is_prompted and self._id and self._id == self._plan.session:
            report("turn", session=self._id, model=None)  # So the next attempt can still resume.
        total = self._reporter.cost
        if self._record and total is not None:
            self._keep(self._record.model_copy(update={"cost": total}))
        report(
            "ended",
            failure=failure and (failure.kind, failure.message),
            took_prompt=self._is_finished or self._reporter.has_worked,
            cost=None if total is None else total - self._cost_before,
        )

    async def _greet(self) -> schema.InitializeResponse:
        """Agrees on the protocol's version, and offers the agent no file or terminal methods."""
        none = schema.FileSystemCapabilities(read_text_file=False, write_text_file=False)
        offer = schema.ClientCapabilities(fs=none, terminal=False)
        try:
            async with asyncio.timeout(self._plan.greeting_timeout):
                greeting = await self._agent.initialize(acp.PROTOCOL_VERSION, offer)
        except TimeoutError:
            message = "The agent does not answer in the Agent Client Protocol. Check its argv."
            raise AttemptError(ErrorKind.UNSUPPORTED, message) from None
        if (theirs := greeting.protocol_version) != acp.PROTOCOL_VERSION:
            message = f"The agent speaks version {theirs} of the Agent Client Protocol"
            raise AttemptError(
                ErrorKind.UNSUPPORTED, f"{message}, and the SDK {acp.PROTOCOL_VERSION}."
            )
        return greeting

    async def _open(self, greeting: schema.InitializeResponse) -> Opened:
        able = greeting.agent_capabilities or schema.AgentCapabilities()
        servers = self._servers(able)
        resumes = bool(able.session_capabilities and able.session_capabilities.resume)
        can_continue = resumes or bool(able.load_session)
        opened = await self._continue(resumes, servers) if can_continue else None
        is_resumed = opened is not None
        if opened is None:
            opened = new = await self._agent.new_session(os.getcwd(), mcp_servers=servers)
            self._id = new.session_id
            if can_continue:
                self._keep(Record(session=new.session_id, folder=os.getcwd()))
        info = greeting.agent_info
        report("ready", resumed=is_resumed, version=info and f"{info.name} {info.version}")
        return opened

    async def _continue(self, resumes: bool, servers: list[Any]) -> Opened | None:
        """Opens the earlier session. Returns None if there is none, or the agent has lost it."""
        if not self._id:
            return None
        reopen = self._agent.resume_session if resumes else self._agent.load_session
        try:
            record = Record.model_validate_json(self._plan.record.read_bytes())
            if not os.path.samefile(record.folder, "."):
                raise ValueError(f"it began in {record.folder}")
            opened: Opened = await reopen(
                session_id=self._id, cwd=record.folder, mcp_servers=servers
            )
        except (acp.RequestError, OSError, ValueError) as error:
            if isinstance(error, ConnectionError) or getattr(error, "code", None) in ERRORS:
                raise
            report("trouble", text=f"The conversation starts afresh: {error}")
            return None
        await self._reporter.settle()  # A session that is loaded is told again from its start.
        self._record, self._cost_before = record, record.cost
        return opened

    def _keep(self, record: Record) -> None:
        self._record = record
        with suppress(OSError):
            self._plan.record.write_text(record.model_dump_json())

    def _servers(self, able: schema.AgentCapabilities) -> list[Any]:
        """Lists the MCP servers that the agent can take. The protocol wants a command's path."""
        servers: list[dict[str, Any]] = []
        for name, each in self._plan.servers.items():
            if command := each.command and shutil.which(each.command):
                program = {"command": os.path.abspath(command), "args": each.args}
                servers.append({"name": name, **program, "env": _pairs(each.env)})
            elif each.url and getattr(able.mcp_capabilities, each.type, None) is True:
                place = {"type": each.type, "url": each.url}
                servers.append({"name": name, **place, "headers": _pairs(each.headers)})
            else:
                cause = "the agent takes no URL" if each.url else f"{each.command} is not found"
                message = f"The MCP server {name} cannot start: {cause}."
                if each.required:
                    raise AttemptError(ErrorKind.MCP_MISMATCH, message)
                report("trouble", text=message)
        return servers

    async def _choose_model(self, opened: Opened) -> str | None:
        """Sets the job's model, if it names one, and returns the model in use."""
        options = (each for each in opened.config_options or () if each.category == "model")
        option, wanted = next(options, None), self._plan.model
        current = str(option.current_value) if option else None
        if not wanted or wanted == current:
            return current
        if not option:
            message = "The agent offers no choice of model. If it has an option for that, put"
            raise AttemptError(ErrorKind.UNSUPPORTED, f"{message} {{model}} in its argv.")
        try:
            await self._agent.set_config_option(option.id, self._id or "", wanted)
        except acp.RequestError as error:
            message = f"The agent does not offer {wanted}, or has no key for it. {_words(error)}"
            raise AttemptError(ERRORS.get(error.code, ErrorKind.UNSUPPORTED), message) from None
        return wanted


def main() -> None:
    """Runs the agent for one turn, and exits."""
    logging.disable()  # The SDK prints a traceback for every update of a kind that it lacks.
    sys.exit(asyncio.run(_run_agent()))


async def _run_agent() -> int:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    stdin = await _reader(sys.stdin.buffer)
    plan, reporter = Plan.model_validate_json(await stdin.readline()), Reporter()
    # In a group of its own, the agent hears of a cancel before it gets any signal.
    pipe = subprocess.PIPE
    process = subprocess.Popen(sys.argv[1:], stdin=pipe, stdout=pipe, process_group=0)
    assert process.stdout
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
    pipes = Pipes(await _reader(process.stdout), writer, reporter)
    session = Session(ClientSideConnection(cast(acp.Client, reporter), pipes), reporter, plan)
    turn = asyncio.create_task(session.run(stdin))
    exited = asyncio.create_task(asyncio.to_thread(process.wait))
    stop = asyncio.create_task(stopping.wait())
    await asyncio.wait([turn, exited, stop], return_when=asyncio.FIRST_COMPLETED)
    if exited.done() or (stop.done() and await session.cancel()):
        await asyncio.wait([turn], timeout=PATIENCE)
    reporter.finish()
    failure = (
        turn.exception() if turn.done() else AttemptError(ErrorKind.AGENT_ERROR, STOPS["cancelled"])
    )
    is_gone = isinstance(failure, ConnectionError) or (exited.done() and not turn.done())
    if not is_gone:
        if not isinstance(failure, AttemptError | None):
            failure = AttemptError(
                ErrorKind.STREAM_UNREADABLE, f"The agent cannot be followed: {failure!r}"
            )
        session.report_end(failure)
    writer.close()
    for number in (signal.SIGTERM, signal.SIGKILL):
        if not (await asyncio.wait([exited], timeout=PATIENCE))[0]:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
    status = await exited
    return (status if status >= 0 else 128 - status) if is_gone else 0


async def _reader(pipe: IO[bytes]) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(LONGEST_LINE)
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
    return reader


def _pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _words(error: acp.RequestError) -> str:
    """Returns an error's message with its data, where many agents put the cause."""
    return f"{error} {json.dumps(error.data, ensure_ascii=False)}" if error.data else str(error)


def _log(line: bytes) -> None:
    if line.strip():
        print(line.decode(errors="replace").rstrip(), file=sys.stderr, flush=True)
