"""Read a folder of commands. One that cannot be read holds none."""

import contextlib
import os


def is_program(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK)


def programs_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if is_program(entry.path)]
    return []


def links_in(folder: str, *, leading_to: str) -> list[str]:
    """The links in `folder` whose target starts with `leading_to`."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        links = (entry.path for entry in entries if entry.is_symlink())
        return [link for link in links if os.readlink(link).startswith(leading_to)]
    return []


def interpreter_of(script: str) -> str | None:
    """The program that its `#!` line names."""
    with contextlib.suppress(OSError), open(script, "rb") as file:
        line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()):
            return os.fsdecode(words[0])
    return None
