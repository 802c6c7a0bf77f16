"""`executor-ctl batch` prints a batch's table of results, or lists the batches."""

from collections import Counter
from collections.abc import Callable, Iterator
from shlex import quote

import click

from executor.cli import completion
from executor.cli.app import EXIT_FAILED, EXIT_TIMEOUT, App, pass_app
from executor.cli.describe import local_time, reason
from executor.cli.output import brief, print_json, print_lines, say, table
from executor.cli.params import LIMIT, json_option
from executor.client import waiting
from executor.client.batches import BatchRow, row_view
from executor.config.schedules import is_of_a_schedule
from executor.model.headlines import dollars, tally
from executor.model.job import JobState
from executor.model.json_view import rfc3339
from executor.model.quantities import counted

COLUMNS: dict[str, Callable[[BatchRow], object]] = {
    "ID": lambda row: row.id,
    "RESULT": lambda row: row.result,
    "REPO": lambda row: row.repo,
    "WHAT": lambda row: brief(row.title, 40),
    "CHANGE": lambda row: row.change,
    "COST": lambda row: dollars(row.cost_usd),
    "DETAIL": lambda row: _detail(row),
}


@click.command()
@click.argument("name", required=False, shell_complete=completion.batches)
@click.option("--limit", type=LIMIT, default=50, metavar="N", help="List N batches (50); 0 is all.")
@json_option
@pass_app
def batch(app: App, name: str | None, limit: int, as_json: bool) -> None:
    """Print a batch's table of results. With no NAME, list the batches, the newest last."""
    if name is not None:
        _print_table(name, app.client.batch(name), as_json=as_json)
        return
    found = app.client.batches(limit=limit or None)
    if as_json:
        print_json(
            [
                {
                    "name": b.name,
                    "submitted_at": rfc3339(b.submitted_at),
                    "counts": b.jobs,
                    "no_change": b.no_change,
                }
                for b in found
            ]
        )
    elif found:
        rows = ((each.name, local_time(each.submitted_at), tally(each.results)) for each in found)
        print_lines(table(("BATCH", "SUBMITTED", "JOBS"), rows))
    else:
        say("No batches.")


def await_batch(
    app: App, name: str, timeout: float | None, *, as_json: bool = False, to_stderr: bool = False
) -> int:
    """Waits for a batch and its follow-ups, prints its table, and returns the exit code."""
    queue, deadline = app.client.retried_reads(timeout), waiting.deadline_in(timeout)
    pending = waiting.await_batch(queue, name, deadline)
    rows = app.client.batch(name)
    _print_table(name, rows, as_json=as_json, to_stderr=to_stderr)
    if pending:
        say(str(waiting.WaitTimeout(pending)))
        return EXIT_TIMEOUT
    return 0 if all(row.state is JobState.SUCCEEDED for row in rows) else EXIT_FAILED


def _print_table(
    name: str, rows: list[BatchRow], *, as_json: bool, to_stderr: bool = False
) -> None:
    if as_json:
        print_json(list(map(row_view, rows)))
    elif to_stderr:
        for line in _lines(name, rows):
            say(line)
    else:
        print_lines(_lines(name, rows))


def _lines(name: str, rows: list[BatchRow]) -> Iterator[str]:
    """Yields the table, with the rows that need a person last, where they stay on the screen."""
    retriable = rows[-1:] if is_of_a_schedule(name) else rows
    rows = sorted(rows, key=lambda row: row.needs_you)
    columns = {head: [cell(row) or "" for row in rows] for head, cell in COLUMNS.items()}
    if len(set(columns["WHAT"])) == 1 and any(columns["REPO"]):  # The same for every repository.
        del columns["WHAT"]
    columns = {head: cells for head, cells in columns.items() if any(cells)}
    yield from table(list(columns), zip(*columns.values(), strict=True))
    results = Counter(row.result for row in rows).most_common()
    counts = ", ".join(f"{count:,} {result}" for result, count in results)
    cost = sum(row.cost_usd or 0 for row in rows)
    yield ""
    yield f"{name}: {counted(len(rows), 'job')}: {counts}." + (
        f" Cost {dollars(cost)}." if cost else ""
    )
    if any(row.state is JobState.FAILED for row in retriable):
        yield f"$ executor-ctl retry --batch {quote(name)}"


def _detail(row: BatchRow) -> str:
    """Returns why a job needs a look, or else where its work is."""
    if row.state is not JobState.SUCCEEDED:
        return reason(row.detail)
    flag = next((reason(each.text) for each in row.attention if each.needs_person), None)
    place = row.pr_url or row.branch or (None if row.detail == row.result else reason(row.detail))
    return "  ".join(filter(None, [place, flag]))
