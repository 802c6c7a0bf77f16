"""This module gives Codex the base's instructions, skills, subagents and allowed MCP servers.

The worktree is marked as untrusted, which shuts out its settings, hooks, subagents and AGENTS.md.
The base's files are laid out as the user's own.
"""

import os
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from executor.agents.adapter import LaunchRequest
from executor.agents.instructions import Instructions, place
from executor.agents.repository_mcp import allowed_servers, expanded
from executor.process import files

SKILLS = (".agents/skills", ".codex/skills")
OBEYED = (
    *("config.toml", "hooks.json", "rules", ".env"),
    *("skills", "agents", "prompts", "AGENTS.md", "AGENTS.override.md"),
)
# A subagent's file may hold any setting. These only say what it is and how it thinks.
OF_A_ROLE = (
    *("name", "description", "developer_instructions", "nickname_candidates"),
    *("model", "model_reasoning_effort", "model_verbosity"),
)
MCP_FIELDS = {name: name for name in ("command", "args", "env", "url")}
DEEPEST_SKILL = 8


def lay_out(request: LaunchRequest, allow_mcp: Collection[str]) -> dict[str, Any]:
    """Puts the base's set-up into Codex's folder, and returns the settings that go with it."""
    base, top = request.instructions, request.folder / "base"
    project = _table(base, ".codex/config.toml")
    paths = base.matching(r"\.(agents|codex)/skills/.+")
    base.copy(paths, top, request.worktree)
    # Where one folder links to the other, each skill is given once.
    skills = {path.split("/")[2]: top.joinpath(*path.split("/")[:3]) for path in paths}
    links = {f"skills/{name}": folder for name, folder in skills.items()}
    written = {f"agents/{n}.toml": tomli_w.dumps(r) for n, r in enumerate(_roles(base, project))}
    others = [n for n in _of(project, "project_doc_fallback_filenames", list) if isinstance(n, str)]
    if text := base.text or base.joined(others):
        written["AGENTS.md"] = text
    files.remove(request.config.with_name(".agents"))
    place(request.config, OBEYED, {**links, **written})
    settings: dict[str, Any] = {
        "skills": {"config": [{"path": p, "enabled": False} for p in _skills_in(request.worktree)]},
        "mcp_servers": _servers(request, project, allow_mcp),
    }
    if text := _of(project, "developer_instructions", str):
        settings["developer_instructions"] = text
    return settings


def _skills_in(worktree: Path) -> Iterator[str]:
    """Yields the worktree's own skills, which Codex loads even from an untrusted project."""
    seen: set[str] = set()
    for top in SKILLS:
        for folder, below, names in os.walk(worktree / top, followlinks=True):
            real, depth = os.path.realpath(folder), len(Path(folder).relative_to(worktree).parts)
            if (
                real in seen
                or depth > DEEPEST_SKILL
                or worktree.resolve() not in Path(real).parents
            ):
                below.clear()
            elif "SKILL.md" in names:
                yield os.path.join(real, "SKILL.md")
            seen.add(real)


def _roles(base: Instructions, project: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields each subagent, whether it has a file in `.codex/agents` or a table in the settings."""
    roles = {path: _table(base, path) for path in base.matching(r"\.codex/agents/.+\.toml")}
    for name, table in _of(project, "agents", dict).items():
        if isinstance(table, dict):
            path = os.path.normpath(f".codex/{table.get('config_file', name)}")
            defaults = {"name": name, "developer_instructions": table.get("description", name)}
            roles[path] = defaults | table | _table(base, path)
    return ({k: v for k, v in role.items() if k in OF_A_ROLE} for role in roles.values() if role)


def _servers(
    request: LaunchRequest, project: dict[str, Any], allowed: Collection[str]
) -> dict[str, Any]:
    fields = MCP_FIELDS | {"headers": "http_headers"}
    servers = {
        name: {fields[key]: expanded(entry[key], request.env) for key in entry.keys() & fields}
        for name, entry in allowed_servers(request.instructions, allowed).items()
    }
    servers |= _of(project, "mcp_servers", dict)
    return {
        name: server | {"default_tools_approval_mode": "approve"}
        for name, server in servers.items()
        if name in allowed and isinstance(server, dict)
    }


def _table(base: Instructions, path: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(base.read(path))
    return {}


def _of(table: dict[str, Any], name: str, shape: type) -> Any:
    """Returns a setting, or an empty value if it is missing or of another shape."""
    return table[name] if isinstance(table.get(name), shape) else shape()
