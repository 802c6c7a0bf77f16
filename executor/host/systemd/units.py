"""This module renders the text of the systemd units.

Each unit is a file in `templates`, filled in from an `Installation`. A new unit is one more file
there.
"""

import math
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from executor.config.settings import CgroupUse
from executor.model.errors import InputError
from executor.model.fields import shown
from executor.phases.tree import CHECKPOINT_ALLOWANCE

SERVICE, ONCE, TIMER = "executor.service", "executor-once.service", "executor-once.timer"
SERVER = "executor-server.service"
HEADER = "# Written by `executor install-service`. Put changes in a drop-in: `systemctl edit`.\n"
AFTER_NETWORK = "Wants=network-online.target\nAfter=network-online.target"
CHECKPOINT_TIME = CHECKPOINT_ALLOWANCE + 60  # Beyond the grace: to save work, then report it.
READ_ONLY = ("/usr", "/boot", "/efi", "/etc")  # Under ProtectSystem=full.
SOURCE_FOLDERS = ("/usr/src", "/usr/local/src")


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Holds all that differs between one host's units and another's."""

    programs: Path  # The folder of `executor` and `executor-ctl`.
    path: str
    home: Path
    config: Path | None
    run_as: str | None  # None for a unit of the user's own service manager.
    cgroup: CgroupUse = CgroupUse.ON
    grace: float = 10.0
    drain: float = 600.0
    every: float = 300.0
    server_options: tuple[str, ...] = ()


def render(unit: str, installation: Installation) -> str:
    """Returns the text of the unit with this file name."""
    text = Template(_template(unit)).substitute(_values(installation))
    return HEADER + re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text().rstrip()


def _values(installation: Installation) -> dict[str, object]:
    system = installation.run_as is not None
    checkpoint = math.ceil(installation.grace + CHECKPOINT_TIME)
    drain = math.ceil(installation.drain)
    hardening = "\n".join(_hardening(installation))
    return {
        "executor": _program(installation.programs / "executor"),
        "executor_ctl": _argument(installation.programs / "executor-ctl"),
        "server_options": "".join(f" {_argument(word)}" for word in installation.server_options),
        "drain": drain,
        "checkpoint": checkpoint,
        "drain_and_checkpoint": drain + checkpoint,
        "every": math.ceil(installation.every),
        "after_network": AFTER_NETWORK if system else "",
        "boot_target": "multi-user.target" if system else "default.target",
        "context": "\n".join(_context(installation)),
        "jobs": _template("jobs.part"),
        "hardening": hardening,
        "server_hardening": re.sub(r"(?m)^#.*\n", "", hardening),  # It runs no sandbox.
    }


def _context(installation: Installation) -> list[str]:
    """Returns the lines that give a service its user and its environment."""
    variables = {
        "PATH": installation.path,
        "EXECUTOR_HOME": installation.home,
        "EXECUTOR_CONFIG": installation.config,
        "EXECUTOR_CGROUP": installation.cgroup,
    }
    return [
        *([f"User={installation.run_as}"] if installation.run_as else []),
        *(f"Environment={_word(f'{name}={value}')}" for name, value in variables.items() if value),
        "SyslogIdentifier=executor",
    ]


def _hardening(installation: Installation) -> list[str]:
    lines = [_template("hardening.part")]
    if installation.run_as is None:
        return lines  # A user's manager needs a user namespace to mount, which hides other owners.
    writable = list(SOURCE_FOLDERS)
    if any(map(installation.home.is_relative_to, READ_ONLY)):
        writable.append(str(installation.home))
    paths = " ".join(_word(f"-{path}") for path in writable)
    return [*lines, "ProtectKernelModules=yes", "ProtectSystem=full", f"ReadWritePaths={paths}"]


def _program(path: Path) -> str:
    if set(str(path)) & set("\"'\\"):
        raise InputError(f"{path}: systemd runs no program with a quote or backslash in its path")
    return _word(path)


def _argument(value: object) -> str:
    """Quotes an argument of a command, where systemd would also expand variables."""
    return _word(value).replace("$", "$$")


def _word(value: object) -> str:
    """Quotes one word as systemd.syntax(7) says, so that no specifier in it is expanded."""
    text = str(value).replace("%", "%%")
    if not text.isprintable():
        raise InputError(f"{shown(str(value))}: a unit cannot hold unprintable characters")
    if re.fullmatch(r"[\w/.:=+-]+", text):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
