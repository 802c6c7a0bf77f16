"""What the APIs of GitHub and Gitea have in common.

Which repository on which server the settings mean.
"""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar
from urllib.parse import unquote, urlsplit

from executor.config.settings import RepoSettings
from executor.forge.api import Api
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Issue, Pull, PullState

SCP_LIKE = re.compile(r"(?:[^/@]+@)?(\[[^/]+\]|[^/:]+):(?!//)(.*)")


@dataclass(frozen=True)
class Address:
    site: str  # Of the web pages, with any sub-path and no final slash.
    owner: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"


def locate(repo: RepoSettings) -> Address:
    """`forge_url` is the site. Where `url` names no repository there, it ends in /OWNER/NAME."""
    try:
        address = _address(*_split(repo.url))
        if repo.forge_url:
            address = _overridden(address, repo.forge_url)
    except ValueError as error:
        raise AttemptError(ErrorKind.FORGE_REFUSED, f"Bad url or forge_url: {error}.") from None
    if address is None:
        raise AttemptError(
            ErrorKind.FORGE_REFUSED,
            "The url names no repository on a forge. Set forge_url to https://HOST/OWNER/NAME.",
        )
    return address


def _overridden(address: Address | None, forge_url: str) -> Address | None:
    if not forge_url.lower().startswith(("http://", "https://")):
        raise ValueError("forge_url must start with https:// or http://")
    origin, path = _split(forge_url)
    if path[-2:] in (["api", "v1"], ["api", "v3"]):
        path = path[:-2]
    elif len(path) >= 2 and not (address and address.site.endswith("/".join(["", *path]))):
        return _address(origin, path)
    return address and Address("/".join([origin, *path]), address.owner, address.name)


def _split(url: str) -> tuple[str, list[str]]:
    """The web origin, without credentials, and the path's segments. A local path has neither."""
    if scp := SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme == "file":
        return "", []
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    path = [segment for segment in parts.path.split("/") if segment]
    if parts.scheme not in ("http", "https"):
        return f"https://{host}", path
    return f"{parts.scheme}://{host}{f':{parts.port}' if parts.port else ''}", path


def _address(origin: str, path: list[str]) -> Address | None:
    if len(path) < 2:
        return None
    *prefix, owner, name = path
    return Address("/".join([origin, *prefix]), unquote(owner), unquote(name).removesuffix(".git"))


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
