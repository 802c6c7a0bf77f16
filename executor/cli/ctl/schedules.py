"""`executor-ctl schedules` lists the schedules, each with its last and next run."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

import click

from executor.cli.app import App, pass_app
from executor.cli.output import print_json, print_lines, say, table
from executor.cli.params import json_option
from executor.config.submissions import schedule_problem
from executor.model.headlines import result_of
from executor.model.json_view import schedule_view
from executor.model.quantities import counted
from executor.model.records import replace
from executor.model.selection import ScheduleRecord


@click.command()
@json_option
@pass_app
def schedules(app: App, as_json: bool) -> None:
    """List the schedules, each with its last and next run in its own time zone.

    `executor-ctl batch schedule:NAME` lists all the runs of one.
    """
    found, settings = app.client.schedules(), app.settings
    if not settings.queue:  # No supervisor has yet judged the job of one that is not active.
        found = [
            each if each.active else replace(each, problem=schedule_problem(declared, settings))
            for each, declared in zip(found, settings.schedules, strict=True)
        ]
    if as_json:
        print_json(list(map(schedule_view, found)))
    elif found:
        header = ("NAME", "CRON", "TIMEZONE", "LAST RUN", "JOB", "RESULT", "NEXT RUN", "NOTE")
        print_lines(table(header, map(_row, found)))
    else:
        where = "the server's settings" if settings.queue else settings.file or "the settings"
        say(f"No schedules. Add [[schedules]] to {where}.")
    names = {each.name for each in found}
    if idle := [each.name for each in settings.schedules if each.name not in names]:
        say(
            f"Not run, since a fleet's schedules belong in its server's settings: {', '.join(idle)}"
        )


def _row(schedule: ScheduleRecord) -> tuple[object, ...]:
    def local(epoch: float) -> str:
        return f"{datetime.fromtimestamp(epoch, ZoneInfo(schedule.timezone)):%a %Y-%m-%d %H:%M}"

    run = schedule.last_run
    last = (local(run.submitted_at), run.id, result_of(run).word) if run else ("-", "-", "-")
    timing = (schedule.name, schedule.cron, schedule.timezone)
    return *timing, *last, local(schedule.next_run), _note(schedule)


def _note(schedule: ScheduleRecord) -> str:
    if schedule.problem:
        return f"cannot run: {schedule.problem}"
    if not schedule.active:
        return "not started: it needs `executor run`, or `executor-ctl reload`"
    if schedule.next_run <= time.time():
        return "due: it runs once a supervisor takes jobs"
    if schedule.skipped:
        return f"skipped {counted(schedule.skipped, 'time')}, as the last run had not ended"
    return ""
