"""A build is a private copy of the installed executor, from which a supervisor's jobs run.

An upgrade removes the installed files and writes others, perhaps for another Python. A build stays
as it is. It is a virtual environment in the home's `builds/`, on the interpreter that the
installation is based on, and holds our package and its libraries. The libraries are hard links
where they can be, since an installer replaces a file and never writes into it.

    builds/current          a link to the build of the latest supervisor
    builds/NAME/wanted      touched when a supervisor is about to use it
    builds/NAME/attempts    those that a restart left running on it
"""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import sys
import sysconfig
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import executor
from executor.config.home import Home
from executor.host.installation import ATTEMPTS, CURRENT, WANTED, Build, own_files
from executor.process import files, tree

# No supervisor imports these libraries, or those of these extras.
FOR_COMMANDS_ONLY, UNUSED_EXTRAS = {"rich", "tomlkit", "tomli-w"}, {"server", "dev"}
GUARDS_CODE = ("executor/agents/guard", "tree_sitter")
LARGEST_SHARE = 0.05  # Of the free space. Jobs need a small disk more than a build does.
WANTED_FOR = 600.0
PROGRAM = "from executor.cli.host import main\n\nmain()\n"


def provide(home: Home) -> Build:
    """Returns the build of the installation that this process runs, and makes it if need be."""
    (builds := home.builds).mkdir(exist_ok=True)
    if os.statvfs(builds).f_flag & os.ST_NOEXEC:
        raise OSError(errno.EACCES, "Its file system is mounted noexec", str(builds))
    build = _build_at(builds.resolve() / _fingerprint())
    with _locked(builds):
        if not build.folder.exists():
            draft = _build_at(build.folder.with_suffix(".new"))
            try:
                files.remove(draft.folder)
                _fill(draft, build, home.free_bytes() * LARGEST_SHARE)
                if _fingerprint() != build.folder.name:
                    raise OSError("the installation changed while it was copied")
                draft.folder.rename(build.folder)
            finally:
                files.remove(draft.folder)
        (build.folder / WANTED).touch()
    return build


def running_in(home: Home) -> Build | None:
    """Returns the build that this process was started from, if it is one of this home's."""
    folder = Path(sys.prefix)
    return _build_at(folder) if folder.parent == home.builds.resolve() else None


def unused_builds(home: Home, running: Callable[[], Container[str]]) -> Iterator[Path]:
    """Yields each build that nothing needs, with its guard's launcher, for the caller to remove.

    `running` returns the names of the attempts that have a record.
    """
    if not home.builds.is_dir():
        return
    with _locked(home.builds):
        current = (home.builds / CURRENT).resolve().name
        for folder in sorted(home.builds.iterdir()):
            if folder.name not in (CURRENT, current) and not _is_needed(folder, running()):
                launchers = home.path.glob("bin/*/executor-guard")
                name = folder.name.encode()
                yield from [each.parent for each in launchers if name in each.read_bytes()]
                yield folder


def _is_needed(folder: Path, running: Container[str]) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        if abs(time.time() - (folder / WANTED).stat().st_mtime) < WANTED_FOR:
            return True
    with suppress(FileNotFoundError, NotADirectoryError):
        return any(name in running for name in (folder / ATTEMPTS).read_text().split())
    return False


