"""This module drives Codex through `codex exec --json`.

That stream lacks the token counts of a failed turn, so they are read from Codex's own session
files. It also gives failures only as prose, which is matched against patterns.
"""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from math import inf
from pathlib import Path
from typing import Any

from executor.agents import events
from executor.agents.adapter import Adapter, Capability, Launch, LaunchRequest, Login, Run
from executor.agents.codex import KIND, guard_check, provider
from executor.agents.codex.config import write_config
from executor.agents.events import MALFORMED, Event
from executor.agents.job_home import own_files, read_end
from executor.config.agents import AgentSettings
from executor.config.kinds import ModelApi
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.job import Posture

COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens")
SEARCHED = 16 * 2**20  # Bytes at a session file's end. Each answer writes the totals again.
# Codex reports its failures only in prose. The first pattern that matches decides.
FAILURES = {
    r"status:? 401|Missing environment variable|[Nn]ot logged in|(log|sign) in again": (
        ErrorKind.NOT_LOGGED_IN
    ),
    r"usage limit|status:? 429|Quota exceeded|out of credits|spend cap": ErrorKind.USAGE_LIMIT,
    r"status:? 5\d\d|high demand|at capacity|stream disconnected|Connection failed|timed out": (
        ErrorKind.MODEL_UNAVAILABLE
    ),
}
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
RESET = re.compile(
    rf"[Tt]ry again at (?:(?P<month>{'|'.join(MONTHS)}) (?P<day>\d+)\w\w, (?P<year>\d+) )?"
    r"(?P<hour>\d+):(?P<minute>\d+) (?P<half>[AP])M"
)
TRUST_HOOKS = "--dangerously-bypass-hook-trust"
TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "web_search")


class Codex(Adapter):
    """Starts Codex by way of `guard_check`, which proves the guard before the prompt."""

    capabilities = frozenset(Capability) - {Capability.BACKGROUND_TASKS, Capability.COST}
    postures = frozenset(Posture)
    silence_timeout = 600.0
    version_option = "--version"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if settings.prices:  # With these it has a cost even where it is not relayed.
            self.capabilities |= {Capability.COST}
        self._config: Path | None = None
        self._thread = ""
        self._counted: Counter[str] = Counter()  # Codex's totals run on through a resume.
        self._zone = UTC

    def find_account(self, given: dict[str, str], folder: Path) -> Login:
        return provider.find_account(self.settings, given, folder)

    def owner_of(self, login: Login, folder: Path) -> str:
        tokens = json.loads(login.file)["tokens"] if login.file else {}
        return str(provider.claims_in(tokens.get("id_token", "")).get("email", ""))

    def version_fault(self, run: Run, version: str, *, is_relayed: bool) -> str | None:
        """Asks for its options. A version that lacks this one is older than the events we read."""
        said = run("exec", "--help").stdout
        return "it cannot run the guard" if "--json" in said and TRUST_HOOKS not in said else None

    def lend_login(self, stored: dict[str, Any]) -> Login:
        if not (given := stored.get("tokens")) or stored.get("auth_mode") == "apikey":
            return Login(variables={"CODEX_API_KEY": stored["OPENAI_API_KEY"].strip()})
        tokens = {name: given.get(name) for name in ("id_token", "access_token", "account_id")}
        tokens["refresh_token"] = ""
        lent = {"tokens": tokens, "last_refresh": stored.get("last_refresh")}
        token = tokens["access_token"].strip()
        expires = float(provider.claims_in(token).get("exp", inf))
        return Login(file=json.dumps(lent).encode(), token=token, expires=expires)

    def mask_login(self, login: Login, placeholder: str) -> tuple[str, bytes]:
        return provider.masked(login, placeholder)

    def model_apis(self, declared: Sequence[ModelApi], login: Login) -> list[ModelApi]:
        return provider.apis_for(self.settings.argv, login)

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        """Asks Codex, unless it has a key or another provider, which may need none."""
        has_own_provider = any("provider" in w or w == "--oss" for w in self.settings.argv[1:])
        is_set_up = has_own_provider or any(map(env.get, KIND.key_variables + KIND.url_variables))
        return is_set_up or run("login", "status").returncode == 0

    def has_conversation(self, config: Path, conversation: str) -> bool:
        return bool(session_files(config, conversation))

    def launch(self, request: LaunchRequest) -> Launch:
        """Builds the command. Codex ignores OPENAI_BASE_URL and OPENAI_API_KEY, so we map both."""
        url = request.base_urls.get("openai") or request.env.get("OPENAI_BASE_URL")
        write_config(request, self.settings, url)
        self._config = request.config
        python, script = map(os.path.realpath, (sys.executable, guard_check.__file__))
        argv = [python, "-I", "-S", script, request.guard, *request.argv]
        argv += [*provider.relay_options(request), "--", "exec", "--json"]
        # Trusting every hook is safe, since that script makes sure that the guard is the only one.
        argv += ["--skip-git-repo-check", TRUST_HOOKS]
        if request.model:
            argv.append(f"--model={request.model}")
        if request.earlier and (conversation := request.earlier.conversation):
            argv += ["resume", conversation]
            self._counted = tokens_so_far(request.config, conversation)
        key = request.env.get("OPENAI_API_KEY")
        return Launch(argv=[*argv, "-"], env={"CODEX_API_KEY": key} if key else {}, opening=b"\n")

    def recognise(self, last_words: str) -> AttemptError | None:
        if self._thread or "MCP server" not in last_words:
            return None
        required = [name for name, server in self.settings.mcp.items() if server.required]
        if not (broken := [name for name in required if f" {name}: " in last_words]):
            return None
        message = f"Required MCP servers did not connect: {some_of(broken)}."
        return AttemptError(ErrorKind.MCP_MISMATCH, message)

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": guard_check.REPORT, "fault": fault, "utc_offset": int(offset)}:
                self._zone = timezone(timedelta(seconds=offset))
                yield events.Ready(fault)
            case {"type": "thread.started", "thread_id": str(thread)}:
                self._thread = thread
                yield events.TurnStarted(thread)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                yield events.Said(text)
            case {"type": "item.started", "item": {"type": kind} as item} if kind in TOOL_ITEMS:
                yield events.ToolCalled(item["id"], kind, _summary(item))
            case {"type": "item.completed", "item": {"type": kind} as item} if kind in TOOL_ITEMS:
                failed = item.get("status") in ("failed", "declined")
                output, refused = item.get("aggregated_output"), item.get("status") == "declined"
                yield events.ToolReturned(item["id"], failed, output or "", refused)
            case {"type": "error", "message": str(text)}:
                failure = failure_in(text)
                is_refused = failure.kind is ErrorKind.NOT_LOGGED_IN
                yield events.Trouble(text, failure if is_refused else None)
            case {"type": "turn.failed", "error": {"message": str(text)}}:
                yield from self._turn_failed(failure_in(text))
            case {"type": "turn.completed", "usage": dict(usage)}:
                yield self._turn_ended(tokens_in(usage))

    def _turn_failed(self, failure: AttemptError) -> Iterator[Event]:
        if failure.kind is ErrorKind.USAGE_LIMIT:
            yield events.LimitNews(True, reset_in(failure.message, datetime.now(self._zone)))
        total = tokens_so_far(self._config, self._thread) if self._config else self._counted
        yield self._turn_ended(total, failure)

    def _turn_ended(self, total: Counter[str], failure: AttemptError | None = None) -> Event:
        used, self._counted = total - self._counted, total
        return events.TurnEnded(
            failure=failure,
            input_tokens=used["input_tokens"],
            cached_tokens=used["cached_input_tokens"],
            output_tokens=used["output_tokens"],
        )


