"""`executor init` writes the first settings, and a policy guessed from a repository's files."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from itertools import chain, count
from pathlib import Path

import click
import platformdirs

from executor.cli.app import App, pass_app
from executor.cli.output import say
from executor.config.home import Home
from executor.config.load import SETTINGS_FILE, absolute
from executor.config.policy import MAX_POLICY, POLICY_FILE, parse_policy
from executor.config.settings import Settings, repo_identity
from executor.config.text_files import read_text
from executor.host.control import ask
from executor.model.errors import InputError
from executor.model.fields import is_url


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(True, file_okay=False))
@click.option(
    "--try/--no-try",
    "trying",
    default=None,
    help="Run setup and the checks in a job at once. At a terminal, the default is to ask.",
)
@pass_app
def init(app: App, folder: str, trying: bool | None) -> None:
    """Write settings and a .executor.toml for a repository, and try them.

    Setup and checks are guessed from the files that git tracks in DIR, by default the current
    folder. A policy that is there is kept, and settings that are there gain the repository.
    Exits 1 if the policy was tried and failed.
    """
    found = _git(folder, "rev-parse", "--show-toplevel")
    if found.returncode:
        cause = found.stderr.strip().removeprefix("fatal: ")
        raise InputError(f"{absolute(folder)}: git finds no checkout here: {cause}")
    root = Path(found.stdout.removesuffix("\n"))
    origin = _origin(root)
    reference = _write_settings(app, root, origin or str(root))
    _write_policy(root)
    if trying is None and sys.stdin.isatty() and sys.stdout.isatty():
        trying = click.confirm("\nRun setup and the checks in a sandboxed job now?", default=True)
    push = ", and push it to the default branch" if origin else ""
    steps = [f"Read {POLICY_FILE}, then commit it{push}."]
    if trying:
        _try_policy(App(app.config_flag, app.home_flag), root, reference)  # It reads them anew.
    else:
        steps.append("Check this host:  executor doctor")
        steps.append(
            "Try the checks:   "
            f"executor exec --repo {shlex.quote(reference)} --type gate_qualification"
        )
    click.echo("\nNext:")
    for number, step in enumerate(steps, 1):
        click.echo(f"  {number}. {step}")


def _try_policy(app: App, root: Path, reference: str) -> None:
    """Runs `gate_qualification` with the policy as it lies on disk, and exits if that fails."""
    from executor.cli.host.exec import run_job

    policy = read_text(root / POLICY_FILE, MAX_POLICY)
    parse_policy(policy.encode())  # A mistake in it needs no job to be found.
    job = {"type": "gate_qualification", "repo": reference, "policy": policy, "max_attempts": 1}
    if code := run_job(app, job):
        say(f"Correct {root / POLICY_FILE}, then try it again with: executor init --try")
        sys.exit(code)
    click.echo("Setup and the checks pass on the default branch.")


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
        return _name_in(app.settings, app.settings.file, root, url)
    file = absolute(named or platformdirs.user_config_path("executor") / SETTINGS_FILE)
    file.parent.mkdir(parents=True, exist_ok=True)
    _create(file, settings_text(root.name, url))
    click.echo(f"Wrote {file}\n  repository  {root.name}, at {url}")
    return root.name


def _name_in(settings: Settings, file: Path, root: Path, url: str) -> str:
    """Returns the repository's name in the settings, which gain it if need be.

    If they cannot be changed, says what to add and returns its URL.
    """
    from executor.cli.host.init_files import add_repo, repo_table

    for name, repo in settings.repos.items():
        if repo_identity(repo.url) in (repo_identity(url), repo_identity(str(root))):
            click.echo(f"Kept {file}, where this repository is {name}.")
            return name
    names = chain([root.name], (f"{root.name}-{number}" for number in count(2)))
    name = next(name for name in names if name not in settings.repos)
    try:
        add_repo(file, name, url)
    except OSError as error:
        click.echo(f"{file} cannot be changed: {error.strerror}. To name this repository, add:\n")
        click.echo(textwrap.indent(repo_table(name, url), "  "))
        return url
    click.echo(f"Added to {file}\n  repository  {name}, at {url}")
    # A supervisor that does not know the name would take it for a path.
    if (answer := ask(Home(settings.home), "reload")) and "error" in answer:
        click.echo(f"  The running supervisor does not know that name yet: {answer['error']}")
        return url
    if answer:
        click.echo("  The running supervisor has reloaded its settings.")
    return name


def _write_policy(root: Path) -> None:
    from executor.cli.host.init_files import policy_text
    from executor.project.guess.policy import guess_policy
    from executor.project.guess.project import Project

    if os.path.lexists(file := root / POLICY_FILE):
        click.echo(f"Kept {file}.")
        return
    tracked = set(_git(root, "ls-files", "-z").stdout.split("\0")) - {""}
    guess = guess_policy(Project(root, tracked))
    _create(file, policy_text(guess.policy))
    click.echo(f"Wrote {file}")
    for command in guess.policy.setup:
        click.echo(f"  setup       {command}")
    for check in guess.policy.checks or ():
        click.echo(f"  check       {check.run}")
    for note in guess.notes:
        click.echo(f"  {note}")
    if not guess.policy.checks:
        click.echo("  No checks were found. Add yours, or work is pushed unchecked.")


def _create(file: Path, text: str) -> None:
    with file.open("x", encoding="utf-8") as stream:
        stream.write(text)
