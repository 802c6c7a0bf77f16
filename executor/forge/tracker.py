"""This module defines what intake asks of a tracker, the service that holds issues.

A tracker only reports and posts. Whose words count, and what they mean, is decided in
`executor.intake`, so every tracker is held to the same rules.
"""

from dataclasses import dataclass
from typing import Protocol

from executor.forge.protocol import Gap
from executor.model.pull import Thread


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """Holds an issue, or a pull request as far as it is one. Times are by the tracker's clock."""

    number: int
    url: str
    title: str
    body: str
    author: str
    labels: list[str]
    is_open: bool
    is_pull: bool
    updated_at: float  # Any label or comment moves it.

    def has(self, label: str) -> bool:
        """Says whether it carries a label. Letter case does not count."""
        return label.casefold() in map(str.casefold, self.labels)


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """Records that someone put a label on, or took it off."""

    id: str
    author: str
    is_added: bool
    at: float


@dataclass(frozen=True, kw_only=True)
class Note:
    """Holds a comment: in the conversation, in a review's thread, or as the body of a review."""

    id: str  # No other note of the ticket has it.
    author: str
    body: str
    created_at: float
    updated_at: float
    thread: Thread | None = None  # Without its remarks.
    by_app: bool = False


class Tracker(Protocol):
    """Reads and answers one repository's tickets. Its calls are bounded and fail as a `Forge`'s."""

    def gaps(self, label: str) -> list[Gap]:
        """Tries what intake needs, and changes nothing."""

    def labelled(self, label: str) -> list[Ticket]:
        """Returns the open issues that carry a label. Raises if the repository is hidden."""

    def changed(self, since: float) -> list[Ticket]:
        """Returns the tickets updated at or after that time, or with no time all the open ones."""

    def ticket(self, number: int) -> Ticket:
        """Returns a ticket, or raises NOT_FOUND if it was deleted or moved away."""

    def labellings(self, ticket: Ticket, label: str) -> list[Labelling]:
        """Returns the history of one label on an issue, oldest first."""

    def as_it_stood(self, ticket: Ticket, at: float) -> Ticket | None:
        """Returns an issue with its title and body of that time, or None if they are unknown."""

    def notes(self, ticket: Ticket) -> list[Note]:
        """Returns all comments, oldest first."""

    def writers(self, ticket: Ticket, people: set[str]) -> set[str]:
        """Returns those of the people who may write to the repository."""

    def is_own(self, login: str) -> bool:
        """Says whether this is known to be the login under which we comment."""

    def post(self, ticket: Ticket, text: str, thread: Thread | None) -> None:
        """Adds a comment to a thread, or else to the conversation. It is never sent twice."""

    def edit(self, note: Note, text: str) -> None:
        """Replaces the text of a comment of ours."""

    def delete(self, note: Note) -> None:
        """Removes a comment of ours."""
