"""`executor-ctl diff` and `checkout`: a job's work, published or not."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from executor.cli import output
from executor.cli.app import App, pass_app
from executor.cli.output import print_bytes, print_json, say
from executor.cli.params import job_argument, json_option
from executor.model.errors import InputError
from executor.model.outcome import JobRecord
from executor.model.patch import Work, is_cut, legible


@click.command()
@job_argument
@json_option
@pass_app
def diff(app: App, job_id: int, as_json: bool) -> None:
    """Print a job's latest work as a patch, against where it left the base."""
    from executor.cli.ctl.work_source import WorkSource

    record, work = _work_of(app, job_id)
    source, on_terminal = WorkSource(app.settings, record.job, work), sys.stdout.isatty()
    if source.is_here:
        lines, cut = source.patch(binary=not on_terminal), False
    elif (stored := app.queue.diff(job_id)) is not None:
        lines, cut = io.BytesIO(stored.encode()), is_cut(stored)
    else:
        host = record.attempts[-1].host
        raise InputError(f"job {job_id}: neither this home nor the queue has its work; try {host}")
    if as_json:
        text = b"".join(lines).decode(errors="replace")
        print_json({"id": job_id, "commit": work.commit, "diff": text, "cut": cut})
    elif not _print_patch(lines, on_terminal):
        say(f"Job {job_id} changed nothing.")
    if cut:
        say(f"The patch is cut. `executor-ctl checkout {job_id} DIR` gives all of the work.")


def _print_patch(lines: Iterable[bytes], on_terminal: bool) -> bool:
    """Says whether there was any."""
    paint, line = output.with_changes if output.wanted() else str, None
    for line in lines:
        if on_terminal:
            text = paint(legible(line.removesuffix(b"\n").decode(errors="backslashreplace")))
            print_bytes(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
        else:
            print_bytes(line)
    return line is not None


@click.command()
@job_argument
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@pass_app
def checkout(app: App, job_id: int, folder: Path) -> None:
    """Clone a job's latest work into a new or empty folder.

    Edits that the worker had not committed are uncommitted there too.
    """
    from executor.cli.ctl.work_source import WorkSource

    record, work = _work_of(app, job_id)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"DIR: {folder} is not empty")
    branch = record.job.branch or f"job-{job_id}"
    WorkSource(app.settings, record.job, work).clone(folder.absolute(), branch)
    what = "unpublished" if work.is_checkpoint else "published"
    say(f"The {what} work of job {job_id} is in {folder}, on the branch {branch}.")


def _work_of(app: App, job_id: int) -> tuple[JobRecord, Work]:
    record = app.queue.get(job_id)
    if not (work := Work.latest_of(record)):
        yet = "" if record.state.ended else f" yet: it is {record.state}"
        raise InputError(f"job {job_id} has saved no work in a repository{yet}")
    return record, work
