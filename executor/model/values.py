"""The plain values that users write: text, names, numbers and commands."""

import re
import unicodedata
from typing import Annotated

from executor.model.rules import Rule, Shorthand, shown

MAX_PROMPT = 8 * 2**20
MAX_ARGUMENT = 128 * 2**10 - 1  # The kernel's limit on one argument or variable, less its NUL.
MAX_LINE = 1024
MAX_INTEGER = 2**31 - 1


def text(value: object, limit: int) -> str:
    """Text that a database can store and a process can be given. The limit is in bytes."""
    if not isinstance(value, str):
        raise ValueError(f"must be text in quotes, not {shown(value)}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise ValueError(f"is not valid Unicode at character {error.start + 1}") from None
    if size > limit:
        raise ValueError(f"is {size:,} bytes long, and the limit is {limit:,}")
    if "\0" in value:
        raise ValueError("must not contain a NUL character")
    return value


def filled(value: object, limit: int) -> str:
    if not (written := text(value, limit)).strip():
        raise ValueError("must not be empty")
    return written


def _one_line(value: object, limit: int) -> str:
    written = filled(value, limit)
    if not written.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f]", written):
        raise ValueError(f"must be one line with no control characters, not {shown(value)}")
    return written


def line(value: object, limit: int = MAX_LINE) -> str:
    """For where a space at either end could be a slip or be meant."""
    if (written := _one_line(value, limit)) != written.strip():
        raise ValueError(f"{shown(value)} starts or ends with a space: remove it")
    return _composed(written)


def trimmed(value: object, limit: int = MAX_LINE) -> str:
    """A name or a path, the same however it was typed."""
    return _composed(_one_line(value, limit).strip())


def _composed(written: str) -> str:
    """A path keeps the form of its accents, since Linux tells the two forms apart."""
    return written if "/" in written else unicodedata.normalize("NFC", written)


def integer(value: object, least: int = -MAX_INTEGER - 1) -> int:
    if type(value) is not int:
        raise ValueError(f"must be a whole number, not {shown(value)}")
    if not least <= value <= MAX_INTEGER:
        raise ValueError(f"must be from {least} to {MAX_INTEGER}, not {shown(value)}")
    return value


def _dollars(value: object) -> float:
    if type(value) not in (int, float) or not 0 < (amount := float(str(value))) < 1e9:
        raise ValueError(f"must be a number of dollars above 0, not {shown(value)}")
    return amount


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {shown(value)}")
    return value


def _variable_name(value: object) -> str:
    name = text(value, MAX_LINE)
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{shown(name)} cannot name a variable: use letters, digits and _")
    return name


def _pattern(value: object) -> str:
    pattern = trimmed(value)
    unescaped = pattern.replace("\\\\", "")
    if pattern == "!" or unescaped.endswith("\\"):
        raise ValueError(f"{shown(pattern)} is not a pattern as in .gitignore")
    # Git takes each of these without complaint, and then matches nothing that was meant.
    if re.search(r"\\\w", unescaped):
        raise ValueError(f"{shown(pattern)} has a backslash: separate folders with /")
    if re.match(r"!?\.\.?/", pattern):
        raise ValueError(f"{shown(pattern)} would match nothing: start with / for the root")
    return pattern


def _command(value: object) -> str:
    command = filled(value, MAX_ARGUMENT)
    if "\xa0" in command and "\xa0" in re.sub(r"'[^']*'|\"[^\"]*\"", "", command):
        raise ValueError(f"{shown(command)} has a no-break space: type a plain one, or quote it")
    return command


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Line = Annotated[str, Rule(trimmed)]
Prompt = Annotated[str, Rule(lambda value: filled(value, MAX_PROMPT))]
Argument = Annotated[str, Rule(lambda value: text(value, MAX_ARGUMENT))]
Command = Annotated[str, Rule(_command)]
Commands = Annotated[list[Command], Shorthand(_listed)]
VariableName = Annotated[str, Rule(_variable_name)]
PathPattern = Annotated[str, Rule(_pattern)]
Integer = Annotated[int, Rule(integer)]
Positive = Annotated[int, Rule(lambda value: integer(value, least=1))]
Dollars = Annotated[float, Rule(_dollars)]
Flag = Annotated[bool, Rule(_flag)]
