"""On a terminal, `stop` shows the supervisor's last jobs live while they end.

This is a module of its own because rich is slow to import.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from executor.config.home import Home
from executor.host.control import ask, await_exit

REFRESH = 0.5

Status = dict[str, Any]


def watch_drain(home: Home, status: Status, describe: Callable[[Status], list[str]]) -> None:
    """Redraws the description of the supervisor's status until the supervisor has exited."""
    pid = status["pid"]
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        while True:
            live.update(Text("\n".join(describe(status))), refresh=True)
            if await_exit(pid, REFRESH):
                return
            with suppress(TimeoutError):
                status = ask(home, "status") or status
