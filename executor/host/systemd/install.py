"""This module installs units where systemd finds them at boot, and reads installed ones back.

Nothing here starts or stops a service. A unit is read back to learn the user and the environment
that it gives the supervisor, so that `doctor` can check the host as the service would see it.
"""

import os
import pwd
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import platformdirs

from executor.config.settings import Settings
from executor.host.systemd.units import HEADER, ONCE, SERVER, SERVICE, TIMER
from executor.model.errors import InputError
from executor.process.files import write_durably
from executor.process.fork import call_in_child

SYSTEM_UNITS = Path("/etc/systemd/system")

Account = pwd.struct_passwd


def unit_folder(*, user: bool) -> Path:
    """Returns the folder for units of this user's service manager, or of the system's."""
    return platformdirs.user_config_path("systemd") / "user" if user else SYSTEM_UNITS


def find_account(name: str | None) -> Account:
    """Looks up the user called `name`, or the current user."""
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise InputError(f"--run-as: there is no user {name or os.geteuid()!r}") from None


def settings_of(account: Account, load: Callable[[], Settings], programs: Path) -> Settings:
    """Loads the settings as `account` would, which also shows that the service can read them."""
    if account.pw_uid == os.geteuid():
        return load()
    return call_in_child(partial(_load_as, account, load, programs))


def _load_as(account: Account, load: Callable[[], Settings], programs: Path) -> Settings:
    """Becomes `account` for good and loads the settings. It must run in a child."""
    if os.geteuid() == 0:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        if not os.access(programs / "executor", os.R_OK | os.X_OK):
            raise InputError(f"--run-as: {account.pw_name} may not run {programs / 'executor'}")
    os.environ["HOME"] = account.pw_dir
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        os.environ.pop(name, None)
    return load()


def search_path(programs: Path) -> str:
    """Returns the PATH for the service: our own, followed by `programs`.

    Relative entries are left out, since they would name files of whichever repository a job runs
    in.
    """
    folders = dict.fromkeys([*os.get_exec_path(), str(programs)])
    return os.pathsep.join(filter(os.path.isabs, folders))


def provide_home(home: Path, account: Account) -> None:
    """Makes the executor's home for `account`, and refuses one that belongs to someone else.

    Nothing is made below a folder that the account owns, since the service can do that itself.
    """
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if nearest.stat().st_uid == account.pw_uid:
        return
    if nearest == home:
        raise InputError(f"home: {home} does not belong to {account.pw_name}")
    home.mkdir(mode=0o700, parents=True)
    os.chown(home, account.pw_uid, account.pw_gid)


def write_units(folder: Path, units: dict[str, str]) -> None:
    """Writes the units, by name. Refuses to replace a file that we did not write."""
    for path in (folder / name for name in units):
        if os.path.lexists(path) and not path.read_bytes().startswith(HEADER.encode()):
            raise InputError(f"{path} was not written by install-service: move it away first")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in units.items():
        write_durably(folder / name, text.encode())


def enable(folder: Path, units: dict[str, str]) -> None:
    """Makes the links that `systemctl enable` would, which for a user needs a running manager.

    The service and the timer are alternatives, so the one that was not chosen loses its link.
    """
    for name in (SERVER,) if SERVER in units else (SERVICE, TIMER):
        for link in folder.glob(f"*.wants/{name}"):
            link.unlink()
    for name, text in units.items():
        for target in re.findall(r"^WantedBy=(.+)", text, re.MULTILINE):
            (wants := folder / f"{target}.wants").mkdir(exist_ok=True)
            (wants / name).symlink_to(folder / name)


def service_context() -> tuple[Account, dict[str, str]]:
    """Returns the user and the environment that the installed unit gives the supervisor."""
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
    """Yields the keys and values of a unit, and then those of its drop-ins."""
    for file in (unit, *sorted(unit.parent.glob(f"{unit.name}.d/*.conf"))):
        for line in file.read_text().replace("\\\n", " ").splitlines():
            key, _, value = line.partition("=")
            yield key.strip(), value.strip()


def _assignments(text: str) -> dict[str, str]:
    words = (word.partition("=") for word in shlex.split(text, comments=True))
    return {name: value for name, equals, value in words if equals}
