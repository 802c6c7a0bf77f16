"""`executor-guard [PROTECTED_PATH...]`: a PreToolUse event on stdin, a verdict as exit status."""

import json
import os
import sys

from executor.agents.guard.files import Protection
from executor.agents.guard.publishing import check_mcp_tool
from executor.agents.guard.refusal import UNREADABLE, Refusal

ALLOW, REFUSE = 0, 2  # Agents take any other status for a broken hook, and run the tool.
LARGEST_EVENT = 16 * 2**20
SHELL_TOOLS = {"Bash", "shell", "local_shell", "shell_command", "exec_command"}
EDIT_TOOLS = {"Edit", "MultiEdit", "NotebookEdit", "Write"}


def main() -> None:
    status = REFUSE
    try:
        if reason := objection(sys.stdin.buffer.read(LARGEST_EVENT + 1), sys.argv[1:]):
            print(f"executor-guard: {reason}", file=sys.stderr, flush=True)
        else:
            status = ALLOW
    finally:
        os._exit(status)


def objection(event: bytes, protected: list[str]) -> str | None:
    """Why the call must not run, if there is a reason."""
    if len(event) > LARGEST_EVENT:
        return UNREADABLE.format(f"it is over {LARGEST_EVENT >> 20} MiB")
    try:
        call = json.loads(event)
        cwd = os.path.abspath(call.get("cwd") or ".")
        _check(call["tool_name"], call["tool_input"], cwd, Protection(cwd, protected))
    except Refusal as refusal:
        return str(refusal)
    except Exception as error:
        return UNREADABLE.format(f"{type(error).__name__}: {error}")
    return None


def _check(tool: str, given: object, cwd: str, protection: Protection) -> None:
    fields = given if isinstance(given, dict) else {"input": given}
    if tool.startswith("mcp__"):
        check_mcp_tool(tool)
    elif tool == "apply_patch":
        patch = _field(fields, "command", "input", "patch")
        protection.check_patch(patch if isinstance(patch, str) else "\n".join(patch), cwd)
    elif tool in EDIT_TOOLS:
        protection.check_write(str(_field(fields, "file_path", "notebook_path")), cwd)
    elif tool in SHELL_TOOLS or fields.get("command"):
        from executor.agents.guard.commands import Inspector

        workdir = os.path.join(cwd, str(fields.get("workdir") or ""))
        inspector = Inspector.starting_in(workdir, protection)
        command = _field(fields, "command", "cmd")
        if isinstance(command, str):
            inspector.check_script(command)
        else:
            inspector.check_command(command)


def _field(fields: dict[str, object], *names: str) -> str | list[str]:
    for name in names:
        if isinstance(value := fields.get(name), str | list):
            return value
    raise ValueError(f"the tool's input has no {names[0]}")
