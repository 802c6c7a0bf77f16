"""`top` draws on a full screen, which is redrawn until the user presses q."""

import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from executor.model.fields import printable
from executor.queue.protocol import QueueError


def show_live(draw: Callable[[], list[str]], every: float) -> None:
    """Shows the lines that `draw` returns, afresh every so many seconds."""
    with _single_keys() as keyboards, Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(_render(draw), refresh=True)
            for keyboard in select.select(keyboards, [], [], every)[0]:
                if not (keys := os.read(keyboard, 64)) or b"q" in keys.lower():
                    return


def _render(draw: Callable[[], list[str]]) -> Text:
    try:
        lines = draw()
    except (QueueError, TimeoutError) as error:  # Show the outage, and keep going.
        lines = [str(error)]
    text = Text("\n".join(map(printable, lines)))
    text.highlight_regex(r"(?m)^[A-Z][A-Z ]+$", "bold")
    text.highlight_regex(r"(?m)^blocked\b", "yellow")
    return text.append("\n\nq quits", "dim")


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """Has the terminal deliver keys without Enter. Yields its descriptor, if stdin is one."""
    if not sys.stdin.isatty():
        yield []
        return
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    try:
        tty.setcbreak(keyboard)
        yield [keyboard]
    finally:
        termios.tcsetattr(keyboard, termios.TCSADRAIN, before)
