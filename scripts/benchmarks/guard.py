"""What the guard adds to each of an agent's tool calls."""

import json
import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.rig import Row, benchmark, fresh_host, interleaved, seconds
from executor.agents.guard.launcher import GUARD, ensure_launcher
from executor.config.home import Home

ROUNDS = 31
CALLS = {
    "a shell command": ("Bash", {"command": 'make test 2>&1 | tee log && git commit -am "$why"'}),
    "an edit": ("Edit", {"file_path": "src/main.py", "old_string": "a", "new_string": "b"}),
}


@benchmark
def guard() -> Iterator[Row]:
    """One verdict through the launcher, beside an interpreter that does nothing."""
    with fresh_host() as host:
        program = ensure_launcher(Home(host.home)) / GUARD
        idle = partial(host.run, sys.executable, "-I", "-S", "-c", "")
        for work, (tool, fields) in CALLS.items():
            event = json.dumps({"tool_name": tool, "tool_input": fields})
            ask = partial(host.run, program, stdin=event)
            wall, cpu, bare = interleaved(
                ROUNDS, partial(seconds, ask), partial(_cpu_seconds, ask), partial(seconds, idle)
            )
            yield Row(
                f"Guard, {work}",
                f"{wall * 1000:.0f} ms ({cpu * 1000:.0f} CPU)",
                f"bare Python {bare * 1000:.0f} ms",
                f"{wall / bare:.1f}x",
            )


def _cpu_seconds(action: Callable[[], object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    action()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
