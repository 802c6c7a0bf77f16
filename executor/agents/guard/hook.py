"""This module is the guard's entry: `executor-guard [--agent=KIND] [PROTECTED_PATH...]`.

It reads one tool call from stdin, as JSON with `tool_name`, `tool_input` and optionally `cwd`, and
gives its verdict as the exit status. A call that cannot be checked is refused.
"""

import json
import os
import sys

from executor.agents.guard.files import Protection
from executor.agents.guard.publishing import check_mcp_tool
from executor.agents.guard.refusal import UNREADABLE, Refusal

ALLOW, REFUSE = 0, 2  # Agents take any other status for a broken hook, and run the tool.
LARGEST_EVENT = 16 * 2**20

# The launcher hands over the agents' declarations as plain data. A tool is a `config.kinds.Tool`.
Tool = tuple[str, tuple[str, ...], str]
Rules = tuple[dict[str, dict[str, Tool]], list[str]]  # Each kind's tools, and all settings files.
# An agent may gain a tool that its declaration lacks. If a call has a command, that is checked.
UNDECLARED: Tool = ("shell", ("command",), "workdir")


def main(rules: Rules) -> None:
    """Exits with the verdict on the call that stdin holds, whatever goes wrong."""
    status = REFUSE
    try:
        if reason := objection(sys.stdin.buffer.read(LARGEST_EVENT + 1), sys.argv[1:], rules):
            print(f"executor-guard: {reason}", file=sys.stderr, flush=True)
        else:
            status = ALLOW
    finally:
        os._exit(status)


def objection(event: bytes, arguments: list[str], rules: Rules) -> str | None:
    """Returns why the call must not run, or None if it may."""
    if len(event) > LARGEST_EVENT:
        return UNREADABLE.format(f"it is over {LARGEST_EVENT >> 20} MiB")
    try:
        by_kind, settings_files = rules
        # Every agent's tools are known, but where two share a name, the caller's own counts.
        tools = {name: tool for declared in by_kind.values() for name, tool in declared.items()}
        if arguments and arguments[0].startswith("--agent="):
            tools |= by_kind[arguments[0].removeprefix("--agent=")]
            arguments = arguments[1:]
        call = json.loads(event)
        cwd = os.path.abspath(call.get("cwd") or ".")
        patchers = [name for name, tool in tools.items() if tool[0] == "patch"]
        protection = Protection(cwd, arguments, settings_files, patchers)
        _check(call["tool_name"], call["tool_input"], tools, cwd, protection)
    except Refusal as refusal:
        return str(refusal)
    except Exception as error:
        return UNREADABLE.format(f"{type(error).__name__}: {error}")
    return None


def _check(
    name: str, given: object, tools: dict[str, Tool], cwd: str, protection: Protection
) -> None:
    fields = given if isinstance(given, dict) else {"input": given}
    prefixes = (key for key in tools if key[-1] == "*" and name.startswith(key[:-1]))
    tool = tools.get(name) or tools.get(next(prefixes, name))
    if not tool and not fields.get("command"):
        return
    use, arguments, folder = tool or UNDECLARED
    if use == "mcp":
        check_mcp_tool(name)
        return
    value = _field(fields, arguments)
    parts = [value] if isinstance(value, str) else value
    if use == "patch":
        protection.check_patch("\n".join(parts), cwd)
    elif use == "write":
        for path in parts:
            protection.check_write(path, cwd)
    else:
        from executor.agents.guard.commands import Inspector

        workdir = os.path.join(cwd, str(fields.get(folder) or ""))
        inspector = Inspector.starting_in(workdir, protection)
        if isinstance(value, str):
            inspector.check_script(value)
        else:
            inspector.check_command(value)


def _field(fields: dict[str, object], names: tuple[str, ...]) -> str | list[str]:
    for name in names:
        if isinstance(value := fields.get(name), str | list):
            return value
    raise ValueError(f"the tool's input has no {names[0]}")