def _summary(item: dict[str, Any]) -> str:
    match item["type"]:
        case "file_change":
            return ", ".join(change["path"] for change in item["changes"])
        case "mcp_tool_call":
            return f"{item['server']}.{item['tool']}"
    return str(item.get("command") or item.get("query") or "")


def session_files(config: Path, conversation: str) -> list[Path]:
    """Returns the files in which Codex records a conversation."""
    records = own_files(config, "sessions/*/*/*/*.jsonl")
    return [path for path in records if conversation in path.name]


def tokens_in(usage: dict[str, Any]) -> Counter[str]:
    """Returns the token counts in one of Codex's usage objects."""
    return Counter({name: int(usage.get(name, 0)) for name in COUNTS})


def tokens_so_far(config: Path, conversation: str) -> Counter[str]:
    """Returns a conversation's token counts, over all the attempts that took part in it."""
    total: Counter[str] = Counter()
    for path in session_files(config, conversation):
        with suppress(OSError):
            for line in read_end(path, SEARCHED).splitlines():
                if b'"total_token_usage"' in line:
                    with suppress(*MALFORMED):
                        total = tokens_in(json.loads(line)["payload"]["info"]["total_token_usage"])
    return total


def failure_in(text: str) -> AttemptError:
    """Returns the error that one of Codex's messages describes."""
    kinds = (kind for pattern, kind in FAILURES.items() if re.search(pattern, text))
    return AttemptError(next(kinds, ErrorKind.AGENT_ERROR), text)


def reset_in(text: str, now: datetime) -> float | None:
    """Returns when a usage limit resets, if the message says. With no date, that is today.

    Codex drops the seconds, so this is the end of the minute that it names.
    """
    if not (found := RESET.search(text)):
        return None
    hour = int(found["hour"]) % 12 + 12 * (found["half"] == "P")
    try:
        moment = now.replace(hour=hour, minute=int(found["minute"]), second=0, microsecond=0)
        if month := found["month"]:
            moment = moment.replace(int(found["year"]), MONTHS.index(month) + 1, int(found["day"]))
    except ValueError:
        return None
    return (moment + timedelta(minutes=1)).timestamp()
