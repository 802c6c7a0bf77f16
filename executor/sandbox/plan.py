"""A plan says what one program is trusted with: what it sees and reaches, and its secrets.

It follows from the program's role, from who wrote the code that the program runs, and from the
place where it runs. Nothing that ran earlier in the attempt has any say.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from executor.config.network import NetworkUse
from executor.config.services import ServiceSettings
from executor.config.settings import RepoSettings, Secret, SecretPhase, Settings
from executor.process import environment
from executor.sandbox.layouts import HOST_VARIABLES

if TYPE_CHECKING:
    from executor.sandbox.bwrap import Sandbox
    from executor.sandbox.overlay import PackageCache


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


class Place(Struct, frozen=True, kw_only=True):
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


class Needs(Struct, frozen=True, kw_only=True):
    """Lists what one program needs beyond its place."""

    home: Path  # Only the worker gets the job's own, so its login and dotfiles reach no check.
    programs: Sequence[str] = ()  # Of the host. Their toolchains are shown with them.
    visible: Sequence[Path] = ()  # Of the host, read-only.
    read_only: Sequence[Path] = ()  # In the executor's home.
    writable: Sequence[Path] = ()  # In the executor's home.
    links: Mapping[Path, Path] = field(default_factory=dict)  # Their targets, by path.


class Network(Struct, frozen=True):
    """Says what a sandboxed program may reach."""

    use: NetworkUse
    allow_hosts: Sequence[str] = ()
    ports: Sequence[int] = ()  # Of the host's loopback.


class Plan(Struct, frozen=True, kw_only=True):
    """Holds all that a program is trusted with."""

    secrets: Mapping[str, Secret]  # By the variable that gets each.
    sandbox: "Sandbox | None" = None  # None runs it with the user's own rights.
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


def may_have_logins(role: Role, code: Code, repo: RepoSettings, settings: Settings) -> bool:
    """Says whether a program gets the user's logins to registries, as it would a setup's secret.

    A repository that the settings do not name can have no secret, and may be anyone's.
    """
    return role is Role.SETUP and code is Code.BASE and repo in settings.repos.values()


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
    with_logins = may_have_logins(role, code, repo, settings)
    given = _variables_for(role, repo, with_logins)
    if needs is None:
        return Plan(secrets=secrets, variables=environment.passed(HOST_VARIABLES) | given)
    # The supervisor has loaded this, but only if a job could need it.
    from executor.sandbox.view import plan_view

    network = network_for(role, code, settings, repo)
    sandbox, variables, logins = plan_view(
        place, needs, network, settings, repo, scratch, with_logins=with_logins
    )
    return Plan(
        secrets=secrets,
        sandbox=sandbox,
        network=network,
        variables=variables | given,
        logins=logins,
    )


def _variables_for(role: Role, repo: RepoSettings, with_logins: bool) -> dict[str, str]:
    """Returns the variables that a program gets with a sandbox or without."""
    variables = environment.passed(["COREPACK_INTEGRITY_KEYS"])  # A mirror may lack signatures.
    if role in (Role.SETUP, Role.CHECK):
        variables["CI"] = "true"  # Without it, many test runners watch for changes for ever.
    if with_logins:
        variables |= environment.registry_logins()
    return variables | repo.env
