"""The user and environment that an installed unit gives the supervisor."""

import os
import pwd
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from executor.model.errors import InputError
from executor.supervisor.installing import Account, unit_folder
from executor.supervisor.units import ONCE, SERVICE


def service_context() -> tuple[Account, dict[str, str]]:
    account = pwd.getpwuid(os.geteuid())
    variables: dict[str, str] = {}
    from_files: dict[str, str] = {}
    for key, value in _directives(_installed_unit()):
        if key == "User":
            account = pwd.getpwnam(value)
        elif key == "Environment":
            variables |= _assignments(value.replace("%%", "%"))
        elif key == "EnvironmentFile":
            with suppress(FileNotFoundError):
                from_files |= _assignments(Path(value.removeprefix("-")).read_text())
    is_us = account.pw_uid == os.geteuid()
    login = {"HOME": str(Path.home()) if is_us else account.pw_dir, "USER": account.pw_name}
    return account, login | variables | from_files


def _installed_unit() -> Path:
    units = (unit_folder(user=user) / name for user in (True, False) for name in (SERVICE, ONCE))
    if unit := next(filter(Path.exists, units), None):
        return unit
    raise InputError("--service: no unit is installed. Run `executor install-service` first.")


def _directives(unit: Path) -> Iterator[tuple[str, str]]:
    for file in (unit, *sorted(unit.parent.glob(f"{unit.name}.d/*.conf"))):
        for line in file.read_text().replace("\\\n", " ").splitlines():
            key, _, value = line.partition("=")
            yield key.strip(), value.strip()


def _assignments(text: str) -> dict[str, str]:
    words = (word.partition("=") for word in shlex.split(text, comments=True))
    return {name: value for name, equals, value in words if equals}
