"""This module is the tracker of GitHub. All that it reads at each poll is asked conditionally."""

from collections.abc import Iterator

from executor.config.home import Home
from executor.config.settings import RepoSettings
from executor.forge.access import Trial
from executor.forge.github import adapter
from executor.forge.rest import FULL_PAGES, Json, moment
from executor.forge.rest_tracker import IN_THREAD, REVIEW, RestTracker, as_note, title_at
from executor.forge.tracker import Labelling, Note, Ticket
from executor.model.pull import Thread
from executor.model.records import replace

MOST_EDITS = 100  # GitHub keeps no more, and then drops some from the middle.
EDITS = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) {
    lastEditedAt
    userContentEdits(first: 100) { nodes { editedAt deletedAt diff } }
  } }
}"""


def connect(repo: RepoSettings, home: Home) -> "GitHubTracker":
    """Returns the repository's tracker, without making a request."""
    return GitHubTracker(adapter.connect(repo, home))


class GitHubTracker(RestTracker):
    """Implements `Tracker` for GitHub."""

    MAY_COMMENT = Trial(
        "Issues: write", "answer on issues", "/issues/0/comments", body={"body": "A"}
    )
    forge: adapter.GitHub

    def labellings(self, ticket: Ticket, label: str) -> list[Labelling]:
        return [
            Labelling(
                id=str(event["id"]),
                author=event["actor"]["login"],
                is_added=event["event"] == "labeled",
                at=moment(event["created_at"]),
            )
            for event in self._events(ticket, "labeled", "unlabeled")
            if event["actor"] and event["label"]["name"].casefold() == label.casefold()
        ]

    def as_it_stood(self, ticket: Ticket, at: float) -> Ticket | None:
        """Reads the history of edits, where each `diff` is a whole version of the body."""
        renamed = self._events(ticket, "renamed")
        title = title_at(ticket, ((e["created_at"], e["rename"]["from"]) for e in renamed), at)
        if not (found := self.forge.about(EDITS, number=ticket.number)):
            return None
        issue = found["issue"]
        if not issue["lastEditedAt"] or moment(issue["lastEditedAt"]) < at:
            return replace(ticket, title=title)
        versions = issue["userContentEdits"]["nodes"]
        earlier = (each for each in versions if moment(each["editedAt"]) < at)
        version = max(earlier, key=lambda each: each["editedAt"], default=None)
        if not version or version["deletedAt"] or len(versions) >= MOST_EDITS:
            return None
        return replace(ticket, title=title, body=version["diff"] or "")

    def is_own(self, login: str) -> bool:
        return self.forge.own_login() == login

    def _events(self, ticket: Ticket, *kinds: str) -> list[Json]:
        events = self.api.pages(f"/issues/{ticket.number}/events", FULL_PAGES)
        return [event for event in events if event["event"] in kinds]

    def review_notes(self, number: int) -> Iterator[Note]:
        reviews = list(self.api.pages(f"/pulls/{number}/reviews", FULL_PAGES))
        # A token that is a person's own is shown what they have yet to submit.
        unsent = {review["id"] for review in reviews if review["state"] == "PENDING"}
        for review in reviews:
            if review["user"] and review["body"] and review["id"] not in unsent:
                yield as_note(REVIEW, review)
        for each in self.api.pages(f"/pulls/{number}/comments", FULL_PAGES) if reviews else ():
            if each["user"] and each["pull_request_review_id"] not in unsent:
                first = str(each.get("in_reply_to_id") or each["id"])
                thread = Thread(id=first, path=each["path"], line=each.get("line"), remarks=[])
                yield as_note(IN_THREAD, each, thread)

    def reply(self, number: int, text: str, thread: Thread) -> None:
        self.api.send("POST", f"/pulls/{number}/comments/{thread.id}/replies", {"body": text})

    def path_of(self, note: Note) -> str:
        if note.thread:
            return f"/pulls/comments/{note.id.removeprefix(IN_THREAD)}"
        return super().path_of(note)
