"""These commands talk to this home's supervisor, and list and drain the hosts of a fleet."""

import sys
import time
from contextlib import suppress
from typing import Any

import click
from msgspec import to_builtins

from executor.cli.app import EXIT_NO_SUPERVISOR, App, pass_app
from executor.cli.describe import local_time
from executor.cli.output import brief, labelled, print_json, print_lines, say, table
from executor.cli.params import DELAY, json_option
from executor.host.control import ask, await_exit
from executor.model.errors import InputError
from executor.model.exchange import HostRecord
from executor.model.headlines import tally
from executor.model.json_view import rfc3339
from executor.model.quantities import format_duration

REFRESH = 0.5


@click.command()
@json_option
@pass_app
def status(app: App, as_json: bool) -> None:
    """Show the supervisor, its slots and the queue.

    Exits 3 where no supervisor runs: on this home or, for a server's queue, on any host.
    """
    supervisor = ask(app.home, "status")
    counts = app.client.counts()
    fleet = app.client.hosts() if app.settings.queue else []
    if as_json:
        dated = supervisor and supervisor | {"started_at": rfc3339(supervisor["started_at"])}
        print_json({"home": str(app.home.path), "supervisor": dated, "queue": counts})
    else:
        print_lines(labelled([("home", app.home.path), ("queue", tally(counts) or "empty")]))
        print_lines(_describe(supervisor))
        print_lines(["", *host_table(fleet)] if fleet else [])
    sys.exit(0 if supervisor or any(host.is_present for host in fleet) else EXIT_NO_SUPERVISOR)


def _describe(supervisor: dict[str, Any] | None) -> list[str]:
    if not supervisor:
        return labelled([("supervisor", "none runs")])
    running = supervisor["running"]
    facts = [
        ("supervisor", "{state}, pid {pid} on {host}".format_map(supervisor)),
        ("version", supervisor.get("version")),  # Version 0.1.0 does not say.
        ("started", local_time(supervisor["started_at"])),
        ("slots", f"{len(running)} of {supervisor['slots']} in use"),
        ("blocked", "\n".join(supervisor["blocked"])),
    ]
    return [*labelled(facts), *_attempts(running)]


def _attempts(running: list[dict[str, Any]]) -> list[str]:
    header = ("JOB", "ATTEMPT", "PID", "PHASE", "FOR")
    return ["", *table(header, map(_attempt_row, running))] if running else []


def _attempt_row(attempt: dict[str, Any]) -> list[object]:
    cells = [attempt[name] for name in ("job_id", "attempt", "pid", "phase")]
    return [*cells, format_duration(attempt["seconds"])]


@click.command()
@click.option("--timeout", type=DELAY, help="Terminate the jobs that still run after this long.")
@click.option("--now", is_flag=True, help="Terminate running jobs at once.")
@click.option("--no-wait", is_flag=True, help="Return before the supervisor has exited.")
@pass_app
def stop(app: App, timeout: float | None, now: bool, no_wait: bool) -> None:
    """Claim no more jobs, let running ones end, and stop the supervisor."""
    supervisor = ask(app.home, "stop", timeout=timeout, now=now)
    if supervisor is None:
        print_lines([f"No supervisor runs on {app.home.path}."])
    elif not no_wait:
        _await_stop(app, supervisor)


def _await_stop(app: App, supervisor: dict[str, Any]) -> None:
    if supervisor["running"] and sys.stderr.isatty():
        _watch_drain(app, supervisor)
        say("Stopped.")
        return
    if supervisor["running"] and supervisor["state"] == "draining":
        say(_progress(supervisor)[0])
    await_exit(supervisor["pid"], None)


def _watch_drain(app: App, supervisor: dict[str, Any]) -> None:
    """Shows the supervisor's last jobs live, until it has exited. rich is slow to import."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    pid = supervisor["pid"]
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        while True:
            live.update(Text("\n".join(_progress(supervisor))), refresh=True)
            if await_exit(pid, REFRESH):
                return
            with suppress(TimeoutError):
                supervisor = ask(app.home, "status") or supervisor


def _progress(supervisor: dict[str, Any]) -> list[str]:
    running = supervisor["running"]
    if supervisor["state"] == "stopping":
        headline = f"Terminating {len(running)} running, and saving their work."
    else:
        headline = f"Waiting for {len(running)} running; `stop --now` terminates them."
    return [headline, *_attempts(running)]


@click.command()
@click.argument("host", required=False)
@pass_app
def pause(app: App, host: str | None) -> None:
    """Claim no jobs until `unpause`, or a stop and a start. Running jobs go on.

    HOST is the name or id of any host of the queue. Without it, exits 3 where no supervisor runs.
    """
    if host is None:
        _say_state(_command(app, "pause"))
    else:
        app.client.pause(host)


@click.command()
@click.argument("host", required=False)
@pass_app
def unpause(app: App, host: str | None) -> None:
    """Claim jobs again.

    HOST is the name or id of any host of the queue. Without it, exits 3 where no supervisor runs.
    """
    if host is None:
        _say_state(_command(app, "unpause"))
    else:
        app.client.unpause(host)


@click.command()
@pass_app
def reload(app: App) -> None:
    """Have the supervisor read its settings again. Running jobs keep theirs.

    Exits 2 where the settings are bad, and the old ones stay. Exits 3 where no supervisor runs.
    """
    try:
        answer = _command(app, "reload")
    except InputError as error:
        answer = {"error": error}
    if "error" in answer:
        raise InputError(f"{answer['error']}\nNothing was reloaded: the old settings stay.")
    print_lines(["The settings were reloaded."])


@click.command()
@pass_app
def restart(app: App) -> None:
    """Have the supervisor become the installed version, in place. Running jobs go on.

    Exits 2 where that version cannot take over, and the old one stays. Exits 3 where no supervisor
    runs.
    """
    answer = _command(app, "restart")
    if "error" in answer:
        raise InputError(
            "The supervisor that runs is of version 0.1.0, which cannot restart in place. "
            "Run `executor-ctl stop`, which lets its jobs end, and start it again."
        )
    if "refused" in answer:
        raise InputError(f"{answer['refused']}\nNothing was restarted: the old version stays.")
    print_lines([f"The supervisor now runs version {answer['version']}."])
    _say_state(answer)


def _command(app: App, command: str) -> dict[str, Any]:
    """Sends a command and returns the answer. Exits where no supervisor runs."""
    if (answer := ask(app.home, command)) is None:
        say(f"No supervisor runs on {app.home.path}.")
        sys.exit(EXIT_NO_SUPERVISOR)
    return answer


def _say_state(supervisor: dict[str, Any]) -> None:
    use = f"{len(supervisor['running'])} of {supervisor['slots']} slots in use"
    print_lines([f"The supervisor is {supervisor['state']}, with {use}.", *supervisor["blocked"]])


@click.command()
@json_option
@pass_app
def hosts(app: App, as_json: bool) -> None:
    """List the hosts that work on this queue."""
    records = app.client.hosts()
    if as_json:
        print_json([to_builtins(host) | {"seen_at": rfc3339(host.seen_at)} for host in records])
    elif records:
        print_lines(host_table(records))
    else:
        say("No host has been heard from.")


def host_table(records: list[HostRecord]) -> list[str]:
    """Returns a table of the hosts, followed by the faults of those that are present."""
    lines = table(("HOST", "ID", "STATE", "SLOTS", "SEEN", "VERSION", "OFFERS"), map(_row, records))
    faults = [f"{h.name}: {fault}" for h in records if h.is_present for fault in h.faults]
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
