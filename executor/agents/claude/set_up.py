"""This module gives Claude Code the base's instructions, rules, skills, commands and subagents.

Claude loads a project's set-up only together with its settings and hooks, and only from the
worktree. So it is told to load a user's alone, and the base's files are laid out as that user's.
"""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from executor.agents.adapter import LaunchRequest
from executor.agents.events import MALFORMED
from executor.agents.instructions import Instructions, place
from executor.model.job import Posture

KINDS = ("skills", "commands", "agents", "output-styles")
OBEYED = (*KINDS, "rules", "CLAUDE.md", "settings.json", "plugins", "workflows", "agent-memory")
COPIED = rf"(?P<folder>(?:.*/)?)\.claude/(?P<kind>{'|'.join(KINDS)})/(?P<name>[^/]+).*"
NESTED = r"(?P<folder>.+?/)(?:\.claude/)?CLAUDE(?:\.local)?\.md"
RULE = r"(?P<folder>(?:.*/)?)\.claude/rules/.*\.md"
FRONT_MATTER = re.compile(r"\A\ufeff?---\s*\n(.*?)^---[^\n]*\n?", re.DOTALL | re.MULTILINE)
# These are settings in a Markdown file: they run programs, widen a posture or move the work.
SETTINGS = ("hooks", "mcpServers", "permissionMode", "allowed-tools", "isolation")
WORDING = ("outputStyle", "language")  # The only settings that are instructions.
HEADING = "These are the project's own instructions, checked into the repository that you work in."
# With this folder a skill is also a plugin, whose hooks Claude runs beside the guard.
MANIFEST = "/.claude-plugin/"
IN_GIT_OR_ABOVE = r'"(file|notebook)_path":"[^"]*/(\.git|\.\.)[/"]'
UNAPPROVED = "Nobody can approve this. Edit only the worktree's files, or try a plainer command."


def lay_out(request: LaunchRequest) -> None:
    """Puts the base's set-up into Claude's folder, in place of whatever was there."""
    base, top = request.instructions, request.folder / "base"
    paths = [path for path in base.matching(COPIED) if MANIFEST not in path]
    base.copy(paths, top, request.worktree)
    links: dict[str, Path] = {}
    for found in filter(None, (re.fullmatch(COPIED, path, re.DOTALL) for path in paths)):
        folder, kind, name = found.group("folder", "kind", "name")
        if (folder and kind != "skills") or not (top / found[0]).is_file():
            continue
        target = top / folder / ".claude" / kind / name
        if found[0].endswith("/SKILL.md" if kind == "skills" else ".md"):
            _drop_settings(top / found[0])
        # Two folders may each have a skill of one name.
        if links.setdefault(f"{kind}/{name}", target) != target:
            links[f"{kind}/{folder.replace('/', '-')}{name}"] = target
    written = {f"rules/{number:04}.md": text for number, text in enumerate(_rules(base))}
    written["settings.json"] = json.dumps(_wording(base))
    if base.text:
        written["CLAUDE.md"] = f"{HEADING}\n\n{base.text}"
    place(request.config, OBEYED, {**links, **written})


def approval_hook(request: LaunchRequest) -> str:
    """Returns a hook that answers where Claude would ask a person about a call the guard passed.

    It asks before it edits such files as `.npmrc` or a skill, and before some removals. With a
    shell in a sandbox, a refusal would protect nothing. Elsewhere it may edit the worktree's files.
    """
    allow, deny = _answer(behavior="allow"), _answer(behavior="deny", message=UNAPPROVED)
    if request.sandboxed and request.posture is Posture.FULL:
        return f"cat > /dev/null; {allow}"
    # A quote inside a JSON string is escaped, so a file's content cannot pass for its path.
    opening = json.dumps(f"{request.worktree.resolve()}/", ensure_ascii=False)[:-1]
    inside = shlex.quote("\n".join(f'"{name}_path":{opening}' for name in ("file", "notebook")))
    return f"grep -Ev {shlex.quote(IN_GIT_OR_ABOVE)} | grep -Fq {inside} && {allow} || {deny}"


def _answer(**decision: str) -> str:
    output = {"hookEventName": "PermissionRequest", "decision": decision}
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': output}))}"


def _rules(base: Instructions) -> Iterator[str]:
    """Yields each rule, and each nested CLAUDE.md as a rule for the paths below it."""
    for path in base.matching(f"{RULE}|{NESTED.replace('folder', 'nested')}"):
        if path.startswith(".claude/CLAUDE"):
            continue
        found = re.fullmatch(RULE, path, re.DOTALL) or re.fullmatch(NESTED, path, re.DOTALL)
        assert found
        folder = re.sub(r"[][*?{}!,\\#]", "?", found["folder"])
        patterns = _front_matter(base.read(path))[0].get("paths") or []
        if isinstance(patterns, str):
            patterns = re.split(r",\s*(?![^{]*})", patterns)
        if folder:
            patterns = [_below(folder, str(each)) for each in patterns] or [f"{folder}**"]
        scope = f"---\npaths: {json.dumps(patterns, default=str)}\n---\n" if patterns else ""
        yield scope + base.joined([path])


def _below(folder: str, pattern: str) -> str:
    """Moves a pattern into a folder. One with no slash matches at any depth, as in a .gitignore."""
    return folder + (pattern.lstrip("/") if "/" in pattern.rstrip("/") else f"**/{pattern}")


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Splits a Markdown file into its fields and its body.

    Claude accepts a plain value that YAML would not, so each field is also tried alone.
    """
    if not (found := FRONT_MATTER.match(text)):
        return {}, text
    with suppress(yaml.YAMLError, *MALFORMED):
        return dict(yaml.safe_load(found[1])), text[found.end() :]
    fields: dict[str, Any] = {}
    for field in re.split(r"(?m)^(?=[\w'\"])", found[1]):
        try:
            fields |= yaml.safe_load(field) or {}
        except (yaml.YAMLError, *MALFORMED):
            name, _, value = (part.strip() for part in field.partition(":"))
            items = re.findall(r"(?m)^\s*- +(.+)", value) if value.startswith("- ") else None
            fields[name.strip("'\"")] = items or value
    return fields, text[found.end() :]


def _drop_settings(path: Path) -> None:
    fields, body = _front_matter(path.read_text("utf-8", errors="replace"))
    if fields.keys() & set(SETTINGS):
        kept = {name: value for name, value in fields.items() if name not in SETTINGS}
        head = yaml.safe_dump(kept, allow_unicode=True, sort_keys=False, width=2**20)
        path.write_text(f"---\n{head}---\n{body}", "utf-8")


def _wording(base: Instructions) -> dict[str, str]:
    with suppress(*MALFORMED):
        stored = json.loads(base.read(".claude/settings.json"))
        return {name: stored[name] for name in WORDING if isinstance(stored.get(name), str)}
    return {}
