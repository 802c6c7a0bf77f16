"""This module works out what a sandboxed program sees: its mounts, and the variables for them.

`plan.py` has decided by then what the program is trusted with.
"""

import os
import pwd
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from executor.config.home import Home
from executor.config.network import NetworkUse
from executor.config.settings import RepoSettings, Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment
from executor.sandbox.bwrap import GID, UID, Sandbox
from executor.sandbox.layouts import cache_variables
from executor.sandbox.plan import Needs, Network, Place
from executor.sandbox.registry_settings import INSIDE, paths_named, read_registry_settings
from executor.sandbox.system_files import system_paths
from executor.sandbox.toolchains import Toolchains, find_toolchains

SANDBOXES_OWN = ("/", "/proc", "/dev", "/tmp")
SETTINGS_COPIES = "settings"  # In the scratch folder: the user's registry settings.
UNUSED_BY_GIT = re.compile(r"/(sys|var)/|/etc/(?!ld[.-]|alternatives|passwd)")


def plan_view(
    place: Place,
    needs: Needs,
    network: Network,
    settings: Settings,
    repo: RepoSettings,
    scratch: Path,
    *,
    with_logins: bool,
) -> tuple[Sandbox, dict[str, str], list[str]]:
    """Makes a program's folders. Returns its sandbox, its variables and the logins shown in it."""
    tmp, var_tmp = (Path(tempfile.mkdtemp(prefix="tmp-", dir=scratch)) for _ in range(2))
    needs.home.mkdir(parents=True, exist_ok=True)
    os.utime(needs.home)
    registries = read_registry_settings(os.environ, with_logins=with_logins)
    copies = scratch / SETTINGS_COPIES / ("with-logins" if with_logins else needs.home.name)
    registries.install(copies, needs.home)
    named = paths_named(registries, environment.registry_settings())
    tools = _toolchains((*needs.programs, sys.executable), tuple(named))
    overlay = place.cache.overlay(tools.links) if place.cache else None
    mounts, shared = list(map(Path, repo.mounts)), list(map(Path, repo.writable_mounts))
    for path in (*mounts, *shared):
        _require_mountable(path, shared)
    # Within another mount, a link stays a link, and needs its target.
    mounts += [path.resolve() for path in mounts]
    sandbox = Sandbox(
        own_network=network.use is not NetworkUse.HOST,
        tmp=tmp,
        visible=[*tools.paths, *needs.visible, *mounts, *place.visible],
        shared=shared,
        stand_ins={"/etc/passwd": _write_passwd(tmp.with_suffix(".passwd"), needs.home)},
        own_folders={"/var/tmp": var_tmp, INSIDE: copies},
        hidden=[*tools.hidden, *settings.private_files, *filter(None, [Home(settings.home).work])],
        home=settings.home,
        read_only=[*needs.read_only, *place.borrowed],
        writable=[place.cwd, needs.home, *needs.writable],
        links=needs.links,
        overlay=overlay,
    ).with_files(registries.in_system)
    variables = tools.variables | (cache_variables(overlay.target) if overlay else {})
    if "MISE_DATA_DIR" in variables:  # Its record of trusted folders is in the user's home.
        variables["MISE_TRUSTED_CONFIG_PATHS"] = str(place.cwd)
    variables |= {"HOME": str(needs.home), "TMPDIR": "/tmp"}
    logins = [login for each in registries.logins.values() for login in each if with_logins]
    return sandbox, variables, logins


@cache
def _toolchains(programs: tuple[str, ...], named: tuple[str, ...]) -> Toolchains:
    """Searches the host once for all the programs of an attempt that need the same."""
    return find_toolchains(os.environ, programs, named)


def plan_git(tree: Path, git_dir: Path, borrowed: Sequence[Path]) -> Sandbox:
    """Plans the executor's own git in a sandboxed worktree. It has no secret and no network."""
    system, visible = _git_paths()
    return Sandbox(system=system, visible=visible, read_only=borrowed, writable=[tree, git_dir])


@cache
def _git_paths() -> tuple[list[Path], list[Path]]:
    """Finds the few paths that git needs. Mounts are most of a sandbox's start-up time."""
    programs = filter(None, map(shutil.which, ("git", "git-lfs")))
    tools = find_toolchains({"HOME": str(Path.home())}, programs)
    return [p for p in system_paths() if not UNUSED_BY_GIT.match(str(p))], list(tools.paths)


def _write_passwd(path: Path, home: Path) -> Path:
    """Writes a user database, since Java, ssh and others ask it for the home and ignore HOME."""
    name = "executor"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    path.write_bytes(os.fsencode(f"{name}:x:{UID}:{GID}::{home}:/bin/bash\n"))
    return path


def _require_mountable(path: Path, writable: Sequence[Path]) -> None:
    real = os.path.realpath(path)
    if not os.path.exists(path):
        fault = "it does not exist"
    elif real in SANDBOXES_OWN:
        fault = f"a sandbox has a {real} of its own"
    elif any(_has_link_below(folder, path) for folder in writable):
        fault = "it is reached through a link in a writable mount, which a job could have made"
    else:
        return
    message = f"{path} cannot be mounted: {fault}. Mend the repository's mounts in the settings."
    raise AttemptError(ErrorKind.SANDBOX_FAILED, message)


def _has_link_below(folder: Path, path: Path) -> bool:
    real = Path(os.path.realpath(folder))
    links = filter(Path.is_symlink, (path, *path.parents))
    return any(link.parent.resolve().is_relative_to(real) for link in links)
