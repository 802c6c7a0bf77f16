"""These commands list and drain the hosts of a fleet."""

import time
from dataclasses import asdict

import click

from executor.cli.app import App, pass_app
from executor.cli.output import brief, print_json, print_lines, say, table
from executor.cli.params import json_option
from executor.model.exchange import HostRecord
from executor.model.json_view import rfc3339
from executor.model.quantities import format_duration


@click.command()
@json_option
@pass_app
def hosts(app: App, as_json: bool) -> None:
    """List the hosts that work on this queue."""
    records = app.client.hosts()
    if as_json:
        print_json([asdict(host) | {"seen_at": rfc3339(host.seen_at)} for host in records])
    elif records:
        print_lines(host_table(records))
    else:
        say("No host has been heard from.")


def host_table(records: list[HostRecord]) -> list[str]:
    """Returns a table of the hosts, followed by the faults of those that are present."""
    lines = table(("HOST", "ID", "STATE", "SLOTS", "SEEN", "VERSION", "OFFERS"), map(_row, records))
    faults = [
        f"{host.name}: {fault}" for host in records if host.is_present for fault in host.faults
    ]
    return [*lines, "", *faults] if faults else lines


def _row(host: HostRecord) -> tuple[object, ...]:
    seen = format_duration(max(1, round(time.time() - host.seen_at)))
    offers = brief(" ".join(o for o in host.offers if o.startswith(("label:", "agent:"))), 60)
    slots = f"{len(host.running)}/{host.slots}"
    return host.name, host.id, host.state, slots, f"{seen} ago", host.version, offers


@click.command()
@click.argument("host")
@click.option("--no-wait", is_flag=True, help="Return before its supervisor has exited.")
@pass_app
def drain(app: App, host: str, no_wait: bool) -> None:
    """Drain a host by its name or id, as `stop` would there."""
    app.client.drain(host, wait=not no_wait)
