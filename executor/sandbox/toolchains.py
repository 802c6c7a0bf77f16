"""This module decides what a sandbox sees of the host: its programs, and none of its keys.

A search starts from the folders on PATH, follows links and `#!` lines, and adds the installation
that each program belongs to. Every path that it finds goes through `_View`, which refuses any that
would show more than a toolchain, such as a home folder.
"""

import glob
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from executor.config.kinds import agent_kinds
from executor.process import files
from executor.sandbox import layouts
from executor.sandbox.hidden_logins import credentials_in, names_only_versions
from executor.sandbox.system_files import SOFTWARE, system_paths


class Toolchains(NamedTuple):
    """Holds the paths to mount read-only, the files in them to mask, and variables to set."""

    paths: list[Path]
    hidden: list[Path]
    variables: dict[str, str]
    links: dict[str, str]  # To what the host has downloaded, by their paths in a package cache.


def find_toolchains(
    env: Mapping[str, str], programs: Iterable[str] = (), named: Iterable[str] = ()
) -> Toolchains:
    """Finds what the commands on the host's PATH, and `programs`, need in order to run.

    `named` are further paths that the user's settings name.
    `env` must be the host's own environment: whoever chooses it chooses the mounts.
    """
    search = _Search(env)
    for folder in filter(os.path.isabs, dict.fromkeys(env.get("PATH", "").split(os.pathsep))):
        search.add_commands(folder)
    for program in (*programs, *_system_commands_in_opt()):
        search.add_program(program)
    search.add_named(named)
    if "PATH" in env:  # Otherwise only `programs` will run.
        search.add_downloads()
    return search.result()


