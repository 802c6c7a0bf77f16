"""This module holds the rules for the values that users write: text, names, numbers and commands.

A field is tied to its rule by a marker in `Annotated`. The markers are plain data, so a process
that only holds these dataclasses never loads the validator. Branches, commits and remotes are
accepted only in forms that git takes as names, never as options or programs.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any


@dataclass(frozen=True)
class Rule:
    """Marks a field with the function that reads it. That raises `ValueError` with the cause."""

    read: Callable[[Any], object]


@dataclass(frozen=True)
class Shorthand:
    """Marks a field with a function that expands its short form, which is then validated."""

    expand: Callable[[Any], object]


def shown(value: object, limit: int = 60) -> str:
    """Shortens a user's value for a message, and escapes its control characters."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a table"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = repr(value[: limit + 1]) if isinstance(value, str) else str(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def printable(text: str) -> str:
    """Makes text one line, with control characters spelled out so they cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


MAX_SAID = 64 * 2**10  # Of an answer or a message to a worker.
MAX_PROMPT = 8 * 2**20
MAX_ARGUMENT = 128 * 2**10 - 1  # The kernel's limit on one argument or variable, less its NUL.
MAX_LINE = 1024
MAX_INTEGER = 2**31 - 1


def text(value: object, limit: int) -> str:
    """Accepts text that a database can store and a process can be given, up to `limit` bytes."""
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
    """Accepts text that is more than white space."""
    if not (written := text(value, limit)).strip():
        raise ValueError("must not be empty")
    return written


def _one_line(value: object, limit: int) -> str:
    written = filled(value, limit)
    if not written.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f]", written):
        raise ValueError(f"must be one line with no control characters, not {shown(value)}")
    return written


def line(value: object, limit: int = MAX_LINE) -> str:
    """Accepts one line. It refuses a space at either end, which could be a slip or be meant."""
    if (written := _one_line(value, limit)) != written.strip():
        raise ValueError(f"{shown(value)} starts or ends with a space: remove it")
    return _composed(written)


def trimmed(value: object, limit: int = MAX_LINE) -> str:
    """Accepts a name or a path, and returns the same spelling however it was typed."""
    return _composed(_one_line(value, limit).strip())


def _composed(written: str) -> str:
    """Composes accents, except in a path, since Linux tells the two forms apart."""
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
ShellCommand = Annotated[str, Rule(_command)]
ShellCommands = Annotated[list[ShellCommand], Shorthand(_listed)]
VariableName = Annotated[str, Rule(_variable_name)]
PathPattern = Annotated[str, Rule(_pattern)]
Integer = Annotated[int, Rule(integer)]
Positive = Annotated[int, Rule(lambda value: integer(value, least=1))]
Dollars = Annotated[float, Rule(_dollars)]
Flag = Annotated[bool, Rule(_flag)]


MAX_BRANCH = 240  # A ref is a file, and its name must leave room for ".lock".
MAX_LOCATION = 4095

# The rules of `git check-ref-format --branch`.
_BAD_IN_BRANCH = r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(?:/|$)|^@$"


def branch_name(value: object) -> str:
    """Accepts what git would take as the name of a branch."""
    name = unicodedata.normalize("NFC", trimmed(value, MAX_BRANCH))
    if name == "HEAD" or name.startswith("refs/"):
        raise ValueError(f"{shown(name)} is not a branch's name: write it as in 'main' or 'fix/x'")
    if name.startswith("-"):
        raise ValueError(f"{shown(name)} would read as an option to git")
    if bad := re.search(_BAD_IN_BRANCH, name):
        raise ValueError(f"{shown(name)} is not a valid branch name, because of {bad[0]!r}")
    return name


def _commit_id(value: object) -> str:
    if not re.fullmatch("[0-9a-f]{7,64}", sha := trimmed(value).lower()):
        raise ValueError(f"{shown(value)} is not a commit's id: write 7 or more hex digits")
    return sha


def is_url(location: str) -> bool:
    """Says whether git would take this for a URL, which has a colon before any slash."""
    return ":" in location.partition("/")[0]


def has_password(location: str) -> bool:
    """Says whether a URL has a password in it."""
    return bool(re.match(r"(?:[\w+.-]+::)?[\w+.-]+://[^/:]*:[^/]*@", location))


def _location(value: object) -> str:
    # The messages do not quote the value, which may hold a password.
    if isinstance(value, str) and re.search(r"[\x00-\x1f\x7f-\x9f]", value):
        raise ValueError("must be one line with no control characters")
    location = trimmed(value, MAX_LOCATION)
    dashed_host = is_url(location) and re.match(r"(?:[\w+.-]+://)?(?:[^/]*@)?\[?-", location)
    if location.startswith("-") or dashed_host:
        raise ValueError("would read as an option to git, since it or its host starts with '-'")
    if re.match("(?i)(?:ext|fd):(?::|//)", location):
        raise ValueError("git's ext:: and fd:: helpers are not allowed: give a path or a URL")
    return location


BranchName = Annotated[str, Rule(branch_name)]
CommitId = Annotated[str, Rule(_commit_id)]
Location = Annotated[str, Rule(_location)]
