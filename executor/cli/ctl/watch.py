"""`executor-ctl watch` shows a job's log as a readable live view, here or in tmux windows."""

import os
import subprocess
import sys
import time

import click

from executor.cli.app import App, pass_app
from executor.cli.completion import job_ids
from executor.cli.describe import attempt_ending, job_ending
from executor.cli.output import print_lines, print_text
from executor.cli.params import POSITIVE
from executor.model.fields import printable
from executor.model.headlines import dollars
from executor.model.job import JobState
from executor.model.outcome import AttemptRecord

STYLES = {"call": "cyan", "problem": "red", "status": "yellow", "result": "bright_black"}
TMUX_SESSION = "executor"
TMUX_POLL = 1.0


@click.command()
@click.argument("job_id", metavar="[ID]", type=POSITIVE, required=False, shell_complete=job_ids)
@click.option("--tmux", is_flag=True, help="Open a tmux window for the job, or each running job.")
@click.option("-f", "--follow", is_flag=True, help="With --tmux: also for jobs that start later.")
@pass_app
def watch(app: App, job_id: int | None, tmux: bool, follow: bool) -> None:
    """Follow a job: its agent's messages, tool calls, tasks and cost."""
    if tmux:
        _open_windows(app, job_id, follow)
    elif job_id is None:
        raise click.UsageError("Give a job's ID, or --tmux for every running job.")
    else:
        _narrate(app, job_id)


def _narrate(app: App, job_id: int) -> None:
    from executor.agents.transcript import Narrator

    narrator = Narrator()

    def show(data: bytes) -> None:
        print_text("".join(_styled(told.kind, told.text) for told in narrator.feed(data)))

    spent = None
    for event in app.client.events(app.client.queue.get(job_id)):
        if isinstance(event, bytes):
            show(event)
        elif isinstance(event, AttemptRecord):
            show(b"\n")  # The narrator holds back a line until it is whole.
            print_lines([attempt_ending(event)])
            narrator = Narrator()
        elif event.state.ended:
            print_lines([job_ending(event)])
        elif event.state is JobState.RUNNING and event.cost != spent:
            spent = event.cost
            print_text(_styled("status", f"the job has spent {dollars(spent)}") if spent else "")


def _styled(kind: str, text: str) -> str:
    line = printable(text.expandtabs())
    return (click.style(line, fg=STYLES.get(kind)) if sys.stdout.isatty() else line) + "\n"


def _open_windows(app: App, job_id: int | None, follow: bool) -> None:
    opened: set[int] = set()
    while True:
        for record in [app.client.get(job_id)] if job_id else app.client.list(state="running"):
            if record.id not in opened:
                opened.add(record.id)
                _open_window(app, record.id)
        if not follow:
            break
        time.sleep(TMUX_POLL)
    if not opened:
        print_lines(["No job is running."])
    elif "TMUX" not in os.environ:
        print_lines([f"Opened {len(opened)}. See them with: tmux attach -t {TMUX_SESSION}"])


def _open_window(app: App, job_id: int) -> None:
    """Opens a window in the tmux session that we run in, or else in one of our own."""
    has_session = ["tmux", "has-session", "-t", f"={TMUX_SESSION}"]
    if "TMUX" in os.environ:
        place = ["new-window", "-d"]
    elif subprocess.run(has_session, capture_output=True).returncode:
        place = ["new-session", "-d", "-s", TMUX_SESSION]
    else:
        place = ["new-window", "-d", "-t", f"={TMUX_SESSION}:"]
    view = [*app.argv_for("ctl"), "watch", str(job_id)]
    if subprocess.run(["tmux", *place, "-n", f"job-{job_id}", "--", *view]).returncode:
        raise ChildProcessError("tmux could not open a window")
