"""This package starts, follows and guards headless coding agents.

Each kind of agent is a module or package here with a `KIND`. The guard imports this file before
every tool call, so it imports nothing itself until `load` is called.
"""

TYPE_CHECKING = False  # Importing `typing` for this would slow the guard down.
if TYPE_CHECKING:
    from executor.agents.adapter import Adapter

NAMES = (
    "claude",
    "codex",
    "command",
    "acp",
)


def load(kind: str) -> "type[Adapter]":
    """Imports the code of a kind of agent, and returns its adapter's class."""
    from executor.config.kinds import agent_kinds, resolve

    adapter: type[Adapter] = resolve(agent_kinds()[kind].adapter)
    return adapter
