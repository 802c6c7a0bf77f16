"""This module keeps intake's state: whose turn it is to poll, the orders, and what was told.

One host at a time polls a repository, since a forge cannot be asked to post a comment only once.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from executor.model.evidence import Evidence, Verdict
from executor.model.intake import IntakeReply, IntakeRequest, Progress, Taken, Verb
from executor.model.job import JobState
from executor.model.pull import PullState
from executor.queue.db.protocol import Transaction
from executor.queue.store import counters, orders, pull_limit, read


class _Row(NamedTuple):
    """Holds an order, with its job and that job's `follow`."""

    number: int
    id: str
    verb: str
    on_pull: int
    note: str | None
    told: str
    job_id: int | None  # None also where the queue has forgotten the job.
    state: str | None
    attempt: int | None
    waiting_for: str | None
    follow_id: int | None
    follow_state: str | None
    follow_waiting_for: str | None

    @property
    def stamp(self) -> str:
        """Sums up what there is to tell. That a `follow` wakes and sleeps again is no news."""

        def of_follow(state: str | None) -> str | None:
            return JobState.QUEUED.value if state == JobState.RUNNING else state

        own = of_follow(self.state) if self.verb == Verb.MERGE else (self.state, self.attempt)
        facts = (own, self.waiting_for, of_follow(self.follow_state), self.follow_waiting_for)
        return f"{zlib.crc32(repr(facts).encode()):x}"

    @property
    def is_told(self) -> bool:
        return self.told == self.stamp or bool(self.told and self.job_id is None)


ROWS = """
    SELECT o.number, o.id, o.verb, o.on_pull, o.note, o.told,
           j.id, j.state, j.last_attempt, j.waiting_for, f.id, f.state, f.waiting_for
    FROM orders o LEFT JOIN jobs j ON j.id = o.job_id
    LEFT JOIN jobs f ON f.parent = j.id AND o.verb = 'label'"""


def intake(tx: Transaction, request: IntakeRequest, by: Sequence[str] = ()) -> IntakeReply:
    """Applies what a host has found, if it has the repository's turn."""
    if not (turn := _hold_turn(tx, request)):
        return IntakeReply()
    repo = request.repo
    for order in request.orders:
        orders.take(tx, repo, request.terms, order, by)
    if request.orders:
        tx.has_news = True
        counters.fold(tx)
    tx.change_each(
        "UPDATE orders SET told = ? WHERE repo = ? AND number = ? AND id = ?",
        ((stamp, repo, number, id) for number, id, stamp in request.told),
    )
    if request.cursor is not None:
        tx.change("UPDATE polls SET read_until = ? WHERE repo = ?", request.cursor, repo)
    if request.open_pulls:
        pull_limit.note(tx, repo, request.open_pulls)
    [(cursor,)] = tx.rows("SELECT read_until FROM polls WHERE repo = ?", repo)
    query = f"{ROWS} WHERE o.repo = ? AND (j.id IS NOT NULL OR o.told = '')"
    rows = [] if request.turn else list(map(_Row._make, tx.rows(query, repo)))
    live = (row for row in rows if {row.state, row.follow_state} & {*orders.LIVE})
    return IntakeReply(
        turn=turn,
        now=tx.now,
        cursor=cursor,
        untold=sorted({row.number for row in rows if not row.is_told}),
        live=sorted({row.number for row in live if not row.on_pull}),
        taken=_taken(tx, repo, request.numbers),
    )


def _hold_turn(tx: Transaction, request: IntakeRequest) -> int:
    """Takes, keeps or gives up the turn, and returns its number, or 0 if it is another's.

    A host that was restarted need not wait for its own lease. One that has overrun its lease goes
    on, unless another has had a turn since: then what it has read of the forge is out of date.
    """
    repo, until = request.repo, tx.now + request.hold if request.hold else 0.0
    if request.turn:
        keep = "UPDATE polls SET held_until = ? WHERE repo = ? AND turn = ? AND host = ?"
        return request.turn if tx.change(keep, until, repo, request.turn, request.host) else 0
    tx.change("INSERT INTO polls (repo) VALUES (?) ON CONFLICT DO NOTHING", repo)
    if not tx.change(
        """UPDATE polls SET turn = turn + 1, host = ?, held_until = ?
           WHERE repo = ? AND (host = ? OR held_until <= ?)""",
        *(request.host, until, repo, request.host, tx.now),
    ):
        return 0
    return int(tx.rows("SELECT turn FROM polls WHERE repo = ?", repo)[0][0])


def _taken(tx: Transaction, repo: str, numbers: list[int]) -> dict[int, list[Taken]]:
    query = f"{ROWS} WHERE o.repo = ? AND o.number = ? ORDER BY o.position"
    found = defaultdict(list)
    for row in (_Row._make(each) for number in numbers for each in tx.rows(query, repo, number)):
        found[row.number].append(
            Taken(
                id=row.id,
                verb=Verb(row.verb),
                on_pull=bool(row.on_pull),
                note=row.note,
                job=_progress(tx, row.job_id, row.waiting_for),
                follow=_progress(tx, row.follow_id, row.follow_waiting_for),
                stamp=row.stamp,
                is_told=row.is_told,
            )
        )
    return dict(found)


def _progress(tx: Transaction, job_id: int | None, waiting_for: str | None) -> Progress | None:
    if job_id is None:
        return None
    record = read.get(tx, job_id)
    seen = [each.outcome.evidence for each in reversed(record.attempts) if each.outcome]
    last = seen[0] if seen else Evidence()
    published = next((each for each in seen if each.publication), Evidence())
    return Progress(
        id=job_id,
        state=record.state,
        attempt=record.attempts[-1].number if record.attempts else 0,
        error_kind=record.error_kind,
        error_message=record.error_message,
        waiting_for=waiting_for,
        question=record.question,
        summary=record.worker_summary,
        failed_checks=[check.name for check in last.verification.checks if check.failed],
        pr=published.publication.pr if published.publication else None,
        pr_url=record.pr_url,
        head=published.publication.head if published.publication else None,
        is_checked=published.verification.verdict is Verdict.PASSED,
        needs_person=any(each.needs_person for each in record.attention),
        is_merged=bool(last.pull and last.pull.state == PullState.MERGED),
    )
