"""This script reports whether the guard is in force in Codex, and then becomes Codex.

It is run as `guard_check.py GUARD CODEX... -- ARGUMENT...`, and imports only the standard library.
`codex exec` says nothing of its hooks, so Codex's app server is asked instead, with the same
settings and in the same surroundings.
"""

import json
import os
import subprocess
import sys
import time
from typing import Any

REPORT = "executor.guard"
CLIENT = {"name": "executor", "version": ""}
QUESTIONS = (
    {"id": 1, "method": "initialize", "params": {"clientInfo": CLIENT}},
    {"id": 2, "method": "hooks/list", "params": {}},
)


def main() -> None:
    guard, *words = sys.argv[1:]
    split = words.index("--")
    codex, arguments = words[:split], words[split + 1 :]
    if (hooks := _listed_hooks(codex)) is None:
        sys.exit("Codex did not list its hooks. It may be too old, or refuse its settings.")
    fault = _fault_in_hooks(hooks, guard) or _fault_in_verdicts(guard)
    # Codex gives the time of a reset in its own zone, which need not be the supervisor's.
    report = {"type": REPORT, "fault": fault, "utc_offset": time.localtime().tm_gmtoff}
    print(json.dumps(report), flush=True)
    if fault:
        sys.exit(1)
    os.execv(codex[0], [*codex, *arguments])


def _listed_hooks(codex: list[str]) -> list[dict[str, Any]] | None:
    pipe = subprocess.PIPE
    with subprocess.Popen([*codex, "app-server"], stdin=pipe, stdout=pipe, bufsize=0) as server:
        assert server.stdin and server.stdout
        server.stdin.write("".join(f"{json.dumps(q)}\n" for q in QUESTIONS).encode())
        for answer in map(json.loads, server.stdout):
            if answer.get("id") == QUESTIONS[-1]["id"]:
                server.communicate()
                return answer["result"]["data"][0]["hooks"] if "result" in answer else None
    return None


def _fault_in_hooks(hooks: list[dict[str, Any]], guard: str) -> str | None:
    active = [hook for hook in hooks if hook["enabled"] and not hook["isManaged"]]
    if strangers := [hook["sourcePath"] for hook in active if hook.get("command") != guard]:
        return f"Codex would also run a hook from {strangers[0]}"
    return None if active else "Codex has not loaded it as a hook"


def _fault_in_verdicts(guard: str) -> str | None:
    for command, due in (("true", 0), ("git push", 2)):
        call = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}})
        done = subprocess.run(["sh", "-c", guard], input=call, capture_output=True, text=True)
        if done.returncode != due:
            return f"it gave status {done.returncode} for `{command}` {done.stderr}".strip()
    return None


if __name__ == "__main__":
    main()
