"""The set of host paths that a sandbox is shown, and the limits on it."""

import os

from executor.process.toolchains import layouts
from executor.process.toolchains.system import system_paths


def within(path: str, *folders: str) -> bool:
    """Whether `path` is one of `folders` or lies in one, going by the names alone."""
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


class View:
    """Collects paths, and refuses any that would show more than a toolchain."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._shared = self._spellings("~", *layouts.SHARED_FOLDERS)
        self._private = self._spellings(*layouts.PRIVATE_FOLDERS)
        self._shown: set[str] = set()

    def expand(self, path: str) -> str:
        """`path` in its plain form, with `~` as the user's home."""
        expanded = self._home + path[1:] if path.startswith("~") else path
        return os.path.normpath(expanded).replace("//", "/")

    def allows(self, path: str) -> bool:
        """Whether `path` exists and is narrow enough, also where its links lead."""
        return (
            os.path.isabs(path)
            and os.path.exists(path)
            and not any(map(self._too_wide, {path, os.path.realpath(path)}))
        )

    def show(self, folder: str, parts: tuple[str, ...] = ("",)) -> None:
        """Add those `parts` of `folder` that are allowed; by default, all of it."""
        for part in parts:
            path = f"{folder}/{part}" if part else folder
            if path not in self._shown and self.allows(path):
                self._shown |= {path, os.path.realpath(path)}

    def paths(self) -> list[str]:
        """The fewest mounts that show everything which the system's own do not."""
        system = [*map(str, system_paths())]
        outermost: list[str] = []
        for path in sorted(self._shown):
            if not within(path, *system, *outermost):
                outermost.append(path)
        return outermost

    def spellings_shown(self, path: str) -> set[str]:
        """The names under which the mounts show the file at `path`."""
        # A link shows nothing by itself, and cannot be mounted over.
        names = {os.path.realpath(path)} if os.path.islink(path) else self._spellings(path)
        return {name for name in names if within(name, *self._shown)}

    def _too_wide(self, path: str) -> bool:
        return (
            os.path.dirname(path) in ("/home", "/run/user")
            or within(path, *self._private)
            or any(within(shared, path) for shared in self._shared)
        )

    def _spellings(self, *paths: str) -> set[str]:
        expanded = set(map(self.expand, paths))
        return expanded | set(map(os.path.realpath, expanded))
