"""`executor doctor` prints what `host/doctor.py` finds, as this user or as the service's."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from executor.cli.app import EXIT_BAD_INPUT, EXIT_FAILED, App, pass_app
from executor.cli.output import print_json
from executor.cli.params import json_option
from executor.config.agents import built_in_agents
from executor.model.errors import InputError
from executor.model.fields import printable

if TYPE_CHECKING:
    from executor.host.doctor import Finding

COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}
SUBJECT_WIDTH = 16


@click.command()
@click.option("--service", is_flag=True, help="As the installed unit's user, with its environment.")
@click.option("--expect-agent", "expected", multiple=True, hidden=True)
@json_option
@pass_app
def doctor(app: App, service: bool, expected: tuple[str, ...], as_json: bool) -> None:
    """Check the host, settings, agents, remotes and forges.

    Says how to mend each fault. Exits 1 if there is one, and 2 for bad settings.
    """
    from executor.host.doctor import Finding, Health, examine

    if service:
        sys.exit(_as_the_service(as_json))
    try:
        findings, code = examine(app.settings, expected), EXIT_FAILED
    except InputError as error:
        mistake = Finding("settings", Health.FAULT, f"{error}. Mend it there.")
        findings, code = iter([mistake]), EXIT_BAD_INPUT
    found = [finding if as_json else _printed(finding) for finding in findings]
    if as_json:
        print_json([asdict(finding) for finding in found])
    sys.exit(code if any(finding.health is Health.FAULT for finding in found) else 0)


def _printed(finding: "Finding") -> "Finding":
    """Prints a finding as soon as it is made, since the next may take long, and returns it."""
    subject = printable(finding.subject).ljust(SUBJECT_WIDTH)
    lines = [printable(finding.text)]
    if sys.stdout.isatty():
        width = max(40, shutil.get_terminal_size().columns - len(subject) - 8)
        lines = textwrap.wrap(lines[0], width, break_on_hyphens=False, break_long_words=False)
    text = ("\n" + " " * (len(subject) + 7)).join(lines)
    health = click.style(finding.health.ljust(5), fg=COLOURS[finding.health])
    click.echo(f"{health} {subject} {text}")
    return finding


def _as_the_service(as_json: bool) -> int:
    """Runs `doctor` as the service's user and in its environment, and returns the exit code.

    The service is expected to find every agent that the operator's shell finds.
    """
    from executor.host.systemd.install import service_context

    account, env = service_context()
    become: dict[str, Any] = {}
    if account.pw_uid != os.geteuid():
        if os.geteuid():
            raise InputError(f"--service: it runs as {account.pw_name}, so use sudo")
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        become = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    options = [f"--expect-agent={name}" for name in built_in_agents() if shutil.which(name)]
    if as_json:
        options.append("--json")
    argv = [sys.executable, "-P", "-m", "executor.cli.host", "doctor", *options]
    return subprocess.run(argv, env=env, cwd="/", **become).returncode
