"""The reviews of a pull request on Gitea, and which of their authors may write."""

from executor.forge.http import MAX_PAGES, Api, segment
from executor.forge.rest import Json
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Review, ReviewComment, ReviewVerdict

PAGE = 50  # The most that Gitea gives by default.
VERDICTS = {
    "APPROVED": ReviewVerdict.APPROVED,
    "REQUEST_CHANGES": ReviewVerdict.CHANGES_REQUESTED,
    "COMMENT": ReviewVerdict.COMMENTED,
}


def read_reviews(api: Api, number: int) -> list[Review]:
    path = f"/pulls/{number}/reviews"
    entries = [entry for entry in _all_pages(api, path) if entry["user"]]
    given = [entry for entry in entries if entry["state"] in VERDICTS and not entry["dismissed"]]
    official = {_author(entry) for entry in entries if entry["official"]}
    writers = _writers(api, set(map(_author, given)), official)
    return [
        Review(
            id=entry["id"],
            author=_author(entry),
            can_write=_author(entry) in writers,
            verdict=VERDICTS[entry["state"]],
            head=entry["commit_id"] or None,
            body=entry["body"],
            comments=_comments(api, f"{path}/{entry['id']}") if entry["comments_count"] else [],
        )
        for entry in given
    ]


def _author(entry: Json) -> str:
    return str(entry["user"]["login"])


def _all_pages(api: Api, path: str) -> list[Json]:
    """This list has no links, and its total counts unsubmitted reviews that it does not show."""
    entries: list[Json] = []
    for page in range(1, MAX_PAGES):
        reply = api.send("GET", path, query={"page": page, "limit": PAGE})
        more = reply.json() or []
        entries += more
        if not more or str(len(entries)) == reply.headers.get("x-total-count"):
            return entries
    raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"The forge's list {path} has no end.")


def _comments(api: Api, review: str) -> list[ReviewComment]:
    return [
        ReviewComment(path=comment["path"], line=comment["position"] or None, body=comment["body"])
        for comment in api.get(f"{review}/comments")
        if not comment["resolver"]
    ]


def _writers(api: Api, authors: set[str], official: set[str]) -> set[str]:
    """Only an administrator may ask for another's permission."""
    writers = set()
    for author in authors:
        reply = api.send("GET", f"/collaborators/{segment(author)}/permission", allow=(403, 404))
        if reply.status == 403:
            return _evident_writers(api, official)
        if reply.ok and reply.json()["permission"] in ("write", "admin", "owner"):
            writers.add(author)
    return writers


def _evident_writers(api: Api, official: set[str]) -> set[str]:
    """A person's repository can assign its writers; an organisation's also teams that only read.

    There, a reviewer must also be one whose word Gitea itself counts.
    """
    assignable = {user["login"] for user in api.get("/assignees")}
    owned_by_person = api.send("GET", "/teams", allow=(403, 404, 405)).status == 405
    return assignable if owned_by_person else assignable & official
