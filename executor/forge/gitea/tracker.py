"""This module is the tracker of Gitea."""

import html
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import ClassVar

from executor.config.home import Home
from executor.config.settings import RepoSettings
from executor.forge.access import Trial
from executor.forge.address import segment
from executor.forge.api import MAX_PAGES, Query
from executor.forge.gitea import adapter
from executor.forge.gitea.threads import ANSWERS, as_reply
from executor.forge.rest import Json, moment
from executor.forge.rest_tracker import IN_THREAD, REVIEW, RestTracker, as_note, title_at
from executor.forge.tracker import Labelling, Note, Ticket
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Thread
from executor.model.records import replace

MOST_VERSIONS = 20  # Gitea keeps no more, and then drops some from the middle.
NOT_SHOWN = (302, 303, 401, 403, 404)
WRITTEN_AT = re.compile(r'<relative-time [^>]*datetime="([^"]+)"')
DELETED = "data-history-is-deleted"
NOT_TEXT = re.compile(r"<span class='gd'>[^<]*</span>|<[^>]*>")  # What an edit took out, and tags.


def connect(repo: RepoSettings, home: Home) -> "GiteaTracker":
    """Returns the repository's tracker, without making a request."""
    return GiteaTracker(adapter.connect(repo, home))


class GiteaTracker(RestTracker):
    """Implements `Tracker` for Gitea."""

    # A label needs the same scope. A comment on no issue is answered with 500.
    MAY_COMMENT = Trial("write:issue", "answer on issues", "/issues/0/labels", body={})
    PAGES: ClassVar[Query] = {"limit": adapter.PAGE}
    forge: adapter.Gitea

    def label_names(self) -> Iterator[str]:
        yield from super().label_names()
        address = self.forge.address
        shared = f"{address.site}/api/v1/orgs/{segment(address.owner)}/labels"
        yield from (each["name"] for each in self.api.pages(shared, self.PAGES, allow=(403, 404)))

    def labellings(self, ticket: Ticket, label: str) -> list[Labelling]:
        return [
            Labelling(
                id=str(event["id"]),
                author=event["user"]["login"],
                is_added=event["body"] == "1",
                at=moment(event["created_at"]),
            )
            for event in self._events(ticket, "label")
            if event["label"] and event["label"]["name"].casefold() == label.casefold()
        ]

    def as_it_stood(self, ticket: Ticket, at: float) -> Ticket | None:
        """Reads the history of edits from the web pages, since the API has none.

        Those show it only for a public repository. Without it, the present body will do if nothing
        has happened since, or if only writers can edit it.
        """
        renamed = self._events(ticket, "change_title")
        title = title_at(ticket, map(itemgetter("created_at", "old_title"), renamed), at)
        body: str | None = ticket.body
        if (history := self._history(ticket, "list", {})) is not None:
            body = self._body_at(ticket, history["results"] or [], at)
        elif ticket.updated_at > at and not self.writers(ticket, {ticket.author}):
            body = None
        return None if body is None else replace(ticket, title=title, body=body)

    def is_own(self, login: str) -> bool:
        """Goes by roundabout ways where the token lacks `read:user`, as most do."""
        root = f"{self.forge.address.site}/api/v1"
        if (reply := self.api.send("GET", f"{root}/user", allow=[403])).ok:
            return bool(reply.json()["login"] == login)
        if not self.api.get("")["permissions"]["admin"]:  # Then it is told only its own rights.
            path = f"/collaborators/{segment(login)}/permission"
            return self.api.send("GET", path, allow=(403, 404)).ok
        query: Query = {"created": "true", "state": "all", "limit": 1}
        opened = self.api.get(f"{root}/repos/issues/search", query)
        return any(each["user"]["login"] == login for each in opened)

    def _body_at(self, ticket: Ticket, versions: list[Json], at: float) -> str | None:
        """Picks the last version from before that time. An unedited issue has none."""
        versions = sorted(versions, key=itemgetter("value"), reverse=True)
        times = [moment(html.unescape(WRITTEN_AT.findall(each["name"])[-1])) for each in versions]
        if not times or times[0] < at:
            return ticket.body
        earlier = (each for each, time in zip(versions, times, strict=True) if time < at)
        version = next(earlier, versions[-1])
        if DELETED in version["name"] or len(versions) >= MOST_VERSIONS:
            return None
        shown = self._history(ticket, "detail", {"history_id": version["value"]})
        return html.unescape(NOT_TEXT.sub("", shown["diffHtml"])) if shown else None

    def _history(self, ticket: Ticket, part: str, query: Query) -> Json | None:
        address = self.forge.address
        url = f"{address.site}/{address.path}/issues/{ticket.number}/content-history/{part}"
        reply = self.api.send("GET", url, query=query, allow=NOT_SHOWN)
        is_shown = reply.ok and "json" in reply.headers.get("content-type", "")
        return dict(reply.json()) if is_shown else None

    def _events(self, ticket: Ticket, kind: str) -> list[Json]:
        """Reads the timeline. A page may be short, since Gitea leaves out what it will not show."""
        path = f"/issues/{ticket.number}/timeline"
        events: list[Json] = []
        for page in range(1, MAX_PAGES):
            if not (more := self.api.get(path, {"page": page, **self.PAGES})):
                return [each for each in events if each and each["type"] == kind and each["user"]]
            events += more
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"The forge's list {path} has no end.")

    def review_notes(self, number: int) -> Iterator[Note]:
        """Takes the comments on one line for a thread, as Gitea's pages show them."""
        reviews, comments = self.forge.reviews_and_comments(number)
        for review in reviews:
            if review["user"] and review["body"] and review["state"] in adapter.VERDICTS:
                yield as_note(REVIEW, review)
        threads: dict[tuple[str, int, int], Thread] = {}
        for each in sorted(comments, key=itemgetter("id")):
            path, line, old_line = place = each["path"], each["position"], each["original_position"]
            new = Thread(
                id=str(each["id"]),
                path=path,
                line=line or None,
                old_line=old_line or None,
                remarks=[],
            )
            text = {"body": ANSWERS.sub("", each["body"])}
            yield as_note(IN_THREAD, each | text, threads.setdefault(place, new))

    def reply(self, number: int, text: str, thread: Thread) -> None:
        self.forge.reply(number, thread, text)

    def edit(self, note: Note, text: str) -> None:
        super().edit(
            note, as_reply(note.thread, text)["comments"][0]["body"] if note.thread else text
        )
