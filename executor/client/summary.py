"""What happened since some time, with each job's follow-ups gathered under it."""

from dataclasses import dataclass
from functools import cache

from executor.client.client import Client
from executor.model.advice import next_command
from executor.model.attention import CHECKS_CHANGED, Attention
from executor.model.errors import InputError
from executor.model.evidence import Reservation
from executor.model.job import JobState
from executor.model.outcome import JobRecord, Totals
from executor.model.pull import PullState
from executor.queue.protocol import Queue

BY_URGENCY = (
    *(JobState.PARKED, JobState.FAILED, JobState.RUNNING),
    *(JobState.QUEUED, JobState.SUCCEEDED, JobState.CANCELLED),
)


@dataclass(frozen=True)
class Family:
    """Holds a job that a user submitted, and all that were queued on its behalf."""

    root: JobRecord
    follow_ups: list[JobRecord]

    @property
    def lead(self) -> JobRecord:
        """Returns the job that says how things stand: the latest `follow`, once there is one."""
        follows = [each for each in self.follow_ups if each.job.traits.follows]
        return follows[-1] if follows and self.root.state is JobState.SUCCEEDED else self.root

    @property
    def members(self) -> list[JobRecord]:
        return [self.root, *self.follow_ups]

    @property
    def attention(self) -> list[Attention]:
        """Lists what its jobs call attention to, less the flags on heads since replaced."""
        publishers = [each for each in self.members if _has_published(each)]
        found = (
            item
            for each in self.members
            for item in each.attention
            # A `follow` only repeats what its root tells in full.
            if each is self.root or not each.job.traits.follows or item.kind not in set(Reservation)
            if item.kind != CHECKS_CHANGED or not publishers or each.id >= publishers[-1].id
        )
        return sorted(dict.fromkeys(found), key=lambda item: not item.needs_person)

    @property
    def needs_person(self) -> bool:
        """Says whether it is stuck, or has work that a person must look at before it is merged."""
        if self.lead.state in (JobState.PARKED, JobState.FAILED):
            return True
        outcome = self.lead.attempts[-1].outcome if self.lead.attempts else None
        pull = outcome and outcome.evidence.pull
        is_merged = pull and pull.state == PullState.MERGED
        return not is_merged and any(each.needs_person for each in self.attention)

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


def summarize(client: Client, start: float, limit: int | None) -> tuple[Totals, list[Family], int]:
    """Returns the totals since `start`, the most urgent families, and how many jobs they omit."""
    totals = client.queue.totals(start)
    families = _with_reasons(client, _families(client.queue, totals, start, limit))
    shown = sum(_is_recent(each, start) for family in families for each in family.members)
    return totals, families, max(0, sum(totals.jobs.values()) - shown)


def _has_published(record: JobRecord) -> bool:
    return any(each.outcome and each.outcome.evidence.publication for each in record.attempts)


def _is_recent(record: JobRecord, start: float) -> bool:
    return record.state is JobState.PARKED or (record.finished_at or start) >= start


def _families(queue: Queue, totals: Totals, start: float, limit: int | None) -> list[Family]:
    """Returns the families of the `limit` most urgent jobs, the most urgent first."""
    known: dict[int, JobRecord] = {}
    for state in BY_URGENCY:
        if state is JobState.RUNNING:  # These come next, however many have succeeded after them.
            flagged = queue.flagged(start)[: limit and limit - len(known)]
            known |= {job_id: queue.get(job_id) for job_id in flagged}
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

    def follow_ups(record: JobRecord) -> list[JobRecord]:
        children = filter(None, map(get, record.children))
        return [each for child in children for each in (child, *follow_ups(child))]

    roots = {each.id: each for each in map(root, known.values())}
    families = [Family(each, follow_ups(each)) for each in roots.values()]
    return sorted(
        families, key=lambda f: (not f.needs_person, BY_URGENCY.index(f.lead.state), f.root.id)
    )


def _with_reasons(client: Client, families: list[Family]) -> list[Family]:
    records = client.with_reasons([each for family in families for each in family.members])
    by_id = {record.id: record for record in records}
    return [Family(by_id[f.root.id], [by_id[each.id] for each in f.follow_ups]) for f in families]
