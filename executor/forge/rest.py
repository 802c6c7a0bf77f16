"""What the APIs of GitHub and Gitea have in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from executor.forge.address import Address
from executor.forge.http import Api
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Issue, Pull, PullState

Json = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")


def reads_replies(method: Callable[P, T]) -> Callable[P, T]:
    """A reply of the wrong shape is the forge's fault."""

    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"The forge's reply for {method.__name__} makes no sense: {error!r}"
            raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, message) from error

    return guarded


class RestForge(ABC):
    def __init__(self, api: Api, address: Address) -> None:
        self.api, self.address = api, address

    @abstractmethod
    def find_pull(self, branch: str) -> Pull | None: ...

    @abstractmethod
    def create_pull(self, fields: Json, draft: bool) -> Json:
        """`fields` holds head, base, title and body."""

    @reads_replies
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
        return bool(repository["permissions"]["push"])

    @reads_replies
    def issue(self, number: int) -> Issue:
        data = self.api.get(f"/issues/{number}")
        body = data.get("body") or ""
        return Issue(number=data["number"], url=data["html_url"], title=data["title"], body=body)

    @reads_replies
    def pull(self, number: int) -> Pull:
        return self.read_pull(self.api.get(f"/pulls/{number}"))

    @reads_replies
    def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return self.read_pull(self.create_pull(fields, draft))
        except AttemptError:
            if (found := self.find_pull(branch)) and found.state is PullState.OPEN:
                return found
            raise

    @reads_replies
    def update_pull(self, number: int, *, body: str | None = None, base: str | None = None) -> Pull:
        fields = {
            k: value for k, value in {"body": body, "base": base}.items() if value is not None
        }
        return self.read_pull(self.api.send("PATCH", f"/pulls/{number}", fields).json())

    def read_pull(self, data: Json) -> Pull:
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
            from_fork=not head["repo"] or head["repo"]["id"] != base["repo"]["id"],
            mergeable=data.get("mergeable"),
            merge_commit=data.get("merge_commit_sha") if merged else None,
        )
