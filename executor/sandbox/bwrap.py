"""A sandbox is a bubblewrap container in which nothing is mounted but what is listed.

This module turns such a list into bubblewrap's command line, and finds out whether the host can
start a sandbox at all. `plan.py` decides what goes on the list.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from executor.model.records import replace
from executor.sandbox.system_files import system_paths

if TYPE_CHECKING:
    from executor.sandbox.overlay import Overlay

BWRAP = "bwrap"
# Nested user namespaces stay possible, since Codex's own sandbox is one.
ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--cap-drop", "ALL"),
)
# A root with no capabilities cannot make a nested sandbox, so inside it is an ordinary user.
UID, GID = (os.getuid(), os.getgid()) if os.getuid() else (1000, 1000)
TRIAL_TIMEOUT = 30.0
APPARMOR_SYSCTL = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
APPARMOR_PROFILE = Path(__file__).with_name("templates") / "executor-bwrap"
ALTERNATIVE = 'Or set sandbox = "off" to run them with the full rights of this user.'


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Lists what a sandbox shows.

    Every path is the same inside as outside. Later fields are mounted over earlier ones.
    """

    tmp: Path | None = None  # Becomes /tmp. It must be new: a link in it could divert a mount.
    system: Sequence[Path] = field(default_factory=system_paths)
    visible: Sequence[Path] = ()  # Of the host, read-only.
    shared: Sequence[Path] = ()  # Of the host, writable.
    stand_ins: Mapping[str, Path] = field(default_factory=dict)  # For system files, by path.
    own_folders: Mapping[str, Path] = field(default_factory=dict)  # Writable, by path inside.
    amended: Mapping[str, Path] = field(default_factory=dict)  # Over any of those, by path.
    hidden: Sequence[Path] = ()  # Masked wherever the paths above would show them.
    home: Path | None = None  # The executor's, of which only the two lists below show.
    read_only: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    links: Mapping[Path, Path] = field(default_factory=dict)  # Their targets, by path inside.
    own_network: bool = True  # It has only a loopback, unless a gateway listens there.
    overlay: "Overlay | None" = None  # The package cache.

    def argv(self, cwd: Path) -> list[str]:
        """Returns the bubblewrap command, to which the program and its arguments are added."""
        user = ("--uid", UID, "--gid", GID)
        isolation = [*ISOLATION, "--unshare-net"] if self.own_network else ISOLATION
        words = [shutil.which(BWRAP) or BWRAP, *isolation, *user, *self._mounts(), "--chdir", cwd]
        return [*(self.overlay.wrapper if self.overlay else ()), *map(str, words)]

    def with_files(self, texts: Mapping[str, str]) -> "Sandbox":
        """Returns a sandbox in which these texts stand in for system files. It needs a `tmp`."""
        assert self.tmp
        written = {path: self.tmp.with_suffix(f".{path.replace('/', '-')}") for path in texts}
        for path, file in written.items():
            file.write_text(texts[path], encoding="utf-8", errors="replace")
        return replace(self, stand_ins={**self.stand_ins, **written})

    def shows(self, path: Path) -> bool:
        """Says whether a path of the host's, outside the executor's home, is there inside."""
        shown = (*self.system, *self.visible, *self.shared, *map(Path, self.stand_ins))
        is_masked = any(map(path.is_relative_to, self.hidden))
        return not is_masked and any(path.is_relative_to(p) or path in p.parents for p in shown)

    def _mounts(self) -> Iterator[str | Path]:
        yield from ("--bind", self.tmp, "/tmp") if self.tmp else ("--tmpfs", "/tmp")
        for inside, folder in self.own_folders.items():
            yield from ("--bind", folder, inside)
        if self.home:
            # A mount may show the link that the home lies behind, which then needs its target.
            yield from ("--dir", os.path.realpath(self.home))
        for path in (path for path in self.system if str(path) not in self.stand_ins):
            is_top_link = path.is_symlink() and path.parent == Path("/")
            yield from ("--symlink", os.readlink(path), path) if is_top_link else _bind(path)
        for inside, stand_in in self.stand_ins.items():
            yield from ("--ro-bind", stand_in, inside)
        yield from ("--proc", "/proc", "--dev", "/dev")
        shown = {*self.system, *self.visible, *self.shared}
        needed = (path for path in self.visible if self._needs_own_mount(path, shown))
        for path in sorted({*needed, *self.shared}):
            yield from _bind(path, writable=path in self.shared)
        for inside, stand_in in self.amended.items():
            yield from ("--ro-bind", stand_in, inside)
        # A hidden folder is covered by an empty one, and a hidden file by /dev/null.
        homes = [self.home] if self.home else []
        masks = _paths_inside([*self.hidden, *homes], shown)
        folders = sorted({*homes, *filter(Path.is_dir, masks)})
        folders = [f for f in folders if not any(parent in folders for parent in f.parents)]
        for path in masks:
            if not path.is_dir() and not any(folder in path.parents for folder in folders):
                yield from ("--ro-bind", os.devnull, path)
        for folder in folders:
            yield from ("--tmpfs", folder)
        for path in sorted({*self.read_only, *self.writable}):
            yield from _bind(path, writable=path not in self.read_only)
        for link, target in self.links.items():
            yield from ("--symlink", target, link)
        if self.overlay:
            yield from ("--bind", self.overlay.source, self.overlay.target)
        for folder in (*folders, Path("/")):
            yield from ("--remount-ro", folder)

    def _needs_own_mount(self, path: Path, shown: set[Path]) -> bool:
        """Says whether a read-only path needs a mount: not if the nearest around it is one too."""
        around = next((parent for parent in path.parents if parent in shown), None)
        return around is None or around in self.shared


