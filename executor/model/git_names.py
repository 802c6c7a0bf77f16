"""Branches, commits and remotes that git will take as names, never as options or programs."""

import re
import unicodedata
from typing import Annotated

from executor.model.rules import Rule, shown
from executor.model.values import trimmed

MAX_BRANCH = 240  # A ref is a file, and its name must leave room for ".lock".
MAX_LOCATION = 4095

# The rules of `git check-ref-format --branch`.
_BAD_IN_BRANCH = r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(?:/|$)|^@$"


def branch_name(value: object) -> str:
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
    """As git tells them apart: `scheme://...` and `host:path` have a colon before any slash."""
    return ":" in location.partition("/")[0]


def has_password(location: str) -> bool:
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
