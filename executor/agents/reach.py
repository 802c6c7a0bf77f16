"""What of the host's a sandbox must show for an agent and its MCP servers to start."""

import os
from collections.abc import Iterator
from pathlib import Path

from executor.agents.runtime import Agent


def programs_of(agent: Agent) -> list[str]:
    return [name for name in _named_files(agent) if os.access(name, os.X_OK)]


def scripts_of(agent: Agent) -> list[Path]:
    """Each alone, since its folder may hold anything; but npm's need the packages beside them."""
    names = (name for name in _named_files(agent) if not os.access(name, os.X_OK))
    spellings = {spelling for n in names for spelling in (os.path.normpath(n), os.path.realpath(n))}
    return sorted({Path("".join(name.partition("/node_modules/")[:2])) for name in spellings})


def _named_files(agent: Agent) -> Iterator[str]:
    words = agent.argv
    for server in agent.settings.mcp.values():
        words += [server.command or "", *server.args]
    return (word for word in words if os.path.isabs(word) and os.path.isfile(word))
