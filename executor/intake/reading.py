"""This module finds the new orders on a ticket. Only what a writer did there is one."""

import re
from collections.abc import Iterator
from functools import partial

from executor.forge.orders import CALL, ORDER, is_command, qualified_word_of, word_of
from executor.forge.protocol import Comment, Forge
from executor.forge.rest_tracker import COMMENT
from executor.forge.tracker import Labelling, Note, Ticket, Tracker
from executor.forge.visible_text import TooLong, own_lines, visible, without_invisible
from executor.intake.conversation import Conversation
from executor.model.fields import MAX_LINE, MAX_SAID
from executor.model.intake import Order, Taken, Verb
from executor.model.job import Origin
from executor.model.pull import PullState
from executor.model.records import replace

LONG_ORDER = (
    f"Nothing was done, since this comment has more than {MAX_SAID:,} bytes. Say it more briefly "
    "in a new one."
)
CLOSED = "This pull request is merged or closed, so it takes no more orders."
NOT_AS_LABELLED = (
    "This issue may have been edited since it was labelled, and its text of that time cannot be "
    "read. Read it again, then take the label off and put it back."
)
HOW_TO_ORDER = (
    "Nothing was done. To give an order, start a new comment with `/executor`, and go on with what "
    "you want changed, or with just `retry`, `stop` or `merge`."
)
NOT_ALONE = (
    "Nothing was done, since `/executor {}` takes no further words. Give it alone in a new "
    "comment, or ask for a change in other words."
)


class Reader:
    """Reads one repository's tickets."""

    def __init__(self, tracker: Tracker, forge: Forge, label: str) -> None:
        self._tracker, self._forge, self._label = tracker, forge, label

    def new_orders(
        self, conversation: Conversation, taken: list[Taken], since: float
    ) -> list[Order]:
        """Returns the orders that the queue lacks, in the order in which to carry them out.

        On a closed pull request, only those given `since` are worth a reply.
        """
        # A restored queue may still hold the jobs that a finished `stop` had ended.
        needed = (Verb.WITHDRAW, Verb.STOP) if _any_live(taken) else ()
        return [
            replace(order, is_finished=True)
            if order.verb not in needed and conversation.shows_finished(order.id)
            else order
            for order in self._unknown(conversation, taken, since)
        ]

    def _unknown(self, conversation: Conversation, taken: list[Taken], since: float) -> list[Order]:
        ticket, known = conversation.ticket, {each.id for each in taken}
        if ticket.is_pull:
            return list(self._in_comments(conversation, taken, 0.0 if ticket.is_open else since))
        label = self._standing_label(conversation) if ticket.is_open else None
        if not label:
            return self._withdrawal(ticket, taken)
        first = [] if f"label-{label.id}" in known else [self._for_label(ticket, label)]
        return [*first, *self._in_comments(conversation, taken, label.at)]

    def for_deleted(self, number: int, taken: list[Taken]) -> list[Order]:
        """Returns the order that cancels the jobs of an issue which no longer exists, if any."""
        origin = Origin(number=number, title="", url="", author="")
        return _withdraw(origin, taken, "The issue is gone.")

    def _standing_label(self, conversation: Conversation) -> Labelling | None:
        """Returns the labelling by which the label is on, as far as writers have moved it."""
        standing = None
        for each in self._tracker.labellings(conversation.ticket, self._label):
            if conversation.is_writer(each.author):
                standing = (standing or each) if each.is_added else None
        return standing

    def _for_label(self, ticket: Ticket, label: Labelling) -> Order:
        order = partial(Order, id=f"label-{label.id}", verb=Verb.LABEL)
        if not (seen := self._tracker.as_it_stood(ticket, label.at)):
            return order(origin=_origin(ticket, label.author), refusal=NOT_AS_LABELLED)
        origin = _origin(seen, label.author)
        try:
            body = visible(seen.body, "This issue")
        except TooLong as error:
            again = "Then take the label off and put it back."
            return order(origin=origin, refusal=f"Nothing was done. {error.message} {again}")
        return order(origin=origin, text=f"{origin.title}\n\n{body}".strip())

    def _withdrawal(self, ticket: Ticket, taken: list[Taken]) -> list[Order]:
        if not ticket.is_open:
            why = "The issue was closed. To go on, reopen it and comment `/executor retry`."
        elif ticket.has(self._label):
            why = "The label is no longer a writer's. To start afresh, take it off and put it back."
        else:
            why = "The label was taken off. To start afresh, put it back."
        orders = _withdraw(_origin(ticket, ticket.author), taken, why)
        published = [each.job.pr for each in taken if each.job and each.job.pr]
        # A merge closes the issue, a moment before the jobs that made it have ended.
        if orders and published and self._forge.pull(published[-1]).state is PullState.MERGED:
            return []
        return orders

    def _in_comments(
        self, conversation: Conversation, taken: list[Taken], since: float
    ) -> Iterator[Order]:
        known, ticket = {each.id for each in taken}, conversation.ticket
        asking = {
            (each.job.id, each.job.attempt) for each in taken if each.job and each.job.question
        }
        questions = {by[0]: note for by, note in conversation.questions().items() if by in asking}
        for note in conversation.notes:
            if note.id in known or note.created_at < since:
                continue
            job_id = next((id for id, each in questions.items() if _follows(note, each)), None)
            may_order = job_id or "/executor" in note.body.lower()
            if (
                may_order
                and conversation.is_heeded(note)
                and (order := _read(note, ticket, job_id))
            ):
                yield self._on_pull(order, note, conversation) if ticket.is_pull else order

    def _on_pull(self, order: Order, note: Note, conversation: Conversation) -> Order:
        """Adds what an order needs to know of its pull request."""
        if not conversation.ticket.is_open:
            return replace(order, refusal=CLOSED)
        pull = self._forge.pull(order.origin.number)
        if pull.from_fork:
            return replace(order, refusal="Pull requests from forks take no orders.")
        order = replace(order, branch=pull.branch)
        if order.verb is Verb.CHANGE and note.thread:
            try:
                return replace(order, text=f"{order.text}\n\n{_context(note, conversation)}")
            except TooLong as error:
                return replace(order, refusal=f"Nothing was done. {error.message}")
        if order.verb is not Verb.MERGE:
            return order
        if not note.id.startswith(COMMENT):
            return replace(order, refusal="Give the order to merge as a comment, outside a review.")
        id = int(note.id.removeprefix(COMMENT))
        comment = Comment(id=id, author=note.author, body=note.body, created_at=note.created_at)
        return replace(order, head=self._forge.head_at(pull, comment) or pull.head)


