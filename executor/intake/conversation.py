"""This module tells writers' comments from strangers' and from our own, and keeps ours current."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from executor.forge.protocol import OWN_MARK
from executor.forge.tracker import Note, Ticket, Tracker

MARKS = re.compile(
    rf"{OWN_MARK}\r?\n<!-- executor: about (\S+?)(?:, asks for job (\d+)\.(\d+))?"
    r"(?:, finished (?P<finished>[^>\n]+?))? -->"
)


class Reply(NamedTuple):
    """Holds what one comment of ours is to say."""

    about: str  # The id of the note that it answers, or `issue` for an issue's only comment.
    text: str
    asks: tuple[int, int] | None = None  # The job and attempt whose question it shows.
    finished: tuple[str, ...] = ()  # The orders that no later queue may carry out again.

    @property
    def body(self) -> str:
        asks = ", asks for job {}.{}".format(*self.asks) if self.asks else ""
        finished = f", finished {' '.join(self.finished)}" if self.finished else ""
        return f"{OWN_MARK}\n<!-- executor: about {self.about}{asks}{finished} -->\n{self.text}"


class Conversation:
    """Holds a ticket's comments, as they were when first asked for."""

    def __init__(self, tracker: Tracker, ticket: Ticket) -> None:
        self.ticket, self._tracker = ticket, tracker
        self._may_write: dict[str, bool] = {}

    @cached_property
    def notes(self) -> list[Note]:
        return self._tracker.notes(self.ticket)

    def is_writer(self, person: str) -> bool:
        """Says whether someone may write. The tracker is asked only about those who matter."""
        if person not in self._may_write:
            self._may_write[person] = person in self._tracker.writers(self.ticket, {person})
        return self._may_write[person]

    def is_heeded(self, note: Note) -> bool:
        """Says whether a writer wrote this. The token may be theirs, so ours go by a mark."""
        return not note.body.startswith(OWN_MARK) and self.is_writer(note.author)

    def questions(self) -> dict[tuple[int, int], Note]:
        """Returns the comments of ours that show a question, by the job and attempt that ask it."""
        return {(int(marks[2]), int(marks[3])): note for note, marks in self._ours() if marks[2]}

    def shows_finished(self, order_id: str) -> bool:
        """Says whether a comment by our very login marks an order as finished."""
        marked = ((note, MARKS.match(note.body)) for note in self.notes)
        authors = {n.author for n, m in marked if m and order_id in (m["finished"] or "").split()}
        return any(map(self._tracker.is_own, authors))

    def say(self, reply: Reply, before: Callable[[], object]) -> None:
        """Makes exactly one comment of ours say this. `before` may raise to prevent a change."""
        ours = [note for note, marks in self._ours() if marks[1] == reply.about]
        if not ours:
            before()
            threads = (note.thread for note in self.notes if note.id == reply.about)
            self._tracker.post(self.ticket, reply.body, next(threads, None))
            return
        if ours[0].body.split() != reply.body.split():
            before()
            self._tracker.edit(ours[0], reply.body)
        for twin in ours[1:]:  # The forge took a request late, after its sender had given up.
            self._tracker.delete(twin)

    def _ours(self) -> list[tuple[Note, re.Match[str]]]:
        """Lists our comments. A stranger can copy the marks, and gains nothing by it."""
        marked = ((note, MARKS.match(note.body)) for note in self.notes)
        return [
            (n, marks) for n, marks in marked if marks and (n.by_app or self.is_writer(n.author))
        ]
