"""This module says how to add an optional part to the executor, as it was installed.

The command names the extra's own packages. The executor is on no index, so a command with its
name could fetch a stranger's package.
"""

import re
import shlex
import sys
from importlib import metadata, util
from pathlib import Path

DISTRIBUTION = "worktree-executor"


def install_command(extra: str) -> str:
    """Returns the shell command that installs an extra's packages beside the running executor."""
    if any(Path(sys.executable).parents[1].glob("lib*/python*/site-packages/build.pth")):
        return "executor doctor"  # A supervisor's private copy does not know how it was installed.
    home = Path(sys.prefix)
    if not (packages := _packages(extra)):  # It runs from a clone that was never installed.
        packages = [f"{Path(__file__).parents[2]}[{extra}]"]
    if (home / "pipx_metadata.json").exists():
        # pipx finds another user's or a system-wide install only if it is told where.
        is_usual = home.is_relative_to(Path.home() / ".local")
        place = "" if is_usual else f"PIPX_HOME={shlex.quote(str(home.parents[1]))} "
        return place + shlex.join(["pipx", "inject", home.name, *packages])
    if (home / "uv-receipt.toml").exists() or (_made_by_uv(home) and not util.find_spec("pip")):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])


def _packages(extra: str) -> list[str]:
    try:
        requirements = metadata.requires(DISTRIBUTION) or []
    except metadata.PackageNotFoundError:
        return []
    parts = (requirement.partition(";") for requirement in requirements)
    return [name.strip() for name, _, when in parts if re.search(f"extra == .{extra}.", when)]


def _made_by_uv(home: Path) -> bool:
    settings = home / "pyvenv.cfg"
    return settings.exists() and bool(re.search(r"(?m)^uv *=", settings.read_text()))
