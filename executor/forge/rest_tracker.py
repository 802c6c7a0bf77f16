"""This module holds what the trackers of GitHub and Gitea have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import ClassVar

from executor.forge.access import Trial, missing_rights
from executor.forge.api import Query
from executor.forge.protocol import Gap
from executor.forge.rest import FULL_PAGES, Json, RestForge, moment
from executor.forge.tracker import Note, Ticket, Tracker
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Thread, is_app

COMMENT, IN_THREAD, REVIEW = "comment-", "remark-", "review-"  # A note's id begins with its kind.


class RestTracker(Tracker):
    """Implements the part of `Tracker` that is the same for every API shaped like GitHub's."""

    MAY_COMMENT: ClassVar[Trial]
    PAGES: ClassVar[Query] = FULL_PAGES

    def __init__(self, forge: RestForge) -> None:
        self.forge, self.api = forge, forge.api

    @abstractmethod
    def review_notes(self, number: int) -> Iterable[Note]:
        """Returns the bodies of a pull request's reviews, and the comments in their threads."""

    @abstractmethod
    def reply(self, number: int, text: str, thread: Thread) -> None:
        """Adds a comment to a thread."""

    def gaps(self, label: str) -> list[Gap]:
        if not self.api.get("")["has_issues"]:
            return [Gap("Issues are switched off, so only pull requests take orders.", False)]
        gaps = list(missing_rights(self.api, [self.MAY_COMMENT]))
        if not gaps and label.casefold() not in map(str.casefold, self.label_names()):
            gaps.append(Gap(f"Intake waits for the label {label}. Create it on the forge.", False))
        return gaps

    def label_names(self) -> Iterator[str]:
        """Yields the names of the labels that an issue can be given."""
        return (each["name"] for each in self.api.pages("/labels", self.PAGES, allow=[403]))

    def labelled(self, label: str) -> list[Ticket]:
        # Gitea lists every issue when it does not know the label.
        return [t for t in self._list({"labels": label}) if t.has(label) and not t.is_pull]

    def changed(self, since: float) -> list[Ticket]:
        time = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return self._list({"since": time, "state": "all"} if since > 0 else {})

    def _list(self, query: Query) -> list[Ticket]:
        listed = self.api.pages("/issues", {"state": "open", **query, **self.PAGES})
        return list(map(_ticket, listed))

    def ticket(self, number: int) -> Ticket:
        ticket = _ticket(self.api.get(f"/issues/{number}"))
        if ticket.number != number:  # GitHub redirects to where it has gone.
            raise AttemptError(ErrorKind.NOT_FOUND, f"#{number} was moved to {ticket.url}.")
        return ticket

    def notes(self, ticket: Ticket) -> list[Note]:
        listed = self.api.pages(f"/issues/{ticket.number}/comments", FULL_PAGES)
        notes = [as_note(COMMENT, each) for each in listed if each["user"]]
        if ticket.is_pull:
            notes += self.review_notes(ticket.number)
        return sorted(notes, key=lambda note: note.created_at)

    def writers(self, ticket: Ticket, people: set[str]) -> set[str]:
        return self.forge.writers(ticket.number, people) if people else set()

    def post(self, ticket: Ticket, text: str, thread: Thread | None) -> None:
        if thread:
            self.reply(ticket.number, text, thread)
        else:
            self.api.send("POST", f"/issues/{ticket.number}/comments", {"body": text})

    def edit(self, note: Note, text: str) -> None:
        self.api.send("PATCH", self.path_of(note), {"body": text})

    def delete(self, note: Note) -> None:
        self.api.send("DELETE", self.path_of(note), allow=[404])

    def path_of(self, note: Note) -> str:
        """Returns a comment's address in the API."""
        return f"/issues/comments/{note.id.partition('-')[2]}"


def as_note(kind: str, data: Json, thread: Thread | None = None) -> Note:
    """Converts the API's description of a comment or a review."""
    created_at = data.get("submitted_at") or data["created_at"]
    return Note(
        id=f"{kind}{data['id']}",
        author=data["user"]["login"],
        body=data.get("body") or "",
        created_at=moment(created_at),
        updated_at=moment(data.get("updated_at") or created_at),
        thread=thread,
        by_app=is_app(data["user"]["login"]),
    )


def title_at(ticket: Ticket, renamings: Iterable[tuple[str, str]], at: float) -> str:
    """Returns the title of that time, given each renaming's time and the title before it."""
    return next((before for when, before in renamings if moment(when) >= at), ticket.title)


def _ticket(data: Json) -> Ticket:
    return Ticket(
        number=data["number"],
        url=data["html_url"],
        title=data["title"],
        body=data.get("body") or "",
        author=(data["user"] or {}).get("login", ""),
        labels=[each if isinstance(each, str) else each["name"] for each in data["labels"] or []],
        is_open=data["state"] == "open",
        is_pull=bool(data.get("pull_request")),
        updated_at=moment(data["updated_at"]),
    )