def sandbox_fault(*, own_network: bool) -> str | None:
    """Starts a trial sandbox. If that fails, returns the cause and what to do about it."""
    wait = "Sandboxed jobs wait"
    if not shutil.which(BWRAP):
        return f"{wait}: bubblewrap is not on PATH. Install the package bubblewrap. {ALTERNATIVE}"
    argv = [*Sandbox(own_network=own_network).argv(Path("/")), "--as-pid-1", "/bin/sh", "-c", ":"]
    try:
        trial = subprocess.run(argv, env={}, capture_output=True, timeout=TRIAL_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{wait}: bubblewrap does not run: {error}. Install it again. {ALTERNATIVE}"
    if trial.returncode == 0:
        return None
    said = trial.stderr.decode(errors="replace").strip().rstrip(".")
    return f"{wait}: {said}. {_namespace_remedy()} {ALTERNATIVE}"


def _namespace_remedy() -> str:
    with suppress(OSError):
        if APPARMOR_SYSCTL.read_text().strip() == "1":
            return (
                "AppArmor keeps user namespaces from it. As root, run `install -m 644 "
                f"{shlex.quote(str(APPARMOR_PROFILE))} /etc/apparmor.d/ && apparmor_parser -r "
                f"/etc/apparmor.d/{APPARMOR_PROFILE.name}`."
            )
    return (
        "It needs user and network namespaces: see the sysctls user.max_user_namespaces, "
        "user.max_net_namespaces and kernel.unprivileged_userns_clone, and in a container its "
        "seccomp profile."
    )


def _bind(path: Path, *, writable: bool = False) -> tuple[str, Path, Path]:
    return "--bind" if writable else "--ro-bind-try", path, path


def _paths_inside(secrets: Sequence[Path], mounts: set[Path]) -> list[Path]:
    """Returns each path at which a mount would show a secret, through any links on the way."""
    real = [os.path.realpath(secret) for secret in secrets if os.path.exists(secret)]
    found: set[Path] = set()
    for mount in mounts if real else ():
        if mount.is_symlink() and mount.parent == Path("/"):
            continue
        top = os.path.realpath(mount)
        inside = (path for path in real if f"{path}/".startswith(f"{top.rstrip('/')}/"))
        found.update(mount / os.path.relpath(path, top) for path in inside)
    return sorted(found)
