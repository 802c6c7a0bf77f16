"""This module drives an agent of the Agent Client Protocol, by way of `bridge.py`.

The protocol's SDK needs asyncio, and an attempt is one thread that imports nothing. So the SDK runs
in the bridge, inside the agent's sandbox, and this module never imports it.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from executor.agents import events
from executor.agents.adapter import MODEL, Adapter, Capability, Launch, LaunchRequest
from executor.agents.events import MALFORMED, Event
from executor.agents.guard.launcher import code_paths
from executor.agents.job_home import own_files, read_end
from executor.agents.repository_mcp import allowed_servers, expanded
from executor.config.agents import AgentSettings
from executor.config.extras import install_command
from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace

SDK = "acp"
BRIDGE_NEEDS = (SDK, "pydantic", "pydantic_core", "annotated_types", "typing_extensions")
RECORD, LONGEST_RECORD = "acp-session.json", 2**16  # The bridge keeps it in the state folder.
GREETING_TIMEOUT = 120.0
# The protocol has no way to say "ignore the worktree's settings", which a worker may have written.
OWN_SWITCHES = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
FAILURES = {
    kind.value: kind
    for kind in (
        *(ErrorKind.AGENT_ERROR, ErrorKind.STREAM_UNREADABLE, ErrorKind.UNSUPPORTED),
        *(ErrorKind.NOT_LOGGED_IN, ErrorKind.USAGE_LIMIT, ErrorKind.MODEL_UNAVAILABLE),
        ErrorKind.MCP_MISMATCH,
    )
}


class Acp(Adapter):
    """Starts the bridge, and reads its reports.

    An agent need not ask before it uses a tool, so it has no guard and no posture but `full`. The
    protocol has no background tasks, and no message in mid-turn.
    """

    capabilities = frozenset(Capability) - {Capability.BACKGROUND_TASKS, Capability.COST}
    needs_sandbox = True
    silence_timeout = 600.0

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._is_relayed = False

    def missing_library(self) -> str | None:
        if _folder_holding(SDK):
            return None
        return f"It needs the Agent Client Protocol's SDK. Run `{install_command('acp')}`."

    def has_conversation(self, config: Path, conversation: str) -> bool:
        """Reads the bridge's record, which it writes only for an agent that can resume."""
        return _recorded(config, "session") == conversation

    def launch(self, request: LaunchRequest) -> Launch:
        """Puts the bridge before the agent's command. Its plan goes by stdin, as it holds keys."""
        self._is_relayed = bool(request.base_urls)
        own = super().launch(request)
        takes_model = any(MODEL in word for word in request.argv)
        servers = allowed_servers(request.instructions, self.settings.allow_mcp)
        servers = expanded(servers, request.env)
        servers |= {name: asdict(server) for name, server in self.settings.mcp.items()}
        plan = {
            "record": str(request.config / RECORD),
            "session": request.earlier and request.earlier.conversation,
            "model": None if takes_model else request.model,
            "servers": servers,
            "greeting_timeout": GREETING_TIMEOUT,
        }
        libraries = list(dict.fromkeys(filter(None, map(_folder_holding, BRIDGE_NEEDS))))
        roots = [str(code_paths()[0].parent), *map(str, libraries)]
        # With -I and -S, no variable or working folder decides an import.
        start = f"import sys; sys.path += {roots!a}; from {__package__}.bridge import main; main()"
        return replace(
            own,
            argv=[os.path.realpath(sys.executable), "-I", "-S", "-c", start, *own.argv],
            env=OWN_SWITCHES,
            opening=f"{json.dumps(plan)}\n".encode(),
            libraries=libraries,
            links=_link_from_former_worktree(request),
        )

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        match message:
            case {"type": "acp.ready", "resumed": bool(resumed), "version": str() | None}:
                yield events.Ready(afresh=not resumed, version=message["version"])
            case {"type": "acp.turn", "session": str(session), "model": str() | None as model}:
                yield events.TurnStarted(session, model)
            case {"type": "acp.said", "text": str(text)}:
                yield events.Said(text)
            case {"type": "acp.call", "id": str(id), "name": str(name), "summary": str(summary)}:
                yield events.ToolCalled(id, name, summary)
            case {"type": "acp.result", "id": str(id), "failed": bool(failed), "output": str(text)}:
                yield events.ToolReturned(id, failed, text)
            case {"type": "acp.trouble", "text": str(text)}:
                yield events.Trouble(text)
            case {"type": "acp.ended", "failure": failure, "took_prompt": took, "cost": cost}:
                yield events.TurnEnded(
                    failure=self._error(*failure) if failure else None,
                    took_prompt=bool(took),
                    cost=None if cost is None or self._is_relayed else max(0.0, float(cost)),
                )

    def _error(self, name: str, text: str) -> AttemptError:
        kind = FAILURES[name]
        if kind is ErrorKind.AGENT_ERROR:
            kind = self.kind_by_pattern(text) or kind
        return AttemptError(kind, text)


def _recorded(config: Path, field: str) -> str:
    """Returns a field of the bridge's record, which a worker may have replaced with anything."""
    with suppress(OSError, *MALFORMED):
        (record,) = own_files(config, RECORD)
        return str(json.loads(read_end(record, LONGEST_RECORD))[field])
    return ""


def _link_from_former_worktree(request: LaunchRequest) -> dict[Path, Path]:
    """Makes the folder in which a session began lead to this attempt's worktree.

    A session stays in its folder, and a retry takes whichever worktree of the pool is free.
    """
    here, former = request.worktree, _recorded(request.config, "folder")
    for tree in (here, here.resolve()) if request.earlier else ():
        pool, name = re.escape(str(tree.parents[1])), re.escape(tree.name)
        found = re.fullmatch(rf"{pool}/([a-z]+-[0-9]{{1,9}})/{name}", former)
        if found and found[1] != tree.parent.name:
            return {Path(former): here}
    return {}


def _folder_holding(name: str) -> Path | None:
    """Returns the folder of `sys.path` in which a package or module lies, without importing it."""
    if not (spec := find_spec(name)) or not spec.origin:
        return None
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0].resolve()
