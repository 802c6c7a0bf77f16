"""This module finds out whether a script can start, without running it."""

import os
import re
import shutil

MOST_INTERPRETERS = 4  # The kernel follows no more.


def start_fault(program: str, path: str) -> str | None:
    """Says what is wrong with the `#!` line of a program or of its interpreter, if anything."""
    for _ in range(MOST_INTERPRETERS):
        try:
            with open(program, "rb") as file:
                start = file.read(256)
        except OSError:
            return None  # A program need not be readable.
        if not start.startswith(b"#!"):
            return None if b"\0" in start else f"{program} is a script with no #! line"
        name, *words = re.findall(r"[^ \t]+", os.fsdecode(start[2:].partition(b"\n")[0])) or [""]
        if not (os.path.isfile(name) and os.access(name, os.X_OK)):
            return f"its interpreter, {name!r}, is missing"
        program = name
        # With any option but -S, we cannot tell which word `env` would run.
        named = [word for word in words if word != "-S"]
        if os.path.basename(name) == "env" and named and not re.match(r"-|.*[=$'\"]", named[0]):
            if not (found := shutil.which(named[0], path=path)):
                return f"its interpreter, {named[0]!r}, is not on PATH ({path})"
            program = found
    return None
