"""All output to the terminal goes through here.

Text from users and workers has its control characters spelled out on the way, so that it cannot
drive the terminal. Colour is added only after that.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence

import click

from executor.model.fields import printable

STATE_COLOURS = {
    **dict.fromkeys(["succeeded", "approved", "merged", "in review"], "green"),
    **dict.fromkeys(["failed", "rejected"], "red"),
    **dict.fromkeys(["parked", "question", "held", "flagged", "to revise"], "yellow"),
    "running": "cyan",
}
STATE = rf"(?m)^(\d+ +|state +)({'|'.join(STATE_COLOURS)})\b"
PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def uses_colour() -> bool:
    return sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


def colour_patch_line(line: str) -> str:
    if line.startswith(("diff ", "+++ ", "--- ")):
        return click.style(line, bold=True)
    return click.style(line, fg=PATCH_COLOURS[line[0]]) if line[:1] in PATCH_COLOURS else line


def brief(text: str, width: int) -> str:
    """Returns the start of a text on one line, cut to `width` characters."""
    start = printable(" ".join(text.lstrip()[: width * 4].split()))
    return start if len(start) <= width else f"{start[: width - 3]}..."


def say(message: str) -> None:
    """Prints a remark to stderr, since stdout holds only what a script would read."""
    click.echo(printable(message), err=True)


def print_lines(lines: Iterable[str]) -> None:
    """Prints lines, made harmless, with the states of jobs in colour on a terminal."""
    text = "".join(f"{printable(line)}\n" for line in lines)
    print_text(re.sub(STATE, _colour_state, text) if uses_colour() else text)


def _colour_state(found: re.Match[str]) -> str:
    return found[1] + click.style(found[2], fg=STATE_COLOURS[found[2]])


def print_text(text: str) -> None:
    """Prints text that is already harmless, escaping what the terminal's encoding lacks."""
    print_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def print_json(document: object) -> None:
    """Prints a document: indented on a terminal, and else on one line."""
    print_bytes(json.dumps(document, indent=2 if sys.stdout.isatty() else None).encode() + b"\n")


def print_bytes(data: bytes) -> None:
    # Under `python -u` the stream is raw, and one write may take only a part.
    rest = memoryview(data)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def discard_stdout() -> None:
    """Sends all later output to /dev/null, for when the reader of a pipe has gone."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Returns the lines of a table with aligned columns."""
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def labelled(pairs: Iterable[tuple[str, object]], indent: str = "") -> list[str]:
    """Returns lines with each label beside its value, leaving out labels that have none."""
    return [
        f"{indent}{'' if number else label:<{14 - len(indent)}} {line}".rstrip()
        for label, value in pairs
        if value is not None
        for number, line in enumerate(str(value).expandtabs().splitlines())
    ]
