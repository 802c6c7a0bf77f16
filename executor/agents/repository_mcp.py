"""This module reads those MCP servers of a repository that the host's settings allow by name."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from executor.agents.events import MALFORMED
from executor.agents.instructions import Instructions
from executor.model.errors import AttemptError, ErrorKind

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def allowed_servers(base: Instructions, names: Collection[str]) -> dict[str, dict[str, Any]]:
    """Returns the entries of the base's `.mcp.json` that have these names."""
    if not (names and (text := base.read(".mcp.json"))):
        return {}
    try:
        servers = json.loads(text).get("mcpServers", {})
        return {name: dict(entry) for name, entry in servers.items() if name in names}
    except MALFORMED as error:
        message = f"The base's .mcp.json is not a table of mcpServers: {error}."
        raise AttemptError(ErrorKind.INVALID_POLICY, message) from error


def expanded(value: Any, env: Mapping[str, str]) -> Any:
    """Fills in each `${NAME}` and `${NAME:-default}`, for an agent that does not do so itself."""
    if isinstance(value, dict):
        return {name: expanded(item, env) for name, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, env) for item in value]
    if isinstance(value, str):
        return VARIABLE.sub(lambda found: env.get(found[1]) or found[2] or "", value)
    return value
