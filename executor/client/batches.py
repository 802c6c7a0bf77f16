"""A batch's table has one row for each job that was submitted, with what came of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from executor.client.summary import Family
from executor.model.attention import Attention
from executor.model.errors import ErrorKind
from executor.model.evidence import ChangeSize
from executor.model.headlines import change_of, detail_of, result_of, title_of
from executor.model.job import JobState
from executor.model.json_view import attention_view
from executor.model.outcome import JobRecord


@dataclass(frozen=True, kw_only=True)
class BatchRow:
    """Says how one job of a batch stands. With `until`, that is how its `follow` stands."""

    id: int
    repo: str | None
    ticket: str | None
    title: str
    state: JobState
    result: str  # The state, or a word that says more, such as "no change" or "merged".
    detail: str  # What it waits for, why it failed, what it asks or what it published.
    error_kind: ErrorKind | None
    change: ChangeSize | None
    branch: str | None  # Only once something has been pushed to it.
    pr_url: str | None
    attention: list[Attention]
    needs_you: bool
    cost_usd: float | None
    next_command: str | None


def batch_rows(records: list[JobRecord]) -> list[BatchRow]:
    """Returns the table for all the jobs of a batch, with each follow-up folded into its job."""
    by_id = {record.id: record for record in records}

    def follow_ups(record: JobRecord) -> Iterator[JobRecord]:
        for child in filter(None, map(by_id.get, record.children)):
            yield child
            yield from follow_ups(child)

    roots = (record for record in records if record.parent not in by_id)
    return [_row(Family(root, list(follow_ups(root)))) for root in roots]


def row_view(row: BatchRow) -> dict[str, Any]:
    """Returns a row as `batch NAME --json` prints it."""
    change = asdict(row.change) if row.change else None
    return vars(row) | {"change": change, "attention": attention_view(row.attention)}


def _row(family: Family) -> BatchRow:
    root, lead = family.root, family.lead
    outcomes = (attempt.outcome for attempt in reversed(root.attempts) if attempt.outcome)
    pushed = next(filter(None, (outcome.evidence.publication for outcome in outcomes)), None)
    return BatchRow(
        id=root.id,
        repo=root.job.repo,
        ticket=root.job.ticket,
        title=title_of(root),
        state=lead.state,
        result=result_of(lead).word,
        detail=lead.question or detail_of(lead),
        error_kind=lead.error_kind,
        change=change_of(root),
        branch=pushed.branch if pushed else None,
        pr_url=family.pr_url,
        attention=family.attention,
        needs_you=family.needs_person,
        cost_usd=family.cost,
        next_command=family.next_command,
    )
