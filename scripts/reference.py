"""This script writes the pages of docs/reference that are made from the code."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from executor.cli import ctl
from executor.cli.host import commands as host
from executor.model.errors import ErrorKind, Next
from executor.model.lifecycle import MAX_DELAY, MAX_HAND_BACKS

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = ".. Written by scripts/reference. Change the code, not this page.\n"


def heading(text: str, line: str) -> str:
    return f"{text}\n{line * len(text)}\n"


def table(*rows: Iterable[str]) -> str:
    """Returns a list table whose first row is the header."""
    body = "".join("   * - " + "\n     - ".join(row) + "\n" for row in rows)
    return f".. list-table::\n   :header-rows: 1\n\n{body}"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100) + "\n"


def error_kinds() -> Iterator[str]:
    """Yields the page of error kinds, grouped by what happens to the job next."""
    yield heading("Error kinds", "=")
    yield paragraph(
        "An attempt that does not succeed has one ``error_kind`` from this list and an "
        "``error_message``. An attempt that launched neither setup nor a worker is never charged. "
        f"The delay before a retry starts at ``retry_delay`` and doubles up to {MAX_DELAY / 60:g} "
        "minutes; the first retry after ``shutdown``, ``attempt_lost`` or ``lease_lost`` does not "
        f"wait. A job handed back more than {MAX_HAND_BACKS} times in a row is parked."
    )
    for step in Next:
        yield heading(step.value.rstrip("."), "-")
        kinds = [kind for kind in ErrorKind if kind.next is step]
        rows = [(f"``{k}``", k.fault, k.meaning.replace("`", "``")) for k in kinds]
        yield table(("Kind", "Whose fault", "Meaning"), *rows)


def commands() -> Iterator[str]:
    """Yields the page of commands, which is the `--help` of each."""
    yield heading("Commands", "=")
    for group in (host.group, ctl.main):
        yield from _help(group, None)


def _help(command: click.Command, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, command.name, terminal_width=96)
    yield heading(context.command_path, "~" if parent else "-")
    yield "::\n\n" + textwrap.indent(command.get_help(context), "    ") + "\n"
    for member in command.commands.values() if isinstance(command, click.Group) else ():
        if not member.hidden:
            yield from _help(member, context)


def pages() -> dict[Path, str]:
    """Returns the text of each page, by its path."""
    makers = {"error-kinds.rst": error_kinds, "commands.rst": commands}
    return {FOLDER / name: "\n".join([NOTICE, *make()]) for name, make in makers.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
