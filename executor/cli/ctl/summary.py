"""`executor-ctl summary` says what happened lately, with the jobs that need a person first."""

import time
from collections.abc import Iterator

import click

from executor.cli.app import App, pass_app
from executor.cli.describe import detail, dollars, local_time, reason, subject, tally
from executor.cli.output import brief, print_json, print_lines
from executor.cli.params import DURATION, LIMIT, json_option
from executor.client.summary import Family, summarize
from executor.model.attention import PARTIAL
from executor.model.errors import ErrorKind, bounded
from executor.model.job import JobState
from executor.model.json_view import attention_view, rfc3339
from executor.model.outcome import JobRecord

HEADINGS = {
    JobState.RUNNING: "Under way",
    JobState.QUEUED: "Under way",
    JobState.SUCCEEDED: "Done",
    JobState.CANCELLED: "Cancelled",
}
LONGEST_ACCOUNT = 600  # `show` has all of it.
MOST_FOLLOW_UPS = 5  # Of each job. Earlier ones are only counted.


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
    totals, families, left_out = summarize(app.client, start, limit or None)
    if as_json:
        head = {"since": rfc3339(start), "counts": totals.jobs, "cost_usd": totals.cost_usd}
        print_json(head | {"jobs": list(map(_document, families)), "left_out": left_out})
        return
    cost = f" Cost {dollars(totals.cost_usd)}." if totals.cost_usd else ""
    print_lines([f"Since {local_time(start)}: {tally(totals.jobs) or 'no jobs'}.{cost}"])
    print_lines(_sections(families))
    print_lines(["", f"And {left_out:,} more: `--limit 0` shows all."] if left_out else [])


def _document(family: Family) -> dict[str, object]:
    return _brief_document(family.lead) | {
        "id": family.root.id,
        "type": family.root.job.type,
        "what": subject(family.root.job),
        "needs_you": family.needs_person,
        "attention": attention_view(family.attention),
        "worker_summary": family.root.worker_summary,
        "pr_url": family.pr_url,
        "cost_usd": family.cost,
        "next_command": family.next_command,
        "follow_ups": list(map(_brief_document, family.follow_ups)),
    }


def _brief_document(record: JobRecord) -> dict[str, object]:
    names = ("id", "state", "error_kind", "error_message", "waiting_for", "worker_summary")
    own = {name: getattr(record, name) for name in names}
    return own | {"type": record.job.type, "cost_usd": record.cost}


def _sections(families: list[Family]) -> Iterator[str]:
    width = max((len(str(family.root.id)) for family in families), default=0)
    heading = None
    for family in families:
        section = "Needs you" if family.needs_person else HEADINGS[family.lead.state]
        if heading != section:
            heading = section
            yield from ("", heading)
        what = [brief(subject(family.root.job), 60), dollars(family.cost)]
        yield f"{family.root.id:<{width}}  {family.lead.state:<9}  {'  '.join(filter(None, what))}"
        yield from (f"{'':{width}}  {line}" for line in _details(family) if line)


def _details(family: Family) -> Iterator[str | None]:
    """Yields the lines under a job's own. The caller drops the empty ones."""
    for item in family.attention:  # The account of partial work follows, at greater length.
        yield "The work is only partly done." if item.kind == PARTIAL else reason(item.text)
    # A verdict that does not approve has just been given.
    said = "" if family.lead.judgement and family.needs_person else detail(family.lead)
    yield None if family.pr_url and family.pr_url in said else family.pr_url
    yield f"phase: {said}" if said and family.lead.state is JobState.RUNNING else reason(said)
    yield _account(family.root)
    others = [each for each in family.follow_ups if each is not family.lead]
    if len(others) > MOST_FOLLOW_UPS:
        yield f"+ {len(others) - MOST_FOLLOW_UPS} earlier jobs"
    for each in others[-MOST_FOLLOW_UPS:]:
        yield f"+ job {each.id}, {each.job.type}: {each.error_kind or each.state}"
        yield (account := _account(each)) and f"  {account}"
    yield family.next_command and f"$ {family.next_command}"


def _account(record: JobRecord) -> str | None:
    """Returns the worker's summary on one line, unless the job's cause already quotes it."""
    words = record.worker_summary
    if not words or words == record.question or record.error_kind is ErrorKind.NO_CHANGE:
        return None
    return f"The worker says: {bounded(' '.join(words.split()), LONGEST_ACCOUNT)}"
