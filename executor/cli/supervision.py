"""The operator's commands for the supervisor."""

import sys
from typing import Any

import click

from executor.cli.app import EXIT_NO_SUPERVISOR, App, pass_app
from executor.cli.describe import local_time
from executor.cli.output import labelled, print_json, print_lines, say, table
from executor.cli.params import DELAY, json_option
from executor.model.job import JobState
from executor.model.quantities import format_duration
from executor.model.view import rfc3339
from executor.supervisor.control import ask, await_exit


@click.command()
@json_option
@pass_app
def status(app: App, as_json: bool) -> None:
    """Show the supervisor, its slots and the queue.

    Exits 3 where no supervisor runs.
    """
    supervisor = ask(app.home, "status")
    counts = dict.fromkeys(JobState, 0) | app.queue.counts()
    if as_json:
        dated = supervisor and supervisor | {"started_at": rfc3339(supervisor["started_at"])}
        print_json({"home": str(app.home.path), "supervisor": dated, "queue": counts})
    else:
        jobs = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        print_lines(labelled([("home", app.home.path), ("queue", jobs or "empty")]))
        print_lines(
            _describe(supervisor) if supervisor else labelled([("supervisor", "none runs")])
        )
    sys.exit(0 if supervisor else EXIT_NO_SUPERVISOR)


def _describe(supervisor: dict[str, Any]) -> list[str]:
    running = supervisor["running"]
    lines = labelled(
        [
            ("supervisor", "{state}, pid {pid} on {host}".format_map(supervisor)),
            ("started", local_time(supervisor["started_at"])),
            ("slots", f"{len(running)} of {supervisor['slots']} in use"),
            ("blocked", "\n".join(supervisor["blocked"])),
        ]
    )
    header = ("JOB", "ATTEMPT", "PID", "PHASE", "FOR")
    return [*lines, "", *table(header, map(_attempt_row, running))] if running else lines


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
        if supervisor["running"] and not now:
            say(f"Waiting for {len(supervisor['running'])} running; `stop --now` terminates them.")
        await_exit(supervisor["pid"], None)
