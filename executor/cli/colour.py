"""Colour, which is added only to text that has already been made harmless."""

import os
import re
import sys

import click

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