class _Search:
    """Holds the state of one search for toolchains."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._view = _View(env.get("HOME") or str(Path.home()))
        self._user_base = self._view.expand("~/.local")
        self._managers = {self._root_of(manager): manager for manager in layouts.MANAGERS}
        self._variables: dict[str, str] = {}
        self._roots: set[str] = set()
        self._programs: set[str] = set()
        self._links: dict[str, str] = {}

    def add_commands(self, folder: str) -> None:
        """Adds a folder of PATH, and whatever its commands lead to."""
        folder = self._view.expand(folder)
        if not self._view.allows(folder):
            return
        if os.path.exists(f"{folder}/rustup"):
            self._add_manager(layouts.RUSTUP)
        if _within(folder, *SOFTWARE) and not _within(folder, "/usr/local"):
            return
        self._view.show(folder)
        self._roots.add(folder)
        is_installation = self._add_owner(folder) | self._add_owner(self._view.real(folder))
        # An installation has hundreds of commands, and only absolute links tend to leave it.
        programs = _links_in(folder, leading_to="/") if is_installation else _programs_in(folder)
        for program in programs:
            self._follow(program)

    def add_program(self, program: str) -> None:
        """Adds a program, the installation that it belongs to, and its interpreter."""
        program = self._view.expand(program)
        if program in self._programs or not _is_program(program):
            return
        self._programs.add(program)
        if not _within(program, *SOFTWARE):
            folder = os.path.dirname(program)
            self._add_owner(folder)
            # A link must stay a link: programs find their other files from its target.
            is_command = os.path.islink(program) and os.path.basename(folder) == "bin"
            self._view.show(folder if is_command else program)
        self._follow(program)

    def add_downloads(self) -> None:
        """Adds the Pythons, browsers and package managers that tools have downloaded.

        Their files are linked one by one, since a tool may skip a folder that is a link.
        """
        for each in layouts.DOWNLOADS:
            if self._view.allows(root := self._root_of(each)):
                self._add_root(root)
                self._variables[each.variable] = root
                for name in glob.glob(each.contents, root_dir=root, include_hidden=True):
                    top = name.partition("/")[0]
                    linked = top if os.path.islink(f"{root}/{top}") else name
                    if not top.startswith("."):
                        self._links[f"{each.in_cache}/{linked}"] = f"{root}/{linked}"

    def add_named(self, paths: Iterable[str]) -> None:
        """Adds these paths, and the certificates and toolchains that variables name."""
        for path in paths:
            self._view.show(self._view.expand(path))
        for manager in layouts.MANAGERS:
            if self._env.get(manager.variable):
                self._add_manager(manager)
        for name in (*layouts.CERTIFICATE_VARIABLES, *layouts.INSTALLATION_VARIABLES):
            path = self._view.expand(self._env.get(name, ""))
            if self._view.allows(path):
                self._add_root(path)
                self._variables[name] = path

    def result(self) -> Toolchains:
        logins = (path for root in self._roots for path in credentials_in(root))
        hidden = {name for path in logins for name in self._view.spellings_shown(path)}
        paths = [*map(Path, self._view.paths())]
        return Toolchains(paths, [*map(Path, sorted(hidden))], self._variables, self._links)

    def _follow(self, program: str) -> None:
        """Adds the target of a link, or the interpreter of a script."""
        if os.path.islink(program):
            # Inside, a linked folder is a real one, so `..` may lead elsewhere than it does here.
            folder = os.path.dirname(program)
            for start in {folder, self._view.real(folder)}:
                self.add_program(os.path.join(start, os.readlink(program)))
        elif interpreter := _interpreter_of(program):
            self.add_program(interpreter)

    def _add_owner(self, folder: str) -> bool:
        """Adds the installation that `folder` is part of, and says whether there is one."""
        for root, manager in self._managers.items():
            if _within(folder, root):
                self._add_manager(manager)
                self._add_installation(folder)
                return True
        if package := self._package_around(folder):
            self._add_root(package)
        return self._add_installation(folder)

    def _package_around(self, folder: str) -> str | None:
        """Returns the self-contained package that `folder` lies in, if there is one."""
        # The outermost node_modules, since a package's dependencies are its siblings.
        above, modules, _ = f"{folder}/".partition("/node_modules/")
        if modules:
            return f"{above}/node_modules"
        for collection in map(self._view.expand, layouts.COLLECTIONS):
            if folder.startswith(f"{collection}/"):
                return f"{collection}/{folder[len(collection) :].split('/')[1]}"
        declared = (path for kind in agent_kinds().values() for path in kind.version_folders)
        versions = map(self._view.expand, declared)
        return next((root for root in versions if _within(folder, root)), None)

    def _add_installation(self, folder: str) -> bool:
        """Adds the installation whose commands are in `folder`, and says whether there is one."""
        root, name = os.path.split(folder)
        if name not in ("bin", "sbin", "condabin") or _within(root, *SOFTWARE):
            return False
        if root == self._user_base:
            self._add_user_packages()
            return False
        if not self._view.allows(root) or not _is_installation(root):
            return False
        self._add_root(root, _parts_of(root))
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
            for path in map(self._view.expand, manager.version_files):
                if names_only_versions(path):
                    self._view.show(path)

    def _add_root(self, root: str, parts: tuple[str, ...] = ("",)) -> None:
        self._roots.add(root)
        self._view.show(root, parts)

    def _root_of(self, tool: layouts.Manager | layouts.Downloads) -> str:
        default = tool.default
        for folder, variable in layouts.XDG_FOLDERS.items():
            default = default.replace(folder, self._env.get(variable) or folder)
        return self._view.expand(self._env.get(tool.variable) or default)


def _system_commands_in_opt() -> list[str]:
    folders = ("/usr/bin", "/etc/alternatives")
    return [link for folder in folders for link in _links_in(folder, leading_to="/opt/")]


def _holds(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in names)


def _parts_of(root: str) -> tuple[str, ...]:
    """Returns the parts of an installation that are shown. An empty part is all of it."""
    if _holds(root, layouts.WHOLE_INSTALLATION_MARKS):
        return ("",)
    # A virtual environment's lib64 is only another name for its lib.
    alias = "lib64" if os.path.islink(f"{root}/lib64") and _holds(root, ["pyvenv.cfg"]) else None
    return tuple(part for part in layouts.INSTALLATION_PARTS if part != alias)


def _is_installation(root: str) -> bool:
    """Tells a toolchain from a project, which may have a `bin` and a `lib` too."""
    if _holds(root, [".git"]):
        return _holds(root, ["pyvenv.cfg"])
    return _holds(root, layouts.INSTALLATION_MARKS)


def _within(path: str, *folders: str) -> bool:
    """Says whether `path` is one of `folders` or lies in one, going by the names alone."""
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


class _View:
    """Collects paths, and refuses any that would show more than a toolchain."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.real: Callable[[str], str] = cache(os.path.realpath)
        agents = (f"~/{kind.config_folder}" for kind in agent_kinds().values())
        shared = self._spellings("~", *layouts.SHARED_FOLDERS, *agents)
        self._shared = shared | files.folders_above(shared)  # With all that would show them.
        self._private = self._spellings(*layouts.PRIVATE_FOLDERS)
        self._shown: set[str] = set()

    def expand(self, path: str) -> str:
        """Returns `path` in its plain form, with the user's home in place of `~`."""
        expanded = self._home + path[1:] if path.startswith("~") else path
        return os.path.normpath(expanded).replace("//", "/")

    def allows(self, path: str) -> bool:
        """Says whether `path` exists and is narrow enough to show, also where its links lead."""
        return (
            os.path.isabs(path)
            and os.path.exists(path)
            and not any(map(self._too_wide, {path, self.real(path)}))
        )

    def show(self, folder: str, parts: tuple[str, ...] = ("",)) -> None:
        """Adds those `parts` of `folder` that are allowed; by default, all of it."""
        for part in parts:
            path = f"{folder}/{part}" if part else folder
            if path not in self._shown and self.allows(path):
                self._shown |= {path, self.real(path)}

    def paths(self) -> list[str]:
        """Returns the fewest mounts that show everything which the system's own do not."""
        system = [*map(str, system_paths())]
        outermost: list[str] = []
        for path in sorted(self._shown):
            if not _within(path, *system, *outermost):
                outermost.append(path)
        return outermost

    def spellings_shown(self, path: str) -> set[str]:
        """Returns the names under which the mounts show the file at `path`."""
        # A link shows nothing by itself, and cannot be mounted over.
        names = {self.real(path)} if os.path.islink(path) else self._spellings(path)
        return {name for name in names if _within(name, *self._shown)}

    def _too_wide(self, path: str) -> bool:
        return (
            os.path.dirname(path) in ("/home", "/run/user")
            or _within(path, *self._private)
            or path.rstrip("/") in self._shared
        )

    def _spellings(self, *paths: str) -> set[str]:
        expanded = set(map(self.expand, paths))
        return expanded | set(map(self.real, expanded))


def _is_program(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK)


def _programs_in(folder: str) -> list[str]:
    """Lists the programs in `folder`. A folder that cannot be read holds none."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if _is_program(entry.path)]
    return []


def _links_in(folder: str, *, leading_to: str) -> list[str]:
    """Lists the links in `folder` whose target starts with `leading_to`."""
    with suppress(OSError), os.scandir(folder) as entries:
        links = (entry.path for entry in entries if entry.is_symlink())
        return [link for link in links if os.readlink(link).startswith(leading_to)]
    return []


def _interpreter_of(script: str) -> str | None:
    """Returns the program that the `#!` line of `script` names, if it has one."""
    with suppress(OSError), open(script, "rb") as file:
        line = file.readline(256)
        if line.startswith(b"#!") and (words := line[2:].split()):
            return os.fsdecode(words[0])
    return None
