"""This module puts a supervisor beyond the reach of an upgrade, by moving it onto a build.

From then on it imports from the build, and `sys.executable` is the build's Python, so each helper
program, script and template is of the version that runs. `builds.py` makes and removes builds.
A service moves as it starts. A shorter run moves with the first job that needs more code than a
plain one does, and so a run of plain jobs pays nothing.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

import executor
from executor.config.home import Home
from executor.process.clock import now
from executor.process.fork import begin_in_child

log = logging.getLogger(__name__)

CURRENT, WANTED, ATTEMPTS = "current", "wanted", "attempts"


class Build(Struct, frozen=True):
    """Says where a private copy of the installation lies."""

    folder: Path
    packages: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def program(self) -> Path:
        """Returns the script that does what the `executor` command does."""
        return self.folder / "bin/executor"


class Installation:
    """Knows where the supervisor's code comes from, and how the installed version is started."""

    def __init__(self, home: Home, command: list[str] | None = None) -> None:
        self.command = command or _own_command()
        self.build: Build | None = None
        self.needs_restart = False  # A job has found the build gone, and a restart makes another.
        self._home, self._began, self._has_tried = home, now(), False

    def begin_move(self) -> Callable[[], None]:
        """Has a child make the build. Returns the function that waits for it, and moves onto it."""
        self._has_tried = True
        return partial(self._finish_move, begin_in_child(partial(_provide, self._home)))

    def secure(self) -> None:
        """Moves onto a build if that is still to do. Raises `ImportError` if it is too late."""
        if self.build and not self.build.packages.exists():
            self.needs_restart = True
            raise ImportError(f"the build at {self.build.folder} was removed")
        self.require_intact()
        if not self._has_tried:
            self.begin_move()()
        if self.build and not self.build.python.exists():
            raise ImportError("the Python that this supervisor runs on was removed")

    def require_intact(self) -> None:
        """Raises `ImportError` unless what is imported from now on is of the version that runs."""
        if not (self.build and self.build.packages.exists()):
            # Counted back from now, so that a step of the wall clock makes no file look new.
            began = (until := time.time()) - (now() - self._began)
            times = [status.st_ctime for _, status in own_files()]
            if not times or any(began < changed <= until for changed in times):
                raise ImportError("another version was installed while this one ran")

    def settle_on(self, build: Build) -> None:
        """Notes that the code comes from this build, which housekeeping then keeps."""
        self.build, self._has_tried = build, True
        link, draft = self._home.builds / CURRENT, build.folder / CURRENT
        with suppress(OSError):
            if link.resolve() != build.folder:
                draft.unlink(missing_ok=True)
                draft.symlink_to(build.folder.name)
                draft.replace(link)

    def leave(self, attempts: Iterable[str]) -> None:
        """Notes that only these attempts go on using the build."""
        if self.build and self.build.folder.exists():
            with (self.build.folder / ATTEMPTS).open("a") as listing:
                listing.writelines(f"{name}\n" for name in attempts)
            (self.build.folder / WANTED).unlink(missing_ok=True)

    def _finish_move(self, made: Callable[[], Build]) -> None:
        try:
            build = made()
        except OSError as error:
            log.warning("let jobs end before an upgrade: they have no copy of the code: %s", error)
        else:
            _import_from(build)
            self.settle_on(build)


def own_files() -> Iterator[tuple[str, os.stat_result]]:
    """Yields the path and status of each installed file of this package, apart from bytecode."""
    for folder, below, names in os.walk(executor.__path__[-1]):
        below[:] = [name for name in below if name != "__pycache__"]
        for path in (f"{folder}/{name}" for name in names):
            with suppress(FileNotFoundError):
                yield path, os.stat(path)


def _provide(home: Home) -> Build:
    from executor.host.builds import provide

    return provide(home)


def _import_from(build: Build) -> None:
    """Makes later imports read the build, and has the modules that are loaded point into it."""
    copied = {name.partition(".")[0] for name in os.listdir(build.packages)}
    for module in list(sys.modules.values()):
        spec = getattr(module, "__spec__", None)
        if not (spec and spec.has_location and spec.name.partition(".")[0] in copied):
            continue
        is_package = spec.submodule_search_locations is not None
        depth = spec.name.count(".") + 1 + is_package
        file = os.path.join(build.packages, *spec.origin.split("/")[-depth:])
        module.__file__ = spec.origin = spec.loader.path = file
        if is_package:
            spec.submodule_search_locations.insert(0, os.path.dirname(file))
    sys.path.insert(0, str(build.packages))
    sys.executable = str(build.python)


def _own_command() -> list[str]:
    """Returns the command line that started this process.

    A script is named without its interpreter, since an upgrade may give it another.
    """
    script = sys.argv[0]
    if sys.orig_argv[1:] == sys.argv and os.access(script, os.X_OK):
        return [os.path.abspath(script), *sys.argv[1:]]
    return [sys.executable, *sys.orig_argv[1:]]
