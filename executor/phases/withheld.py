"""This module says what the sandbox kept from a program that failed, where that may be the cause.

The hosts that it refused are named for every failure, by the attempt's journal.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.model.errors import some_of
from executor.phases.repository import Branch
from executor.process import environment
from executor.sandbox.bwrap import Sandbox
from executor.sandbox.plan import (
    Code,
    Needs,
    Place,
    Role,
    may_have_logins,
    plan_program,
    secrets_for,
)
from executor.sandbox.registry_settings import read_registry_settings

NOT_FOUND = re.compile(r"([\w.+-]+)'?: (?:command )?not found|\bspawn ([\w.+-]+) ENOENT")
PATH = re.compile(r"""(?<![\w:/.])(?:/|~/)[\w.@+-]+(?:/[\w.@+-]+)+""")
VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b")
NO_SERVER = re.compile(r"(?i)ECONNREFUSED|connection refused|(couldn't|could not) connect")
# Settings of which a sandbox gets no copy.
HIDDEN_SETTINGS = (
    *(".gitconfig", ".gradle/gradle.properties", ".gradle/init.gradle", ".gradle/init.d"),
    *(".condarc", ".bundle/config", ".gemrc", ".bunfig.toml", ".config/pypoetry", ".nuget/NuGet"),
    ".docker/config.json",
)


def explain_withheld(
    attempt: Attempt, place: Place, output: str, role: Role = Role.CHECK, code: Code = Code.WORKER
) -> str:
    """Returns sentences, each after a space, on what a program with this output went without."""
    if not attempt.sandboxed:
        return ""
    scratch, repo = attempt.scratch, attempt.repo
    needs = Needs(home=scratch.home)
    plan = plan_program(role, code, place, needs, attempt.settings, repo, scratch.root)
    assert plan.sandbox
    given = {*environment.from_host(attempt.settings.pass_env), *plan.variables, *plan.secrets}
    given |= {*attempt.job.env, *place.variables}
    named = dict.fromkeys(VARIABLE.findall(output))
    settings = [f"~/{name}" for name in HIDDEN_SETTINGS if os.path.exists(Path.home() / name)]
    logins = read_registry_settings(os.environ, with_logins=False).logins
    withheld = {
        "{}, which `mounts` can show": [*_hidden_paths(attempt, plan.sandbox, output)],
        "the variables {}, which `pass_env` can give": [
            name for name in environment.passed(named) if name not in given
        ],
        "the secrets {}, which are for other phases": (
            [] if role is Role.SETUP else sorted(repo.secrets.keys() - given)
        ),
        "the logins in {}, which only setup on a trusted base gets": (
            [] if may_have_logins(role, code, attempt.repo, attempt.settings) else list(logins)
        ),
        "{}, which `forward_ports` or `[[services]]` can stand in for": (
            ["the host's own servers"]
            if plan.sandbox.own_network and NO_SERVER.search(output)
            else []
        ),
        "the settings in {}": settings,
    }
    listed = "; ".join(text.format(some_of(names)) for text, names in withheld.items() if names)
    said = f" The sandbox withheld what may matter: {listed}." if listed else ""
    if missing := [name for name in _not_found(output) if not shutil.which(name)]:
        said += f" The supervisor's PATH has no {some_of(missing)}."
    return said


def explain_setup(branch: Branch, trusted: str | None, code: Code) -> str:
    """Explains which secrets the setup of this code was not given, if any."""
    repo = branch.settings
    on_base, given = (secrets_for(Role.SETUP, each, repo) for each in (Code.BASE, code))
    if not (names := sorted(on_base.keys() - given.keys())):
        return ""
    if not trusted and (branch.job.env or branch.job.policy):
        field = "env" if branch.job.env else "policy"
        return (
            f" Setup is not given {some_of(names)}, since the job sets `{field}` and its token "
            "is not among this host's trusted_submitters."
        )
    base = "the base" if trusted == branch.base_head else "merged commits"
    return (
        f" Only setup on {base} is given {some_of(names)}: `keep` what it fetches, "
        'or add "checks" to the secret\'s phases.'
    )


def explain_services(branch: Branch) -> str:
    """Names the services that setup runs without, if any."""
    names = [each.name for each in branch.policy.services if not each.during_setup]
    if not names:
        return ""
    return f" If it needs a service ({some_of(names)}), give that `during_setup = true`."


def _not_found(output: str) -> list[str]:
    return list(dict.fromkeys("".join(found) for found in NOT_FOUND.findall(output)))


def _hidden_paths(attempt: Attempt, sandbox: Sandbox, output: str) -> Iterator[str]:
    """Yields the host's paths and programs that the output names, and that the sandbox lacks."""
    programs = filter(None, map(shutil.which, _not_found(output)))
    ours = filter(None, [attempt.home.path, attempt.home.work])
    skipped = (*(f"{folder}/" for folder in ours), "/proc/", "/dev/")
    for name in dict.fromkeys([*programs, *PATH.findall(output)]):
        path = os.path.normpath(os.path.expanduser(name.rstrip(".")))
        if not path.startswith(skipped) and os.path.exists(path) and not sandbox.shows(Path(path)):
            yield path