@contextmanager
def _locked(builds: Path) -> Iterator[None]:
    """Locks the folder itself, which takes no room on a full disk."""
    fd = os.open(builds, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def _build_at(folder: Path) -> Build:
    places = dict.fromkeys(("base", "platbase"), str(folder))
    return Build(folder, Path(sysconfig.get_path("purelib", "venv", places)))


def _interpreter() -> Path:
    """Returns the Python that the installation is based on, which outlasts a new environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _fingerprint() -> str:
    """Returns a name that changes with our files, the libraries' versions and the interpreter.

    It changes with each boot too. So a build is never synced, nor trusted after a power cut.
    """
    ours = sorted((path, s.st_size, s.st_mtime_ns, s.st_ino) for path, s in own_files())
    libraries = sorted(str(each) for root in sys.path for each in Path(root).glob("*.dist-info"))
    facts = (ours, libraries, str(_interpreter()), sys.version, tree.boot_id())
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _fill(draft: Build, final: Build, room: float) -> None:
    """Makes a build that will work once it is moved to `final`, copying at most `room` bytes."""
    import compileall

    def copy(source: str, target: str) -> None:
        nonlocal room
        status = os.stat(source)
        if (room := room - status.st_blocks * 512) < 0:
            raise OSError(errno.ENOSPC, "The home is too short of space")
        shutil.copyfile(source, target)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # Or its bytecode is stale.

    def link(source: str, target: str) -> None:
        try:
            os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
        except OSError:
            copy(source, target)

    package = executor.__path__[0]
    if os.access(package, os.W_OK) and not sys.dont_write_bytecode:
        compileall.compile_dir(package, quiet=2)  # Once, and not again in every build.
    (draft.packages / "__pycache__").mkdir(parents=True)
    for root, name in ((os.path.dirname(package), "executor"), *_libraries()):
        for path in _with_folders_made(root, name, draft.packages):
            (copy if name == "executor" else link)(f"{root}/{path}", f"{draft.packages}/{path}")
    for name in GUARDS_CODE:  # A sandbox shows it read-only, so it would be compiled at each call.
        compileall.compile_dir(draft.packages / name, quiet=2)
    # The build comes before PYTHONPATH. What it lacks is still found where it is installed.
    first, last = str(final.packages), list(filter(os.path.isabs, sys.path))
    order = f"import sys; sys.path.insert(0, {first!a}); sys.path += {last!a}\n"
    (draft.packages / "build.pth").write_text(order)
    (draft.folder / "pyvenv.cfg").write_bytes(
        b"home = %s\ninclude-system-site-packages = false\n" % bytes(_interpreter().parent)
    )
    draft.python.parent.mkdir()
    draft.python.symlink_to(_interpreter())
    draft.program.write_text(PROGRAM)


def _with_folders_made(root: str, name: str, target: Path) -> Iterator[str]:
    """Yields the files of a package or module, relative to `root`, once `target` has its folder."""
    if os.path.isfile(f"{root}/{name}"):
        yield name
        compiled = f"__pycache__/{name.removesuffix('.py')}.{sys.implementation.cache_tag}.pyc"
        if os.path.exists(f"{root}/{compiled}"):
            yield compiled
    for folder, _, names in os.walk(f"{root}/{name}"):
        relative = folder[len(root) + 1 :]
        os.mkdir(f"{target}/{relative}")
        yield from (f"{relative}/{each}" for each in names)


def _libraries() -> list[tuple[str, str]]:
    """Lists what the libraries that we need have installed, each as its folder and its name.

    One that the system's package manager installed has no list of files, and stays where it is.
    """
    from importlib import metadata

    from executor.config.extras import DISTRIBUTION

    found: dict[str, str] = {}
    needed = [(DISTRIBUTION, "")]
    for name, extra in needed:
        with suppress(metadata.PackageNotFoundError):
            library, extras = metadata.distribution(name), {extra}
            if name == DISTRIBUTION:
                extras = set(library.metadata.get_all("Provides-Extra", [])) - UNUSED_EXTRAS
            for requirement in library.requires or ():
                parts = re.match(r"([\w.-]+)\s*(?:\[([\w-]+))?", requirement)
                only_for = re.search(r"extra == .([\w-]+)", requirement)
                if parts and (not only_for or only_for[1] in extras):
                    each = (parts[1].lower().replace("_", "-"), parts[2])
                    if each not in needed and each[0] not in FOR_COMMANDS_ONLY:
                        needed.append(each)
            if name != DISTRIBUTION:
                tops = re.findall(r"(?m)^\w[^/,]*", library.read_text("RECORD") or "")
                found |= dict.fromkeys(tops, str(library.locate_file("")))
    skipped = ("__pycache__", ".pth")
    return [(root, name) for name, root in found.items() if not name.endswith(skipped)]
