"""Writing to the terminal. Text from users and workers is made harmless on its way there.

Colour, which is added only to text that has already been made harmless.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence

import click

from executor.model.fields import printable

STATES = {"succeeded": "green", "failed": "red", "parked": "yellow", "running": "cyan"}
STATE = re.compile(rf"^(\d+ +|state +)({'|'.join(STATES)})\b", re.MULTILINE)
PATCH_LINES = {"+": "green", "-": "red", "@": "cyan"}


def wanted() -> bool:
    return sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


def with_states(text: str) -> str:
    return STATE.sub(lambda found: found[1] + click.style(found[2], fg=STATES[found[2]]), text)


def with_changes(line: str) -> str:
    if line.startswith(("diff ", "+++ ", "--- ")):
        return click.style(line, bold=True)
    return click.style(line, fg=PATCH_LINES[line[0]]) if line[:1] in PATCH_LINES else line


def brief(text: str, width: int) -> str:
    start = printable(" ".join(text.lstrip()[: width * 4].split()))
    return start if len(start) <= width else f"{start[: width - 3]}..."


def say(message: str) -> None:
    """Remarks go to stderr: stdout holds only what a script would read."""
    click.echo(printable(message), err=True)


def print_lines(lines: Iterable[str]) -> None:
    text = "".join(f"{printable(line)}\n" for line in lines)
    text = with_states(text) if wanted() else text
    print_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def print_json(document: object) -> None:
    print_bytes(json.dumps(document, indent=2 if sys.stdout.isatty() else None).encode() + b"\n")


def print_bytes(data: bytes) -> None:
    # Under `python -u` the stream is raw, and one write may take only a part.
    rest = memoryview(data)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def discard_stdout() -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def labelled(pairs: Iterable[tuple[str, object]], indent: str = "") -> list[str]:
    """Labels beside their values, leaving out those that have none."""
    return [
        f"{indent}{'' if number else label:<{14 - len(indent)}} {line}".rstrip()
        for label, value in pairs
        if value is not None
        for number, line in enumerate(str(value).expandtabs().splitlines())
    ]
