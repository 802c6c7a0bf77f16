"""`executor init` writes the first settings, and a policy guessed from a repository's files."""

import os
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import click
import platformdirs

from executor.cli.app import App, pass_app
from executor.config.load import SETTINGS_FILE, absolute
from executor.config.settings import Settings, repo_identity
from executor.model.errors import InputError
from executor.model.fields import is_url


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(True, file_okay=False))
@pass_app
def init(app: App, folder: str) -> None:
    """Write settings and a .executor.toml for a repository.

    Setup and checks are guessed from the files that git tracks in DIR, by default the current
    folder. No file is overwritten.
    """
    found = _git(folder, "rev-parse", "--show-toplevel")
    if found.returncode:
        cause = found.stderr.strip().removeprefix("fatal: ")
        raise InputError(f"{absolute(folder)}: git finds no checkout here: {cause}")
    root = Path(found.stdout.removesuffix("\n"))
    origin = _origin(root)
    reference = _write_settings(app, root, origin or str(root))
    _write_policy(root)
    push = ", and push it to the default branch" if origin else ""
    click.echo(
        f"\nNext:\n  1. Read .executor.toml, then commit it{push}.\n"
        "  2. Check this host:  executor doctor\n"
        "  3. Try the checks:   "
        f"executor exec --repo {shlex.quote(reference)} --type gate_qualification"
    )


def _git(folder: Path | str, *args: str) -> subprocess.CompletedProcess[str]:
    argv = ["git", "-C", str(folder), *args]
    return subprocess.run(argv, capture_output=True, text=True, errors="replace")


def _origin(root: Path) -> str | None:
    """Returns the URL of `origin`, without the password or token that an HTTP URL may carry."""
    if not (url := _git(root, "config", "remote.origin.url").stdout.strip()):
        return None
    return (
        re.sub(r"(?i)^(https?://)[^/]*@", r"\1", url) if is_url(url) else str(absolute(url, root))
    )


def _write_settings(app: App, root: Path, url: str) -> str:
    """Writes settings unless there are some, and returns what a job can call the repository."""
    from executor.cli.host.init_files import settings_text

    named = app.config_flag or os.environ.get("EXECUTOR_CONFIG")
    if (not named or os.path.lexists(absolute(named))) and app.settings.file:
        return _name_in(app.settings, root, url)
    file = absolute(named or platformdirs.user_config_path("executor") / SETTINGS_FILE)
    file.parent.mkdir(parents=True, exist_ok=True)
    _create(file, settings_text(root.name, url))
    click.echo(f"Wrote {file}\n  repository  {root.name}, at {url}")
    return root.name


def _name_in(settings: Settings, root: Path, url: str) -> str:
    """Returns the repository's name in the settings, or says how to add one and returns its URL."""
    from executor.cli.host.init_files import repo_table

    for name, repo in settings.repos.items():
        if repo_identity(repo.url) in (repo_identity(url), repo_identity(str(root))):
            click.echo(f"Kept {settings.file}, where this repository is {name}.")
            return name
    name = root.name
    while name in settings.repos:
        name += "-2"
    click.echo(f"Kept {settings.file}. To give this repository a name, add:\n")
    click.echo(textwrap.indent(repo_table(name, url), "  "))
    return url


def _write_policy(root: Path) -> None:
    from executor.cli.host.init_files import policy_text
    from executor.config.guess_policy import Project, guess_policy
    from executor.config.policy import POLICY_FILE

    if os.path.lexists(file := root / POLICY_FILE):
        click.echo(f"Kept {file}.")
        return
    policy = guess_policy(Project(root, set(_git(root, "ls-files", "-z").stdout.split("\0"))))
    _create(file, policy_text(policy))
    click.echo(f"Wrote {file}")
    for command in policy.setup:
        click.echo(f"  setup       {command}")
    for check in policy.checks or ():
        click.echo(f"  check       {check.run}")
    if not policy.checks:
        click.echo("  No checks were found. Add yours, or work is pushed unchecked.")


def _create(file: Path, text: str) -> None:
    with file.open("x", encoding="utf-8") as stream:
        stream.write(text)
