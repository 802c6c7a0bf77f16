"""`executor-ctl top` shows slots, running jobs and the queue.

A frame is one reading of these. `--json` prints it as it is, and the screen is drawn from it.
"""

import sys
import time
from contextlib import suppress
from typing import Any

import click

from executor.cli.app import App, pass_app
from executor.cli.describe import reason, size
from executor.cli.output import brief, labelled, print_json, print_lines, table
from executor.cli.params import DURATION, json_option
from executor.host.control import ask
from executor.model.headlines import dollars, repo_name, tally, title_of
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.model.quantities import format_duration

MOST_QUEUED = 10

Frame = dict[str, Any]


@click.command()
@click.option("--every", type=DURATION, default="1s", help="The pause between frames (1s).")
@json_option
@pass_app
def top(app: App, every: float, as_json: bool) -> None:
    """Show slots, running jobs and the queue, live. q quits.

    Prints one frame where stdout is not a terminal.
    """
    if as_json:
        print_json(_frame(app))
    elif sys.stdout.isatty():
        from executor.cli.screen import show_live

        show_live(lambda: _lines(_frame(app)), every)
    else:
        print_lines(_lines(_frame(app)))


def _frame(app: App) -> Frame:
    supervisor = ask(app.home, "status")
    here = {each["job_id"]: each for each in supervisor["running"]} if supervisor else {}
    queued = app.client.list(state=JobState.QUEUED, limit=MOST_QUEUED)
    running = app.client.list(state=JobState.RUNNING)
    return {
        "hosts": _hosts(app, supervisor),
        "queue": app.client.queue.counts(),
        "running": [_running(record, here.get(record.id)) for record in running],
        "queued": [_job(each) | {"waiting_for": each.waiting_for} for each in queued],
    }


def _job(record: JobRecord) -> Frame:
    return {"job_id": record.id, "repo": repo_name(record.job) or None, "what": title_of(record)}


def _hosts(app: App, supervisor: Frame | None) -> list[Frame]:
    names = ("host", "state", "slots", "in_use", "blocked")
    if app.settings.queue:
        present = (host for host in app.client.hosts() if host.is_present)
        rows = [(h.name, h.state, h.slots, len(h.running), h.faults) for h in present]
        return [dict(zip(names, row, strict=True)) for row in rows]
    if not supervisor:
        return []
    known = supervisor | {"in_use": len(supervisor["running"])}
    return [{name: known[name] for name in names}]


def _running(record: JobRecord, slot: Frame | None) -> Frame:
    """Describes a running job. Its memory is known only on its own host."""
    attempt = record.attempts[-1]
    return _job(record) | {
        "attempt": attempt.number,
        "host": attempt.host,
        "phase": slot["phase"] if slot else attempt.phase,
        "seconds": slot["seconds"] if slot else max(0, round(time.time() - attempt.started_at)),
        "memory": _memory(slot["pid"]) if slot and slot["pid"] else None,
        "cost_usd": record.cost,
    }


def _memory(pid: int) -> int | None:
    """Returns an attempt's resident bytes. It is a subreaper, so all its processes are below it."""
    import psutil

    total = 0
    with suppress(psutil.Error):
        attempt = psutil.Process(pid)
        for process in (attempt, *attempt.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total or None


def _lines(frame: Frame) -> list[str]:
    hosts, running, queued = frame["hosts"], frame["running"], frame["queued"]
    uses = ("{host}: {state}, {in_use} of {slots} slots in use".format_map(h) for h in hosts)
    is_fleet = len(hosts) > 1
    blocked = (f"{h['host']}: {why}" if is_fleet else why for h in hosts for why in h["blocked"])
    queue = tally(frame["queue"]) or "empty"
    lines = labelled([("supervisor", "\n".join(uses) or "none runs"), ("queue", queue)])
    lines += labelled([("blocked", "\n".join(blocked))])
    if running:
        header = ("JOB", "HOST", "PHASE", "FOR", "MEMORY", "COST", "REPO", "WHAT")
        lines += ["", *table(header, map(_running_row, running))]
    if queued:
        rows = ((q["job_id"], *_what(q, 30), reason(q["waiting_for"])) for q in queued)
        lines += ["", *table(("QUEUED", "REPO", "WHAT", "WAITS FOR"), rows)]
        if (earlier := frame["queue"][JobState.QUEUED] - len(queued)) > 0:
            lines.append(f"And {earlier:,} queued before these.")
    return lines


def _running_row(row: Frame) -> tuple[object, ...]:
    return (
        *(f"{row['job_id']}.{row['attempt']}", row["host"], row["phase"] or "-"),
        *(format_duration(round(row["seconds"])), size(row["memory"] or 0)),
        *(dollars(row["cost_usd"]) or "-", *_what(row, 60)),
    )


def _what(row: Frame, width: int) -> tuple[str, str]:
    return brief(row["repo"] or "-", 30), brief(row["what"], width)
