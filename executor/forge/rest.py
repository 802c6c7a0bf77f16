"""This module holds what the APIs of GitHub and Gitea have in common."""

from abc import abstractmethod
from datetime import datetime
from typing import Any

from executor.forge.address import Address
from executor.forge.api import Api
from executor.forge.protocol import Comment, Forge
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Issue, Pull, PullState

Json = dict[str, Any]
FULL_PAGES: dict[str, str | int] = {"per_page": 100}


def moment(text: str) -> float:
    """Converts one of the API's times to seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp()


class RestForge(Forge):
    """Implements the part of `Forge` that is the same for every API shaped like GitHub's."""

    def __init__(self, api: Api, address: Address) -> None:
        self.api, self.address = api, address

    @abstractmethod
    def find_pull(self, branch: str) -> Pull | None: ...

    @abstractmethod
    def create_pull(self, fields: Json, draft: bool) -> Json:
        """Asks the forge for a pull request. `fields` holds head, base, title and body."""

    def check_access(self) -> None:
        reply, name = self.api.send("GET", "", allow=[404]), self.address.full_name
        if not reply.ok:
            message = f"{self.address.site} has no repository {name} that the token can see."
            raise AttemptError(ErrorKind.FORGE_REFUSED, message)
        if reply.json().get("archived"):
            raise AttemptError(ErrorKind.FORGE_REFUSED, f"{name} is archived.")
        if not self.may_push(reply.json()):
            raise AttemptError(ErrorKind.FORGE_REFUSED, f"The token may not push to {name}.")

    def may_push(self, repository: Json) -> bool:
        """Says whether the API's description of the repository lets the token push."""
        return bool(repository["permissions"]["push"])

    def issue(self, number: int) -> Issue:
        data = self.api.get(f"/issues/{number}")
        return Issue(
            number=data["number"],
            url=data["html_url"],
            title=data["title"],
            body=data.get("body") or "",
            is_open=data["state"] == "open",
        )

    def open_pulls(self) -> list[Pull]:
        return list(map(self.read_pull, self.api.pages("/pulls", {"state": "open", **FULL_PAGES})))

    def pull(self, number: int) -> Pull:
        return self.read_pull(self.api.get(f"/pulls/{number}"))

    def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return self.read_pull(self.create_pull(fields, draft))
        except AttemptError:
            if (found := self.find_pull(branch)) and found.state is PullState.OPEN:
                return found
            raise

    def update_pull(self, number: int, *, body: str | None = None, base: str | None = None) -> Pull:
        fields = {k: v for k, v in {"body": body, "base": base}.items() if v is not None}
        try:
            return self.read_pull(self.api.send("PATCH", f"/pulls/{number}", fields).json())
        except AttemptError:
            # A forge retargets by itself when the base is deleted, and may then refuse us.
            if base is None or (pull := self.pull(number)).base != base:
                raise
            return pull if body is None else self.update_pull(number, body=body)

    def close_pull(self, number: int, body: str) -> Pull:
        fields = {"state": "closed", "body": body}
        return self.read_pull(self.api.send("PATCH", f"/pulls/{number}", fields).json())

    def add_labels(self, number: int, labels: list[str]) -> None:
        self.api.send("POST", f"/issues/{number}/labels", {"labels": labels})

    def request_review(self, number: int, reviewer: str) -> None:
        organisation, _, name = reviewer.removeprefix("@").rpartition("/")
        fields = {"team_reviewers" if organisation else "reviewers": [name]}
        self.api.send("POST", f"/pulls/{number}/requested_reviewers", fields)

    def comments(self, number: int) -> list[Comment]:
        """Reads the conversation. A token of Gitea's that has no scope for issues sees none."""
        listed = self.api.pages(f"/issues/{number}/comments", FULL_PAGES, allow=[403])
        return [
            Comment(
                id=data["id"],
                author=data["user"]["login"],
                body=data.get("body") or "",
                created_at=moment(data["created_at"]),
            )
            for data in listed
            if data["user"]
        ]

    def read_pull(self, data: Json) -> Pull:
        """Converts the API's description of a pull request."""
        merged = bool(data.get("merged_at"))
        head, base = data["head"], data["base"]
        return Pull(
            number=data["number"],
            url=data["html_url"],
            state=PullState.MERGED if merged else PullState(data["state"]),
            title=data["title"],
            body=data["body"] or "",
            draft=bool(data.get("draft")),
            branch=head["ref"],
            head=head["sha"],
            base=base["ref"],
            author=(data.get("user") or {}).get("login", ""),
            from_fork=not head["repo"] or head["repo"]["id"] != base["repo"]["id"],
            mergeable=data.get("mergeable"),
            merge_commit=data.get("merge_commit_sha") if merged else None,
        )
