"""This module reads a user's file as text or TOML, or raises an error that names the place."""

import os
import re
from pathlib import Path
from typing import Any

from executor.model.errors import InputError

STDIN = "-"

# What editors and web pages put in place of plain characters, and is hard to see.
LOOKALIKES = {
    "\xa0": "a no-break space: type a plain one",
    "\r": "a lone carriage return: save the file with LF or CRLF",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "a curly quote: type a straight one"),
}


def place_of(path: Path | str) -> str:
    return "stdin" if path == STDIN else str(path)


def read_text(path: Path | str, limit: int) -> str:
    """Reads a UTF-8 file, or stdin for "-", of at most `limit` bytes."""
    place = place_of(path)
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
            # A pipe has no size, so the read is bounded too.
            if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
                raise too_large(place, limit)
            return decode(data, place)
    except OSError as error:
        raise InputError(f"{place}: cannot be read: {error.strerror}") from None


def too_large(place: str, limit: int) -> InputError:
    return InputError(f"{place}: is larger than the limit of {limit // 2**20} MiB")


def decode(data: bytes, place: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place}, line {line}: is not UTF-8 text; save it as UTF-8") from None


def lookalike_at(text: str, line: int, column: int) -> str:
    """Returns a hint for a syntax error at a hard-to-see character. Both numbers count from 1."""
    found = LOOKALIKES.get(text.split("\n", line)[line - 1][column - 1 : column])
    return f"; that is {found}" if found else ""


def parse_toml(text: str, place: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        last_line = text.rstrip().count("\n") + 1
        ending = f"at line {last_line}, where the file ends"
        cause = str(error).replace("at end of document", ending)
        if at := re.search(r"at line (\d+), column (\d+)\)$", cause):
            cause += lookalike_at(text, int(at[1]), int(at[2]))
        raise InputError(f"{place}: is not valid TOML: {cause}") from None
    except RecursionError:
        raise InputError(f"{place}: is nested too deeply") from None
