"""`executor-ctl gc` frees disk at once, and lists the work that it had to keep."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from executor.cli.app import EXIT_FAILED, App, pass_app
from executor.cli.describe import size
from executor.cli.output import print_json, print_lines, say, table
from executor.cli.params import json_option

if TYPE_CHECKING:
    from executor.host.gc.round import Account


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@click.option(
    "--discard",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="ID",
    help="Also delete this job's unpublished work, for good. Repeatable.",
)
@json_option
@pass_app
def gc(app: App, dry_run: bool, discard: tuple[int, ...], as_json: bool) -> None:
    """Free disk: expired jobs, logs, artifacts, worktrees and git objects.

    Unpublished work is listed and kept. A supervisor does the same about once an hour.
    """
    from executor.host.gc.collect import collect
    from executor.host.gc.round import Round

    if dry_run and discard:
        raise click.UsageError("--discard has no dry run; `gc --dry-run` lists what it can take.")
    account = collect(Round(app.settings, app.client.queue, dry_run=dry_run, by_hand=True), discard)
    if as_json:
        print_json(asdict(account))
    else:
        print_lines([*_freed(account), *_kept(account)])
    for error in account.errors:
        say(f"Error: {error}")
    sys.exit(EXIT_FAILED if account.errors else 0)


def _freed(account: "Account") -> list[str]:
    rows = [(kind, freed.count, size(freed.bytes)) for kind, freed in account.freed.items()]
    header = ("WOULD FREE" if account.dry_run else "FREED", "COUNT", "SIZE")
    return table(header, rows) if rows else ["Nothing to free."]


def _kept(account: "Account") -> list[str]:
    rows = [
        (kept.what, kept.why, f"gc --discard {kept.job_id}" if kept.job_id else "")
        for kept in account.kept
    ]
    return ["", *table(("KEPT", "WHY", "TO DELETE"), rows)] if rows else []
