"""This module polls one repository: it takes new orders, and tells what has come of all.

Every step may be cut off or repeated. The queue takes an order once, a comment of ours is found
again by its mark, and the cursor moves only after a poll that has missed nothing.
"""

import math
import time
from contextlib import suppress
from typing import Any

from executor.config.home import Home
from executor.config.settings import Settings, repo_identity
from executor.config.submissions import DEFAULT_AGENT
from executor.forge import open_forge, open_tracker
from executor.forge.protocol import Forge
from executor.forge.tracker import Ticket
from executor.intake.conversation import Conversation
from executor.intake.reading import Reader
from executor.intake.wording import Wording
from executor.model.errors import AttemptError, ErrorKind
from executor.model.intake import IntakeReply, IntakeRequest, OpenPulls, Order, Taken, Terms
from executor.model.pull_text import BEGIN
from executor.queue.protocol import Queue, QueueError

OVERLAP = 120.0  # A change may show in a forge's lists later than its own time says.
LONGEST_WAIT, PAUSE = 5.0, 0.25  # For another host's turn to end.
MOST_OUTAGES = 3  # In a row. Then the other tickets wait for the next poll.


class TurnLost(QueueError):
    """Another host has polled since this one began, so what this one has read is out of date."""


class Turn:
    """Talks to the queue about one repository. Each call renews the host's turn."""

    def __init__(self, queue: Queue, repo: str, host: str, lease: float) -> None:
        self._queue, self._repo, self._host, self._lease = queue, repo, host, lease
        self._number = 0

    def take(self) -> IntakeReply | None:
        """Waits a little for the turn, and returns None if another host keeps it."""
        for _ in range(int(LONGEST_WAIT / PAUSE)):
            with suppress(TurnLost):
                return self.call()
            time.sleep(PAUSE)
        return None

    def call(self, **fields: Any) -> IntakeReply:
        fields = {"turn": self._number, "hold": self._lease, **fields}
        reply = self._queue.intake(IntakeRequest(repo=self._repo, host=self._host, **fields))
        if not reply.turn:
            raise TurnLost("this host was slow, and another has taken over")
        self._number = reply.turn
        return reply


def poll(settings: Settings, name: str, queue: Queue, host_id: str) -> list[str]:
    """Polls a repository unless another host is at it, and returns what went wrong."""
    repo = settings.repos[name]
    turn = Turn(queue, repo_identity(repo.url), host_id, settings.lease)
    if not (known := turn.take()):
        return []
    try:
        forge = open_forge(repo, Home(settings.home))
        assert forge
        if repo.max_open_pulls:
            ours = [p.branch for p in forge.open_pulls() if BEGIN in p.body and not p.from_fork]
            turn.call(
                open_pulls=OpenPulls(branches=ours, as_of=known.now, limit=repo.max_open_pulls)
            )
        return _Poll(settings, name, forge, turn).run(known) if repo.intake else []
    finally:
        with suppress(QueueError):
            turn.call(hold=0.0)


class _Poll:
    """Goes once through the tickets that may have an order, or that have news to hear."""

    def __init__(self, settings: Settings, name: str, forge: Forge, turn: Turn) -> None:
        repo = settings.repos[name]
        intake = repo.intake
        assert intake
        self._turn, self._label = turn, intake.label
        self._tracker = open_tracker(repo, Home(settings.home))
        self._reader = Reader(self._tracker, forge, intake.label)
        self._wording = Wording(settings, name)
        self._terms = Terms(
            repo=name,
            agent=repo.agent or DEFAULT_AGENT,
            reviewer=repo.reviewer,
            until=intake.until,
            timeout=intake.timeout,
            max_cost=intake.max_cost,
        )

    def run(self, known: IntakeReply) -> list[str]:
        listed = self._tracker.changed(known.cursor - OVERLAP)
        # A closed pull request is read once for each change, so that it costs an idle poll nothing.
        changed = {
            each.number: each
            for each in listed
            if each.is_open or (each.is_pull and each.updated_at > known.cursor)
        }
        since = known.cursor - OVERLAP if known.cursor else math.inf
        labelled = {each.number: each for each in self._tracker.labelled(self._label)}
        # Neither list shows an issue that was closed, so one that has left them is looked at too.
        due = {*changed, *known.untold, *(set(known.live) - set(labelled))}
        taken = self._turn.call(numbers=sorted({*due, *labelled})).taken
        due |= set(labelled) - set(taken)
        problems, outages = [], 0
        for number in sorted(due):
            try:
                self._attend(number, changed.get(number), taken.get(number, []), since)
                outages = 0
            except AttemptError as error:
                problems.append(f"#{number}: {error}")
                outages += error.kind is ErrorKind.FORGE_UNAVAILABLE
                if outages >= MOST_OUTAGES or error.kind is ErrorKind.FORGE_RATE_LIMITED:
                    break
        if listed and not problems:
            newest = max(each.updated_at for each in listed)
            self._turn.call(cursor=max(known.cursor, min(newest, known.now)))
        return problems

    def _attend(self, number: int, ticket: Ticket | None, taken: list[Taken], since: float) -> None:
        """Takes a ticket's new orders, and brings our comments there up to date."""
        if ticket and not (taken or ticket.is_pull or ticket.has(self._label)):
            return
        try:
            ticket = ticket or self._tracker.ticket(number)
        except AttemptError as error:
            if error.kind is not ErrorKind.NOT_FOUND:
                raise
            self._tracker.labelled(self._label)  # Raises if it is the repository that is hidden.
            gone = self._reader.for_deleted(number, taken)
            self._note_told(number, self._take(number, gone) if gone else taken)
            return
        conversation = Conversation(self._tracker, ticket)
        if orders := self._reader.new_orders(conversation, taken, since):
            taken = self._take(number, orders)
        if not all(each.is_told for each in taken):
            for reply in self._wording.replies(taken):
                conversation.say(reply, before=self._turn.call)
            self._note_told(number, taken)

    def _take(self, number: int, orders: list[Order]) -> list[Taken]:
        return self._turn.call(orders=orders, terms=self._terms, numbers=[number]).taken[number]

    def _note_told(self, number: int, taken: list[Taken]) -> None:
        self._turn.call(told=[(number, each.id, each.stamp) for each in taken if not each.is_told])
