"""A plan says what one program is trusted with: what it sees and reaches, and its secrets.

It follows from the program's role, from who wrote the code that the program runs, and from the
place where it runs. Nothing that ran earlier in the attempt has any say.
"""

import os
import pwd
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from executor.config.home import Home
from executor.config.network import NetworkUse
from executor.config.services import ServiceSettings
from executor.config.settings import RepoSettings, Secret, SecretPhase, Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment
from executor.sandbox.bwrap import GID, UID, Sandbox
from executor.sandbox.layouts import HOST_VARIABLES, cache_variables
from executor.sandbox.system_files import system_paths
from executor.sandbox.toolchains import find_toolchains

if TYPE_CHECKING:
    from executor.sandbox.overlay import PackageCache

SANDBOXES_OWN = ("/", "/proc", "/dev", "/tmp")
SETTINGS_COPIES = "settings"  # In the scratch folder: the user's registry settings.
UNUSED_BY_GIT = re.compile(r"/(sys|var)/|/etc/(?!ld[.-]|alternatives|passwd)")


class Role(Enum):
    """Says what a program is run for. Its value is the phase whose secrets it may be given."""

    SETUP = SecretPhase.SETUP
    WORKER = SecretPhase.WORKER
    FIX = None
    CHECK = SecretPhase.CHECKS


class Code(Enum):
    """Says who wrote the code in the folder where a program runs."""

    BASE = auto()  # It is the base, untouched, and no sandboxed worker's unmerged commit is in it.
    WORKER = auto()  # A worker may have changed it.


@dataclass(frozen=True, kw_only=True)
class Place:
    """Describes where a job's programs run, and what all of them need there."""

    cwd: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    borrowed: Sequence[Path] = ()  # In the executor's home: what the worktree's git reads.
    visible: Sequence[Path] = ()  # Of the host, read-only.
    cache: "PackageCache | None" = None
    services: Sequence[ServiceSettings] = ()
    may_mend_services: bool = False  # The worker runs even if earlier work has broken one.

    def services_for(self, role: Role) -> list[ServiceSettings]:
        """Selects the services that run beside a program."""
        if role is Role.SETUP:
            return [service for service in self.services if service.during_setup]
        return [] if role is Role.FIX else list(self.services)


@dataclass(frozen=True, kw_only=True)
class Needs:
    """Lists what one program needs beyond its place."""

    home: Path  # Only the worker gets the job's own, so its login and dotfiles reach no check.
    programs: Sequence[str] = ()  # Of the host. Their toolchains are shown with them.
    visible: Sequence[Path] = ()  # Of the host, read-only.
    read_only: Sequence[Path] = ()  # In the executor's home.
    writable: Sequence[Path] = ()  # In the executor's home.


@dataclass(frozen=True)
class Network:
    """Says what a sandboxed program may reach."""

    use: NetworkUse
    allow_hosts: Sequence[str] = ()
    ports: Sequence[int] = ()  # Of the host's loopback.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Holds all that a program is trusted with."""

    secrets: Mapping[str, Secret]  # By the variable that gets each.
    sandbox: Sandbox | None = None  # None runs it with the user's own rights.
    network: Network | None = None  # None where it has no sandbox.
    variables: Mapping[str, str] = field(default_factory=dict)  # A job's own `env` outranks these.
    logins: Sequence[str] = ()  # To registries, in its files. They must be redacted.

    @property
    def shares_ports(self) -> bool:
        """Says whether a server that is not the job's can answer on its loopback."""
        network = self.network
        return not network or network.use is NetworkUse.HOST or bool(network.ports)


def secrets_for(role: Role, code: Code, repo: RepoSettings) -> dict[str, Secret]:
    """Selects a program's secrets. One that is for setup alone never reaches a worker's code."""
    return {
        name: secret
        for name, secret in repo.secrets.items()
        if role.value in secret.phases
        and (code is Code.BASE or set(secret.phases) != {SecretPhase.SETUP})
    }


def may_have_logins(role: Role, code: Code) -> bool:
    """Says whether a program gets the user's logins to registries, as it would a setup's secret."""
    return role is Role.SETUP and code is Code.BASE


def network_for(role: Role, code: Code, settings: Settings, repo: RepoSettings) -> Network:
    """Decides a program's network. Setup on the base is the repository's own, and goes further."""
    use = settings.network_of(repo)
    if use is NetworkUse.REGISTRIES and role is Role.SETUP and code is Code.BASE:
        use = NetworkUse.PUBLIC
    hosts = [*settings.allow_hosts, *repo.allow_hosts]
    return Network(use, hosts, [*settings.forward_ports, *repo.forward_ports])


def plan_program(
    role: Role,
    code: Code,
    place: Place,
    needs: Needs | None,
    settings: Settings,
    repo: RepoSettings,
    scratch: Path,
) -> Plan:
    """Plans one of a job's programs, and makes its folders. With no `needs` it has no sandbox."""
    secrets = secrets_for(role, code, repo)
    given = _variables_for(role, code, repo)
    if needs is None:
        return Plan(secrets=secrets, variables=environment.passed(HOST_VARIABLES) | given)
    # The supervisor has loaded this, but only if a job could need it.
    from executor.sandbox.registry_settings import INSIDE, paths_named, read_registry_settings

    tmp, var_tmp = (Path(tempfile.mkdtemp(prefix="tmp-", dir=scratch)) for _ in range(2))
    needs.home.mkdir(parents=True, exist_ok=True)
    os.utime(needs.home)
    with_logins = may_have_logins(role, code)
    registries = read_registry_settings(os.environ, with_logins=with_logins)
    copies = scratch / SETTINGS_COPIES / ("with-logins" if with_logins else needs.home.name)
    registries.install(copies, needs.home)
    named = paths_named(registries, environment.registry_settings())
    tools = find_toolchains(os.environ, [*needs.programs, sys.executable], named)
    overlay = place.cache.overlay(tools.links) if place.cache else None
    mounts, shared = list(map(Path, repo.mounts)), list(map(Path, repo.writable_mounts))
    for path in (*mounts, *shared):
        _require_mountable(path, shared)
    # Within another mount, a link stays a link, and needs its target.
    mounts += [path.resolve() for path in mounts]
    network = network_for(role, code, settings, repo)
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
        overlay=overlay,
    ).with_files(registries.in_system)
    variables = tools.variables | (cache_variables(overlay.target) if overlay else {})
    if "MISE_DATA_DIR" in variables:  # Its record of trusted folders is in the user's home.
        variables["MISE_TRUSTED_CONFIG_PATHS"] = str(place.cwd)
    variables |= {"HOME": str(needs.home), "TMPDIR": "/tmp"} | given
    logins = [login for each in registries.logins.values() for login in each if with_logins]
    return Plan(
        secrets=secrets, sandbox=sandbox, network=network, variables=variables, logins=logins
    )


def _variables_for(role: Role, code: Code, repo: RepoSettings) -> dict[str, str]:
    """Returns the variables that a program gets with a sandbox or without."""
    variables = environment.passed(["COREPACK_INTEGRITY_KEYS"])  # A mirror may lack signatures.
    if role in (Role.SETUP, Role.CHECK):
        variables["CI"] = "true"  # Without it, many test runners watch for changes for ever.
    if may_have_logins(role, code):
        variables |= environment.registry_logins()
    return variables | repo.env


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
