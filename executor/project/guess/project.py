"""A guess reads a `Project`, and returns its `Part` of the policy."""

import json
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from executor.config.text_files import parse_toml
from executor.model.errors import InputError
from executor.model.records import replace
from executor.project.kinds import patterns

MOST_READ = 16 * 2**20
CPUS = '"$(nproc)"'


@dataclass(kw_only=True)
class Part:
    """Holds one ecosystem's share of a policy. Tests and lints map a name to a command."""

    setup: list[str] = field(default_factory=list)
    tests: dict[str, str] = field(default_factory=dict)
    lints: dict[str, str] = field(default_factory=dict)
    keep: list[str] = field(
        default_factory=list
    )  # All that it leaves, since git may not ignore it.
    programs: list[str] = field(default_factory=list)  # What the host must have.
    notes: list[str] = field(default_factory=list)  # What the user should know of the guess.
    prefix: str = ""  # Gives any other command the tools that setup installed.


@dataclass(frozen=True)
class Project:
    """Reads the tracked files of a repository, or of one folder in it."""

    root: Path
    tracked: Collection[str]
    which: Callable[[str], object] = shutil.which  # Says whether the host has a program.

    def has(self, *names: str) -> bool:
        return any(name in self.tracked for name in names)

    def holds(self, path: str) -> bool:
        """Says whether a path is a tracked file, or a folder that holds one."""
        path = path.removeprefix("./").rstrip("/")
        return path in self.tracked or path in self._folders

    def matching(self, globs: str) -> list[str]:
        """Lists the files that match any of these patterns, which are as in `.gitignore`."""
        return sorted(map(str, patterns(globs).match_files(self.tracked)))

    def below(self, folder: str) -> "Project":
        inside = (path for path in self.tracked if path.startswith(f"{folder}/"))
        return replace(
            self, root=self.root / folder, tracked={p[len(folder) + 1 :] for p in inside}
        )

    def text(self, *names: str) -> str:
        """Returns the text of those of these files that are there, whatever their encoding."""
        return "\n".join(self._read(self.root / name) for name in names if self.has(name))

    def toml(self, name: str) -> dict[str, Any]:
        return parse_toml(self.text(name), str(self.root / name))

    def json(self, name: str) -> dict[str, Any]:
        try:
            return table(json.loads(self.text(name) or "{}"))
        except ValueError as error:
            raise InputError(f"{self.root / name}: is not valid JSON: {error}") from None

    def build_folder(self) -> str:
        """Returns a name for a folder to build in that no tracked file has."""
        names = ("build" if number == 1 else f"build-{number}" for number in count(1))
        return next(name for name in names if not self.holds(name))

    @cached_property
    def _folders(self) -> set[str]:
        return {str(folder) for path in self.tracked for folder in Path(path).parents}

    @staticmethod
    def _read(file: Path) -> str:
        if not file.is_file():  # It was deleted, or a sparse checkout leaves it out.
            return ""
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(MOST_READ)


def table(document: object, *names: str) -> dict[str, Any]:
    """Returns the table that these keys lead to, or an empty one."""
    for name in names:
        document = document.get(name) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def strings(value: object) -> list[str]:
    """Returns a string, or the strings in a list at any depth."""
    if isinstance(value, list):
        return [text for item in value for text in strings(item)]
    return [value] if isinstance(value, str) else []


def unique(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))
