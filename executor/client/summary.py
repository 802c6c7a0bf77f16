"""A summary says what happened since some time, with the jobs that need a person first.

`executor-ctl summary` and the dashboard's first page both show one, and only lay it out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from itertools import groupby

from executor.config.schedules import is_of_a_schedule
from executor.model.advice import Step, next_step
from executor.model.attention import CHECKS_CHANGED, PARTIAL, Attention
from executor.model.errors import ErrorKind, InputError, bounded
from executor.model.evidence import Reservation
from executor.model.headlines import Result, Tone, detail_of, is_merged, result_of
from executor.model.job import JobState
from executor.model.outcome import JobRecord, Totals
from executor.model.selection import EVERY_JOB, JobFilter
from executor.queue.protocol import Queue

BY_URGENCY = (
    *(JobState.PARKED, JobState.FAILED, JobState.RUNNING),
    *(JobState.QUEUED, JobState.SUCCEEDED, JobState.CANCELLED),
)
DEFAULT_HOURS = 12
DEFAULT_LIMIT = 50
MOST_REPAIRS = 5  # Of each job. Earlier ones are only counted.
FAILURES_AT_ONCE, MOST_LOOKS = 200, 5  # In the search for those behind a schedule's.
LONGEST_ACCOUNT = 600  # `show` has all of it.

Explain = Callable[[list[JobRecord]], list[JobRecord]]  # Fills in what ready jobs wait for.


class Section(StrEnum):
    """Names a part of a summary. They come in this order."""

    NEEDS_YOU = "Needs you"
    TO_REVIEW = "Ready to review"
    UNDER_WAY = "Under way"
    DONE = "Done"
    CANCELLED = "Cancelled"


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
    def repairs(self) -> list[JobRecord]:
        """Lists the latest follow-ups besides the lead."""
        return [each for each in self.follow_ups if each is not self.lead][-MOST_REPAIRS:]

    @property
    def earlier_repairs(self) -> int:
        """Counts the follow-ups that `repairs` leaves out."""
        return sum(each is not self.lead for each in self.follow_ups) - len(self.repairs)

    @cached_property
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
        if self.root.state is not JobState.SUCCEEDED and not self.root.job.traits.forge_only:
            return False  # It was retried or cancelled, so its flags are on work that nobody gets.
        return not is_merged(self.lead) and any(each.needs_person for each in self.attention)

    @property
    def awaits_review(self) -> bool:
        """Says whether its `follow` has done all it can, and waits for a person's review."""
        looks = [each.outcome.evidence.pull for each in self.lead.attempts if each.outcome]
        return bool(not self.lead.state.ended and looks and looks[-1] and looks[-1].awaits_review)

    @property
    def section(self) -> Section:
        state = self.lead.state
        if self.needs_person:
            return Section.NEEDS_YOU
        if not state.ended:
            return Section.TO_REVIEW if self.awaits_review else Section.UNDER_WAY
        if state is JobState.CANCELLED:
            return Section.CANCELLED
        is_open = any(map(_has_published, self.members)) and not is_merged(self.lead)
        return Section.TO_REVIEW if is_open else Section.DONE

    @property
    def result(self) -> Result:
        """Returns what came of it. A flag on any of its jobs takes away a good result."""
        own = Result("in review", Tone.GOOD) if self.awaits_review else result_of(self.lead)
        return Result("flagged", Tone.WARY) if own.tone is Tone.GOOD and self.needs_person else own

    @property
    def flags(self) -> list[str]:
        """Lists its attention in words. What a worker says of partial work is in its account."""
        partial = "The work is only partly done."
        return [partial if each.kind == PARTIAL else each.text for each in self.attention]

    @property
    def standing(self) -> str:
        """Says why it failed, what it waits for or where its work went, unless the rest has."""
        said = "" if self.lead.judgement and self.needs_person else detail_of(self.lead)
        if said in ("", self.result.word, self.pr_url):
            return ""
        return f"phase: {said}" if self.lead.state is JobState.RUNNING else said

    @property
    def cost(self) -> float | None:
        costs = [each.cost for each in self.members if each.cost is not None]
        return round(sum(costs), 6) if costs else None

    @property
    def pr_url(self) -> str | None:
        return next(filter(None, (each.pr_url for each in self.members)), None)

    @property
    def step(self) -> Step | None:
        """Returns the one thing that helps most."""
        is_ready = self.lead.state is JobState.SUCCEEDED or self.awaits_review
        return next_step(self.root if is_ready else self.lead)

    @property
    def next_command(self) -> str | None:
        return str(self.step) if self.step else None


@dataclass(frozen=True)
class Summary:
    totals: Totals
    families: list[Family]  # In the order of their sections.
    left_out: int  # Jobs that the totals count and no family holds.

    @property
    def sections(self) -> dict[Section, list[Family]]:
        """Returns the sections that are not empty."""
        return {name: list(each) for name, each in groupby(self.families, lambda f: f.section)}

    @property
    def omits_stuck_jobs(self) -> bool:
        """Says whether any parked or failed job is among those left out."""
        stuck = (JobState.PARKED, JobState.FAILED)
        shown = sum(each.state in stuck for family in self.families for each in family.members)
        return shown < sum(self.totals.jobs[state] for state in stuck)


