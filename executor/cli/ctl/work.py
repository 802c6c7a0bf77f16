"""`executor-ctl diff` and `checkout` give a job's work, published or not."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from executor.cli.app import App, pass_app
from executor.cli.output import (
    colour_patch_line,
    print_bytes,
    print_json,
    print_lines,
    print_text,
    say,
    uses_colour,
)
from executor.cli.params import POSITIVE, job_argument, json_option
from executor.client.diff_stat import FileStat, file_stats
from executor.model.evidence import ChangeSize
from executor.model.outcome import legible

attempt_option = click.option("--attempt", type=POSITIVE, help="The work as this attempt left it.")


@click.command()
@job_argument
@attempt_option
@click.option("--stat", is_flag=True, help="Only count the changed lines of each file.")
@json_option
@pass_app
def diff(app: App, job_id: int, attempt: int | None, stat: bool, as_json: bool) -> None:
    """Print a job's latest work as a patch, against where it left the base.

    For a job that is running on this host, that is the work as it lies now.
    """
    work, on_terminal = app.client.saved_work(job_id, attempt, "--attempt"), sys.stdout.isatty()
    lines, cut = work.patch(binary=not (on_terminal or stat))
    if stat:
        stats = file_stats(b"".join(lines), cut)
        if as_json:
            files = [each._asdict() for each in stats]
            print_json({"id": job_id, "commit": work.commit, "files": files, "cut": cut})
        elif stats:
            print_lines(_stat_lines(stats))
        elif not cut:
            say(f"Job {job_id} changed nothing.")
    elif as_json:
        text = b"".join(lines).decode(errors="replace")
        print_json({"id": job_id, "commit": work.commit, "diff": text, "cut": cut})
    elif not _print_patch(lines, on_terminal):
        say(f"Job {job_id} changed nothing.")
    if cut:
        say(f"The patch is cut. `executor-ctl checkout {job_id} DIR` gives all of the work.")


def _stat_lines(stats: list[FileStat]) -> Iterator[str]:
    """Yields a line for each file, and one for their sum."""
    counts = ["binary" if s.added is None else f"+{s.added:,} -{s.removed:,}" for s in stats]
    width = max(map(len, counts))
    yield from (f"{count:<{width}}  {each.path}" for count, each in zip(counts, stats, strict=True))
    added, removed = sum(s.added or 0 for s in stats), sum(s.removed or 0 for s in stats)
    yield str(ChangeSize(len(stats), added, removed))


def _print_patch(lines: Iterable[bytes], on_terminal: bool) -> bool:
    """Prints a patch, with control characters spelled out on a terminal. Returns False if empty."""
    paint, line = colour_patch_line if uses_colour() else str, None
    for line in lines:
        if on_terminal:
            text = paint(legible(line.removesuffix(b"\n").decode(errors="backslashreplace")))
            print_text(f"{text}\n")
        else:
            print_bytes(line)
    return line is not None


@click.command()
@job_argument
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@attempt_option
@pass_app
def checkout(app: App, job_id: int, folder: Path, attempt: int | None) -> None:
    """Clone a job's latest work into a new or empty folder.

    Edits that the worker had not committed are uncommitted there too. What was set aside, such
    as a command's earlier try, is under refs/set-aside/.
    """
    work = app.client.saved_work(job_id, attempt, "--attempt")
    work.clone(folder, "DIR")
    what = "unpublished" if work.is_checkpoint else "published"
    say(f"The {what} work of job {job_id} is in {folder}, on the branch {work.branch}.")
