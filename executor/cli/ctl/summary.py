"""`executor-ctl summary` says what happened lately, with the jobs that need a person first."""

import time
from collections.abc import Iterator

import click
from msgspec import to_builtins

from executor.cli.app import App, pass_app
from executor.cli.describe import local_time, reason
from executor.cli.output import brief, print_json, print_lines
from executor.cli.params import DURATION, LIMIT, batch_option, json_option, repo_option
from executor.client.summary import (
    DEFAULT_HOURS,
    DEFAULT_LIMIT,
    Family,
    Summary,
    account_of,
    summarize,
)
from executor.model.headlines import change_of, dollars, proof_of, repo_name, tally, title_of
from executor.model.json_view import attention_view, rfc3339
from executor.model.outcome import JobRecord
from executor.model.quantities import counted


@click.command()
@click.option("--since", type=DURATION, help=f"How far back to look ({DEFAULT_HOURS}h).")
@click.option(
    "--limit",
    type=LIMIT,
    default=DEFAULT_LIMIT,
    metavar="N",
    help=f"Describe N ({DEFAULT_LIMIT}); 0 is all.",
)
@repo_option
@batch_option
@json_option
@pass_app
def summary(
    app: App, since: float | None, limit: int, repo: str | None, batch: str | None, as_json: bool
) -> None:
    """Say what happened, what it cost and what to do next.

    Jobs that need a person come first. Unfinished and parked jobs are shown however old, and so
    is all of a batch, unless --since is given.
    """
    client, among = app.client, app.client.job_filter(repo, batch)
    start = 0.0 if batch and not since else max(0.0, time.time() - (since or DEFAULT_HOURS * 3600))
    found = summarize(client.queue, client.with_reasons, start, limit or None, among)
    totals, left_out = found.totals, found.left_out
    if as_json:
        head = {"since": rfc3339(start), "counts": totals.jobs, "cost_usd": totals.cost_usd}
        print_json(head | {"jobs": list(map(_document, found.families)), "left_out": left_out})
        return
    cost = f" Cost {dollars(totals.cost_usd)}." if totals.cost_usd else ""
    span = f"Since {local_time(start)}" if start else "In all"
    print_lines([f"{span}: {tally(totals.jobs) or 'no jobs'}.{cost}"])
    print_lines(_sections(found))
    print_lines(["", f"And {left_out:,} more: `--limit 0` shows all."] if left_out else [])


def _document(family: Family) -> dict[str, object]:
    root = family.root
    return _brief_document(family.lead) | {
        "id": root.id,
        "type": root.job.type,
        "what": title_of(root),
        "repo": root.job.repo,
        "ticket": root.job.ticket,
        "section": family.section.name.lower(),
        "result": family.result.word,
        "needs_you": family.needs_person,
        "attention": attention_view(family.attention),
        "worker_summary": root.worker_summary,
        "change": to_builtins(change_of(root)),
        "proof": proof_of(root),
        "pr_url": family.pr_url,
        "cost_usd": family.cost,
        "next_command": family.next_command,
        "follow_ups": list(map(_brief_document, family.follow_ups)),
    }


def _brief_document(record: JobRecord) -> dict[str, object]:
    names = ("id", "state", "error_kind", "error_message", "waiting_for", "worker_summary")
    own = {name: getattr(record, name) for name in names}
    return own | {"type": record.job.type, "cost_usd": record.cost}


def _sections(found: Summary) -> Iterator[str]:
    width = max((len(str(family.root.id)) for family in found.families), default=0)
    for heading, families in found.sections.items():
        yield from ("", heading)
        for family in families:
            yield f"{family.root.id:<{width}}  {family.result.word:<9}  {_what(family)}"
            yield from (f"{'':{width}}  {line}" for line in _details(family) if line)


def _what(family: Family) -> str:
    root = family.root
    facts = [repo_name(root.job), brief(title_of(root), 60), change_of(root), dollars(family.cost)]
    return "  ".join(str(each) for each in facts if each)


def _details(family: Family) -> Iterator[str | None]:
    """Yields the lines under a job's own. The caller drops the empty ones."""
    yield from map(reason, family.flags)
    yield None if family.pr_url and family.pr_url in family.standing else family.pr_url
    yield reason(family.standing)
    yield proof_of(family.root)
    yield _account(family.root)
    if family.earlier_repairs:
        yield f"+ {counted(family.earlier_repairs, 'earlier job')}"
    for each in family.repairs:
        yield f"+ job {each.id}, {each.job.type}: {each.error_kind or each.state}"
        yield (account := _account(each)) and f"  {account}"
    yield family.next_command and f"$ {family.next_command}"


def _account(record: JobRecord) -> str | None:
    return (words := account_of(record)) and f"The worker says: {words}"
