"""`executor-ctl summary`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import click

from executor.cli.app import App, pass_app
from executor.cli.describe import detail, dollars, local_time, reason, subject, tally
from executor.cli.jobs import with_reasons
from executor.cli.output import brief, print_json, print_lines
from executor.cli.params import DURATION, LIMIT, json_option
from executor.model.advice import next_command
from executor.model.errors import InputError
from executor.model.job import JobState
from executor.model.json_view import rfc3339
from executor.model.outcome import JobRecord, Totals
from executor.queue.protocol import Queue

HEADINGS = {
    JobState.PARKED: "Needs you",
    JobState.FAILED: "Needs you",
    JobState.RUNNING: "Under way",
    JobState.QUEUED: "Under way",
    JobState.SUCCEEDED: "Done",
    JobState.CANCELLED: "Cancelled",
}
MOST_FOLDED = 5


@dataclass(frozen=True)
class Family:
    """A job that a user submitted, and all that were queued on its behalf."""

    root: JobRecord
    offspring: list[JobRecord]

    @property
    def lead(self) -> JobRecord:
        """The one that says how things stand: a pull request's `follow`, once there is one."""
        follows = [each for each in self.offspring if each.job.traits.follows]
        return follows[-1] if follows and self.root.state is JobState.SUCCEEDED else self.root

    @property
    def members(self) -> list[JobRecord]:
        return [self.root, *self.offspring]

    @property
    def cost(self) -> float | None:
        costs = [each.cost for each in self.members if each.cost is not None]
        return round(sum(costs), 6) if costs else None

    @property
    def pr_url(self) -> str | None:
        return next(filter(None, (each.pr_url for each in self.members)), None)

    @property
    def next_command(self) -> str | None:
        return next_command(self.root if self.lead.state is JobState.SUCCEEDED else self.lead)


@click.command()
@click.option("--since", type=DURATION, default="12h", help="How far back to look (12h).")
@click.option("--limit", type=LIMIT, default=50, metavar="N", help="Describe N (50); 0 is all.")
@json_option
@pass_app
def summary(app: App, since: float, limit: int, as_json: bool) -> None:
    """Say what happened, what it cost and what to do next.

    Jobs that need a person come first. Unfinished and parked jobs are shown however old.
    """
    start = max(0.0, time.time() - since)
    totals = app.queue.totals(start)
    families = _explained(app, _families(app.queue, totals, start, limit or None))
    shown = sum(_is_recent(each, start) for family in families for each in family.members)
    left_out = max(0, sum(totals.jobs.values()) - shown)
    if as_json:
        head = {"since": rfc3339(start), "counts": totals.jobs, "cost_usd": totals.cost_usd}
        print_json(head | {"jobs": list(map(_document, families)), "left_out": left_out})
        return
    cost = f" Cost {dollars(totals.cost_usd)}." if totals.cost_usd else ""
    print_lines([f"Since {local_time(start)}: {tally(totals.jobs) or 'no jobs'}.{cost}"])
    print_lines(_sections(families))
    print_lines(["", f"And {left_out:,} more: `--limit 0` shows all."] if left_out else [])


def _is_recent(record: JobRecord, start: float) -> bool:
    return record.state is JobState.PARKED or (record.finished_at or start) >= start


def _families(queue: Queue, totals: Totals, start: float, limit: int | None) -> list[Family]:
    """The most pressing ones, in the order in which they are shown."""
    known: dict[int, JobRecord] = {}
    for state in HEADINGS:
        room = limit and limit - len(known)
        if totals.jobs[state] and room != 0:
            known |= {each.id: each for each in queue.jobs(state=state, since=start, limit=room)}

    @cache
    def get(job_id: int) -> JobRecord | None:
        try:
            return known.get(job_id) or queue.get(job_id)
        except InputError:  # It has expired and been forgotten.
            return None

    def root(record: JobRecord) -> JobRecord:
        return root(parent) if record.parent and (parent := get(record.parent)) else record

    def offspring(record: JobRecord) -> list[JobRecord]:
        children = filter(None, map(get, record.children))
        return [each for child in children for each in (child, *offspring(child))]

    roots = {each.id: each for each in map(root, known.values())}
    families = [Family(each, offspring(each)) for each in roots.values()]
    return sorted(families, key=lambda f: (list(HEADINGS).index(f.lead.state), f.root.id))


def _explained(app: App, families: list[Family]) -> list[Family]:
    records = with_reasons(app, [each for family in families for each in family.members])
    by_id = {record.id: record for record in records}
    return [Family(by_id[f.root.id], [by_id[each.id] for each in f.offspring]) for f in families]


def _document(family: Family) -> dict[str, object]:
    return _brief_document(family.lead) | {
        "id": family.root.id,
        "type": family.root.job.type,
        "what": subject(family.root.job),
        "pr_url": family.pr_url,
        "cost_usd": family.cost,
        "next_command": family.next_command,
        "follow_ups": list(map(_brief_document, family.offspring)),
    }


def _brief_document(record: JobRecord) -> dict[str, object]:
    names = ("id", "state", "error_kind", "error_message", "waiting_for")
    own = {name: getattr(record, name) for name in names}
    return own | {"type": record.job.type, "cost_usd": record.cost}


def _sections(families: list[Family]) -> Iterator[str]:
    width = max((len(str(family.root.id)) for family in families), default=0)
    heading = None
    for family in families:
        if heading != (heading := HEADINGS[family.lead.state]):
            yield from ("", heading)
        what = [brief(subject(family.root.job), 60), dollars(family.cost)]
        yield f"{family.root.id:<{width}}  {family.lead.state:<9}  {'  '.join(filter(None, what))}"
        yield from (f"{'':{width}}  {line}" for line in _story(family) if line)


def _story(family: Family) -> Iterator[str | None]:
    said = detail(family.lead)
    yield None if family.pr_url and family.pr_url in said else family.pr_url
    yield f"phase: {said}" if said and family.lead.state is JobState.RUNNING else reason(said)
    folded = [each for each in family.offspring if each is not family.lead]
    if len(folded) > MOST_FOLDED:
        yield f"+ {len(folded) - MOST_FOLDED} earlier jobs"
    for each in folded[-MOST_FOLDED:]:
        yield f"+ job {each.id}, {each.job.type}: {each.error_kind or each.state}"
    yield family.next_command and f"$ {family.next_command}"
