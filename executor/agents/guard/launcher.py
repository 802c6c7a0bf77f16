"""This module installs `executor-guard`, a script that runs this very build's guard.

Its folder goes first on a worker's PATH. The script holds the agents' declarations as literals, so
the guard need not import them.
"""

import os
import shlex
import sys
from functools import cache
from importlib.util import find_spec, source_hash
from pathlib import Path

from executor.config.home import Home
from executor.config.kinds import agent_kinds

GUARD = "executor-guard"
TIMEOUT = 20
_PARSER = ("tree_sitter", "tree_sitter_bash")


def ensure_launcher(home: Home) -> Path:
    """Returns the folder that holds `executor-guard`. Only the first call on a build does work."""
    return _install(home.path, __file__)


def guard_command(home: Home, kind: str, protected: list[Path | None]) -> str:
    """Returns the shell command with which an agent asks about a tool call.

    An agent runs the tool if its hook crashes or hangs, so every such failure becomes status 2.
    """
    argv = [ensure_launcher(home) / GUARD, f"--agent={kind}", *filter(None, protected)]
    return f"timeout {TIMEOUT} {shlex.join(map(str, argv))} || exit 2"


def rules() -> tuple[object, list[str]]:
    """Returns what the guard must know of the agents' declarations, as plain literals."""
    kinds = agent_kinds()
    tools = {name: {n: tuple(t) for n, t in kind.tools.items()} for name, kind in kinds.items()}
    return tools, [pattern for kind in kinds.values() for pattern in kind.settings_files]


def runtime_paths() -> list[Path]:
    """Returns the Python that the guard needs. That is no whole prefix, which may be `~/.local`."""
    libraries = [Path(os.__file__).parent, *Path(sys.base_prefix, "lib").glob("libpython*.so*")]
    return list(dict.fromkeys([Path(sys.executable).resolve(), *libraries]))


def code_paths() -> list[Path]:
    """Returns our package and the guard's parser, which lie in the home if they are a build's."""
    return _code_paths(__file__)


# Both take `__file__`, which changes when the supervisor moves onto a build.
@cache
def _code_paths(file: str) -> list[Path]:
    return [Path(file).resolve().parents[2], *map(_folder_of, _PARSER)]


@cache
def _install(home: Path, _file: str) -> Path:
    script = os.fsencode(_script())
    folder = home.absolute() / "bin" / source_hash(script).hex()
    guard = folder / GUARD
    # A restart must need no free space, or a full disk would keep the supervisor down.
    if os.access(guard, os.X_OK) and guard.read_bytes() == script:
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{os.urandom(8).hex()}"
    draft.write_bytes(script)
    draft.chmod(0o755)
    draft.replace(guard)
    return folder


def _script() -> str:
    """Returns the script. With -I and -S, no variable or working folder decides an import."""
    roots = dict.fromkeys(str(folder.parent) for folder in code_paths())
    program = (
        f"import sys; sys.path += {list(roots)!a}; "
        f"from executor.agents.guard.hook import main; main({rules()!a})"
    )
    argv = [os.path.realpath(sys.executable), "-I", "-S", "-c", program]
    return f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"the guard needs {package}, which is not installed")
    return Path(spec.origin).parent.resolve()