def summarize(
    queue: Queue,
    explain: Explain,
    start: float,
    limit: int | None,
    among: JobFilter = EVERY_JOB,
) -> Summary:
    """Describes the `limit` most urgent of the jobs that were not yet over at `start`."""
    totals = queue.totals(start, among)
    chosen = _most_urgent(queue, totals, start, limit, among)
    families = _explained(_families(queue, chosen), explain)
    families.sort(key=_place)
    shown = sum(_is_recent(each, start) for family in families for each in family.members)
    return Summary(totals, families, max(0, sum(totals.jobs.values()) - shown))


def account_of(record: JobRecord) -> str | None:
    """Returns the worker's summary on one line, unless the job's cause already quotes it."""
    words = record.worker_summary
    if not words or words == record.question or record.error_kind is ErrorKind.NO_CHANGE:
        return None
    return bounded(" ".join(words.split()), LONGEST_ACCOUNT)


def _has_published(record: JobRecord) -> bool:
    return any(each.outcome and each.outcome.evidence.publication for each in record.attempts)


def _is_recent(record: JobRecord, start: float) -> bool:
    return record.state is JobState.PARKED or (record.finished_at or start) >= start


def _place(family: Family) -> tuple[int, int, int]:
    return list(Section).index(family.section), BY_URGENCY.index(family.lead.state), family.root.id


def _most_urgent(
    queue: Queue, totals: Totals, start: float, limit: int | None, among: JobFilter
) -> list[JobRecord]:
    """Returns up to `limit` jobs, the most urgent first.

    Where not all fit, the flagged and the published are picked out from among those that succeeded.
    Otherwise a night of routine commands would push them off the page.
    """
    sizes, flagged, published = dict(totals.jobs), [], []
    if limit and limit < sum(sizes.values()):
        flagged = queue.flagged(start, among)
        published = sorted(set(queue.published(start, limit, among)) - set(flagged), reverse=True)
        sizes[JobState.SUCCEEDED] = max(0, sizes[JobState.SUCCEEDED] - len(flagged + published))
    groups: list[JobState | list[int]] = [
        *(JobState.PARKED, JobState.FAILED, flagged, JobState.RUNNING, published),
        *(JobState.QUEUED, JobState.SUCCEEDED, JobState.CANCELLED),
    ]
    lengths = [len(each) if isinstance(each, list) else sizes[each] for each in groups]
    chosen: dict[int, JobRecord] = {}
    for group, share in zip(groups, _shares(lengths, limit or sum(lengths)), strict=True):
        if isinstance(group, list):
            chosen |= {job_id: queue.get(job_id) for job_id in group[:share]}
        elif share and group is JobState.FAILED and share < sizes[group]:
            chosen |= {each.id: each for each in _failures(queue, start, share, among)}
        elif share:
            taken = sum(each.state is group for each in chosen.values())
            found = queue.jobs(state=group, since=start, limit=share + taken, among=among)
            others = [each for each in found if each.id not in chosen]
            chosen |= {each.id: each for each in others[-share:]}
    return list(chosen.values())


def _failures(queue: Queue, start: float, room: int, among: JobFilter) -> list[JobRecord]:
    """Returns the latest failures that fit, a schedule's earlier runs only if room is left.

    Otherwise a schedule that fails all night would push every other failure off the page.
    """
    distinct: dict[str | int | None, JobRecord] = {}
    repeats: list[JobRecord] = []
    before, limit = None, room
    for _ in range(MOST_LOOKS):
        found = queue.jobs(
            state=JobState.FAILED, since=start, limit=limit, before_id=before, among=among
        )
        for each in reversed(found):
            is_run = not each.parent and is_of_a_schedule(each.job.batch)
            if distinct.setdefault(each.job.batch if is_run else each.id, each) is not each:
                repeats.append(each)
        if len(distinct) >= room or len(found) < limit:
            break
        before, limit = found[0].id, FAILURES_AT_ONCE
    return [*distinct.values(), *repeats][:room]


def _shares(sizes: list[int], room: int) -> Iterator[int]:
    """Divides the room among groups, the first served first.

    Each keeps a tenth of it, so that a night of failures does not hide the work that was done.
    """
    kept = [min(size, room // 10) for size in sizes]
    room -= sum(kept)
    for size, own in zip(sizes, kept, strict=True):
        more = min(size - own, room)
        room -= more
        yield own + more


def _families(queue: Queue, chosen: list[JobRecord]) -> list[Family]:
    known = {each.id: each for each in chosen}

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

    roots = {each.id: each for each in map(root, chosen)}
    return [Family(each, follow_ups(each)) for each in roots.values()]


def _explained(families: list[Family], explain: Explain) -> list[Family]:
    records = explain([each for family in families for each in family.members])
    by_id = {record.id: record for record in records}
    return [Family(by_id[f.root.id], [by_id[each.id] for each in f.follow_ups]) for f in families]
