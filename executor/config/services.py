"""A service is a server that a repository's programs need beside them, such as Redis."""

import re
from dataclasses import dataclass
from typing import Annotated

from executor.model.fields import Flag, Rule, ShellCommand, shown, trimmed
from executor.model.quantities import Duration


def _name(value: object) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,59}", name := trimmed(value)):
        raise ValueError(
            f"{shown(name)} cannot name a service: use up to 60 letters, digits, - or _"
        )
    return name


@dataclass(frozen=True, kw_only=True)
class ServiceSettings:
    """Holds one `[[services]]` entry."""

    name: Annotated[str, Rule(_name)]
    run: ShellCommand
    ready: ShellCommand  # Succeeds once the service is up.
    timeout: Duration = 60.0  # For becoming ready.
    during_setup: Flag = False  # Otherwise it may itself need what setup makes.


def refuse_twins(services: list[ServiceSettings]) -> None:
    """Refuses two services of one name, since the log and a failure's cause know them by it."""
    names = [service.name for service in services]
    if twin := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two services are named {shown(twin)}")
