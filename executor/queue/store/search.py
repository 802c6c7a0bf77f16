"""A search index holds the words of every job in memory, and finds jobs by them.

SQL cannot do the matching quickly, and the two databases agree neither on JSON nor on letter case.
Each search first brings the index up to date. That is cheap, because ids are given out in order and
a job that has succeeded never changes.
"""

import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from executor.model.headlines import title_of
from executor.model.job import Job, JobState
from executor.queue.db.protocol import Row, Transaction, rows_among
from executor.queue.store import counters, read
from executor.queue.store.columns import decode_job
from executor.queue.store.store import Store

AT_ONCE = 1000  # Jobs, so that no transaction keeps the database for long.
JOBS = """SELECT j.id, j.state, j.finished_at, j.error_kind, j.error_message, s.spec
          FROM jobs j JOIN specs s ON s.job_id = j.id"""
UNSETTLED = " UNION ALL ".join(
    f"SELECT id, state, finished_at FROM jobs WHERE state = '{state}'"
    for state in JobState
    if state is not JobState.SUCCEEDED
)


class Query(Struct, frozen=True):
    """Says which jobs are wanted. A job must match every part that is given."""

    text: str = ""  # Each of its words must occur. A number also names the job with that id.
    repo: str = ""  # A part of its name or location.
    type: str | None = None
    batch: str | None = None
    state: JobState | None = None

    @property
    def needs_index(self) -> bool:
        """Says whether it asks for more than a state."""
        return bool(self.text or self.repo or self.type or self.batch)


class Found(NamedTuple):
    ids: list[int]  # The newest first.
    counts: dict[JobState, int]  # Of the jobs that match all but the state.
    named: int | None  # The job whose id the text is. It is not in `ids`.


class _Entry(Struct, gc=False):
    id: int
    state: str
    type: str
    repo: str
    batch: str
    words: str


class SearchIndex:
    """Finds the jobs of one store. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._entries: dict[int, _Entry] = {}  # In the order of their ids.
        self._unsettled: dict[int, Row] = {}  # As indexed, in the form that `UNSETTLED` gives.
        self._last_id = 0

    def find(self, query: Query) -> Found:
        """Returns the jobs that match, as they stand now."""
        with self._lock:
            self._catch_up()
            entries = list(self._entries.values())
        if query.type:
            entries = [each for each in entries if each.type == query.type]
        if query.batch:
            entries = [each for each in entries if each.batch == query.batch]
        if repo := query.repo.casefold():
            entries = [each for each in entries if repo in each.repo]
        named = _named(query.text, entries)
        # Long words are rare, so they leave the least for the others to do.
        for word in sorted(set(query.text.casefold().split()), key=len, reverse=True):
            entries = [each for each in entries if word in each.words]
        if named:
            entries = [each for each in entries if each is not named]
        states = Counter([each.state for each in entries] + ([named.state] if named else []))
        return Found(
            ids=[each.id for each in reversed(entries) if query.state in (None, each.state)],
            counts={state: states[state] for state in JobState},
            named=named.id if named and query.state in (None, named.state) else None,
        )

    def take_in_more(self) -> bool:
        """Indexes some of the new jobs ahead of a search, and says whether more may be left."""
        with self._lock:
            return self._store.read(self._add_new)

    def _catch_up(self) -> None:
        while self._store.read(self._add_new):
            pass
        self._store.read(self._follow_changes)

    def _add_new(self, tx: Transaction) -> bool:
        rows = tx.rows(f"{JOBS} WHERE j.id > ? ORDER BY j.id LIMIT ?", self._last_id, AT_ONCE)
        for row in rows:
            self._index(tx, row)
            self._last_id = row[0]
        return len(rows) == AT_ONCE

    def _follow_changes(self, tx: Transaction) -> None:
        """Indexes again the jobs that have moved on, and drops those that were forgotten."""
        while self._add_new(tx):  # So that the counts below are of the same jobs.
            pass
        changed = set(tx.rows(UNSETTLED)).symmetric_difference(self._unsettled.values())
        for row in rows_among(tx, f"{JOBS} WHERE j.id IN (...)", (each[0] for each in changed)):
            self._index(tx, row)
        if sum(counters.counts(tx).values()) != len(self._entries):
            for gone in self._entries.keys() - {id for (id,) in tx.rows("SELECT id FROM jobs")}:
                del self._entries[gone]
                self._unsettled.pop(gone, None)

    def _index(self, tx: Transaction, row: Row) -> None:
        job_id, state, _, kind, message, spec = row
        job = decode_job(spec)
        # An issue's title is known only from an attempt.
        title = title_of(read.get(tx, job_id)) if job.issue else None
        text = " ".join(filter(None, [*_texts(job), title, kind and f"{kind}:", message]))
        words = " ".join(dict.fromkeys(text.casefold().split()))
        repo, batch = intern((job.repo or "").casefold()), intern(job.batch or "")
        self._entries[job_id] = _Entry(job_id, intern(state), intern(job.type), repo, batch, words)
        if state == JobState.SUCCEEDED:
            self._unsettled.pop(job_id, None)
        else:
            self._unsettled[job_id] = row[:3]


def _texts(job: Job) -> Iterator[str | None]:
    yield from (job.prompt, job.ticket, job.branch, job.key, job.repo, job.type, job.batch)
    yield f"#{job.pr}" if job.pr else None
    if job.argv:  # As it is shown, and as it was typed.
        yield from (shlex.join(job.argv), *job.argv)


def _named(text: str, entries: list[_Entry]) -> _Entry | None:
    digits = text.strip().removeprefix("#")
    job_id = int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 19 else None
    return next((each for each in entries if each.id == job_id), None) if job_id else None
