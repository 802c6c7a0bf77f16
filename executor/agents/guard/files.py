"""This module knows which files a job may not change, and which files common commands change."""

import os
import re
from fnmatch import fnmatchcase

from executor.agents.guard.getopt import Arguments
from executor.agents.guard.refusal import PROTECTED, Refusal

POLICY_FILE = ".executor.toml"
SETTINGS_FOLDER = ".executor"
PATCHED_FILE = r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$"
TARGET = "-t --target-directory"
SCRIPT = "-e -f --expression --file"


class Protection:
    """Raises `Refusal` for a change to a settings file, or at or below a protected path.

    A relative path starts at the top of the repository. A settings file is protected in any folder.
    """

    def __init__(
        self, cwd: str, protected: list[str], settings_files: list[str], patchers: list[str]
    ) -> None:
        self.patchers = patchers  # The names of the patch tools, which a shell can also run.
        self._settings_files = [POLICY_FILE, *settings_files]
        self._top = _repository_top(os.path.realpath(cwd))
        self._paths = [os.path.realpath(os.path.join(self._top, path)) for path in protected]

    def check_write(self, name: str, cwd: str) -> None:
        """Refuses a write to a protected file, whether directly or through a link."""
        path = os.path.join(cwd, os.path.expanduser(name))
        if self._covers(_resolve_folder(path)) or self._covers(os.path.realpath(path)):
            raise Refusal(PROTECTED.format(name))

    def check_removal(self, name: str, cwd: str) -> None:
        """Refuses to remove a protected file, or a folder with one. A link to one may go."""
        path = _resolve_folder(os.path.join(cwd, os.path.expanduser(name)))
        if self._covers(path):
            raise Refusal(PROTECTED.format(name))
        if os.path.isdir(path):
            for existing in self._existing():
                if _is_within(existing, path):
                    raise Refusal(PROTECTED.format(existing))

    def check_patch(self, patch: str, cwd: str) -> None:
        """Refuses a patch that adds, changes, deletes or moves to a protected file."""
        for name in re.findall(PATCHED_FILE, patch):
            self.check_write(name.strip(), cwd)

    def _covers(self, path: str) -> bool:
        return (
            any(_ends_with(path, pattern) for pattern in self._settings_files)
            # The repository may itself lie below a folder of that name.
            or SETTINGS_FOLDER in os.path.relpath(path, self._top).split("/")
            or any(_is_within(path, protected) for protected in self._paths)
        )

    def _existing(self) -> list[str]:
        """Returns the protected paths, and the settings files at the top of the repository."""
        from glob import glob

        patterns = (*self._settings_files, SETTINGS_FOLDER)
        found = (name for pattern in patterns for name in glob(pattern, root_dir=self._top))
        return [*self._paths, *(os.path.join(self._top, name) for name in found)]


def _ends_with(path: str, pattern: str) -> bool:
    return fnmatchcase("/".join(path.split("/")[-1 - pattern.count("/") :]), pattern)


def _resolve_folder(path: str) -> str:
    """Resolves every link in a path except its last part."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _repository_top(cwd: str) -> str:
    folder = cwd
    while folder != "/":
        if os.path.lexists(f"{folder}/.git"):
            return folder
        folder = os.path.dirname(folder)
    return cwd


def check_writes(program: str, words: list[str], cwd: str, protection: Protection) -> None:
    """Refuses a command whose arguments plainly write or remove a protected file."""
    for name in _expand(_removed(program, words), cwd):
        protection.check_removal(name, cwd)
    for name in _expand(_written(program, words, cwd), cwd):
        protection.check_write(name, cwd)


def _removed(program: str, words: list[str]) -> list[str]:
    if program in ("rm", "unlink", "shred"):
        return Arguments(words).operands
    return _sources_and_target(words)[0] if program == "mv" else []


def _written(program: str, words: list[str], cwd: str) -> list[str]:
    match program:
        case "tee" | "touch" | "truncate":
            return Arguments(words, "-r --reference -s --size -d --date -t").operands
        case "dd":
            return [word.removeprefix("of=") for word in words if word.startswith("of=")]
        case "sed" | "perl":
            arguments = Arguments(words, f"{SCRIPT} -I -M")
            files = arguments.operands[0 if arguments.has(SCRIPT) else 1 :]
            return files if arguments.has("-i --in-place") else []
        case "cp" | "mv" | "ln" | "install":
            sources, target = _sources_and_target(words)
            if not os.path.isdir(os.path.join(cwd, os.path.expanduser(target))):
                return [target]
            return [os.path.join(target, os.path.basename(s)) for s in _expand(sources, cwd)]
    return []


def _sources_and_target(words: list[str]) -> tuple[list[str], str]:
    arguments = Arguments(words, f"{TARGET} -S --suffix -m --mode")
    names = arguments.operands + arguments.values(TARGET)
    if len(names) < 2:
        return names, "."
    return names[:-1], names[-1]


def _expand(names: list[str], cwd: str) -> list[str]:
    expanded = []
    for name in names:
        if any(wildcard in name for wildcard in "*?["):
            from glob import glob

            expanded += glob(name, root_dir=cwd) or [name]
        else:
            expanded.append(name)
    return expanded
