"""Find the toolchains behind a PATH, by following links and `#!` lines."""

import contextlib
import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from executor.process.toolchains import layouts
from executor.process.toolchains.system import SOFTWARE
from executor.process.toolchains.view import View, within


@dataclass(frozen=True)
class Toolchains:
    """Paths to mount read-only, files in them to mask, and variables that find them."""

    paths: list[Path]
    hidden: list[Path]
    variables: dict[str, str]


def find_toolchains(env: Mapping[str, str], programs: Iterable[str] = ()) -> Toolchains:
    """What the commands on the host's PATH, and `programs`, need in order to run.

    `env` must be the host's own environment: whoever chooses it chooses the mounts.
    """
    search = _Search(env)
    for folder in env.get("PATH", "").split(os.pathsep):
        search.add_commands(folder)
    for program in programs:
        search.add_program(program)
    search.add_named_by_variables()
    return search.result()


class _Search:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._view = View(env.get("HOME") or str(Path.home()))
        self._user_base = self._view.expand("~/.local")
        self._managers = {self._root_of(manager): manager for manager in layouts.MANAGERS}
        self._variables: dict[str, str] = {}
        self._roots: set[str] = set()
        self._programs: set[str] = set()

    def add_commands(self, folder: str) -> None:
        """Add a folder of PATH, and whatever its commands lead to."""
        folder = self._view.expand(folder)
        if not self._view.allows(folder):
            return
        if within(folder, *SOFTWARE) and not within(folder, "/usr/local"):
            return
        self._view.show(folder)
        self._roots.add(folder)
        is_owned = self._add_owner(folder) | self._add_owner(os.path.realpath(folder))
        if os.path.exists(f"{folder}/rustup"):
            self._add_manager(layouts.RUSTUP)
        if not is_owned:
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    self._follow(f"{folder}/{name}")

    def add_program(self, program: str) -> None:
        """Add a program, the installation that it belongs to, and its interpreter."""
        program = self._view.expand(program)
        if program in self._programs or not _is_program(program):
            return
        self._programs.add(program)
        if not within(program, *SOFTWARE):
            folder = os.path.dirname(program)
            self._add_owner(folder)
            # A link must stay a link: programs find their other files from its target.
            is_command = os.path.islink(program) and os.path.basename(folder) == "bin"
            self._view.show(folder if is_command else program)
        self._follow(program)

    def add_named_by_variables(self) -> None:
        """Add the certificates and installations that the environment names."""
        for name in (*layouts.CERTIFICATE_VARIABLES, *layouts.INSTALLATION_VARIABLES):
            path = self._view.expand(self._env.get(name, ""))
            if self._view.allows(path):
                self._view.show(path)
                self._variables[name] = path

    def result(self) -> Toolchains:
        hidden = {path for root in self._roots for path in self._view.credentials_in(root)}
        paths = self._view.paths()
        return Toolchains([*map(Path, paths)], [*map(Path, sorted(hidden))], self._variables)

    def _follow(self, program: str) -> None:
        if os.path.islink(program):
            folder = os.path.realpath(os.path.dirname(program))
            self.add_program(os.path.join(folder, os.readlink(program)))
        elif interpreter := _interpreter_of(program):
            self.add_program(interpreter)

    def _add_owner(self, folder: str) -> bool:
        """Add the installation that `folder` is part of, and say whether there is one."""
        for root, manager in self._managers.items():
            if within(folder, root):
                self._add_manager(manager)
                self._add_installation(folder)
                return True
        if root := self._package_around(folder):
            self._add_root(root)
        return self._add_installation(folder)

    def _package_around(self, folder: str) -> str | None:
        # The outermost node_modules, since a package's dependencies are its siblings.
        above, modules, _ = f"{folder}/".partition("/node_modules/")
        if modules:
            return f"{above}/node_modules"
        for collection in map(self._view.expand, layouts.COLLECTIONS):
            if folder.startswith(f"{collection}/"):
                return f"{collection}/{folder[len(collection) :].split('/')[1]}"
        versions = map(self._view.expand, layouts.VERSION_FOLDERS)
        return next((root for root in versions if within(folder, root)), None)

    def _add_installation(self, folder: str) -> bool:
        root, name = os.path.split(folder)
        if name not in ("bin", "sbin", "condabin") or within(root, *SOFTWARE):
            return False
        if root == self._user_base:
            self._add_user_packages()
            return False
        if not self._view.allows(root) or not _is_installation(root):
            return False
        is_whole = _holds(root, layouts.WHOLE_INSTALLATION_MARKS)
        self._add_root(root, ("",) if is_whole else layouts.INSTALLATION_PARTS)
        self.add_program(f"{root}/bin/python")
        return True

    def _add_user_packages(self) -> None:
        for packages in glob.glob(f"{glob.escape(self._user_base)}/lib/python*"):
            self._view.show(packages)
            self._variables["PYTHONUSERBASE"] = self._user_base

    def _add_manager(self, manager: layouts.Manager) -> None:
        root = self._root_of(manager)
        if manager.variable not in self._variables and self._view.allows(root):
            self._variables[manager.variable] = root
            self._add_root(root, manager.parts)

    def _add_root(self, root: str, parts: tuple[str, ...] = ("",)) -> None:
        self._roots.add(root)
        self._view.show(root, parts)

    def _root_of(self, manager: layouts.Manager) -> str:
        return self._view.expand(self._env.get(manager.variable) or manager.default)


def _holds(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in names)


def _is_installation(root: str) -> bool:
    """A project may have a `bin` and a `lib` too, and its source is not a toolchain."""
    if _holds(root, [".git"]):
        return _holds(root, ["pyvenv.cfg"])
    return _holds(root, layouts.INSTALLATION_MARKS)


def _is_program(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK)


def _interpreter_of(script: str) -> str | None:
    if not _is_program(script):
        return None
    with contextlib.suppress(OSError), open(script, "rb") as file:
        line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()):
            return os.fsdecode(words[0])
    return None