def _read(note: Note, ticket: Ticket, job_id: int | None) -> Order | None:
    """Reads a writer's comment, which may answer that job's question.

    One that was meant as an order and is none is refused, so that its writer hears of it.
    """
    order = partial(
        Order,
        id=note.id,
        verb=Verb.ANSWER if job_id else Verb.CHANGE,
        origin=_origin(ticket, note.author),
        job_id=job_id,
        on_pull=ticket.is_pull,
    )
    if len(note.body.encode(errors="replace")) > MAX_SAID:
        return order(refusal=LONG_ORDER) if job_id or CALL.match(note.body) else None
    text = visible(note.body)
    if CALL.match(note.body):
        text = given[1] if (given := ORDER.match(text)) else ""
        if text.lower().rstrip(".!?") in ("", "help", "status"):
            return order(refusal=HOW_TO_ORDER)
        if word := word_of(text):
            return order(verb=Verb(word), text=text)
        # An issue's job can be retried with words.
        if (word := qualified_word_of(text)) and (ticket.is_pull or word == Verb.MERGE):
            return order(refusal=NOT_ALONE.format(word))
        return order(text=text)
    lines = (re.sub(r"^`([^`]*)`$", r"\1", line.strip()) for line in own_lines(text))
    if any(map(is_command if job_id else CALL.match, lines)):
        return order(refusal=HOW_TO_ORDER)
    return order(text=text) if job_id and text else None


def _follows(note: Note, question: Note) -> bool:
    """Says whether a comment was made in the same place as a question, once that was shown."""
    is_there = (note.thread and note.thread.id) == (question.thread and question.thread.id)
    return is_there and note.created_at >= question.updated_at


def _context(order: Note, conversation: Conversation) -> str:
    """Says where in the change an order was given, and what writers had said there."""
    thread = order.thread
    assert thread
    line = f", line {thread.line}" if thread.line else ""
    earlier = conversation.notes[: conversation.notes.index(order)]
    remarks = [
        f"Before that, {note.author} said there:\n{visible(note.body, 'An earlier comment')}"
        for note in earlier
        if note.thread and note.thread.id == thread.id and conversation.is_heeded(note)
    ]
    return "\n\n".join([f"This was said of {thread.path}{line}.", *remarks])


def _any_live(taken: list[Taken]) -> bool:
    return any(job and job.is_live for each in taken for job in (each.job, each.follow))


def _withdraw(origin: Origin, taken: list[Taken], why: str) -> list[Order]:
    """Returns an order to cancel, if there is a job to cancel and none was given just before."""
    if not _any_live(taken) or taken[-1].verb is Verb.WITHDRAW:
        return []
    return [Order(id=f"withdraw-{len(taken)}", verb=Verb.WITHDRAW, origin=origin, text=why)]


def _origin(ticket: Ticket, author: str) -> Origin:
    title = " ".join(without_invisible(ticket.title).split())[: MAX_LINE // 4].strip()
    return Origin(
        number=ticket.number, title=title or f"#{ticket.number}", url=ticket.url, author=author
    )
