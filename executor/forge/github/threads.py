"""This module reads the threads of a review on GitHub. Only GraphQL says which are resolved."""

from collections.abc import Callable, Iterator

from executor.forge.api import MAX_PAGES
from executor.forge.protocol import OWN_MARK
from executor.forge.rest import Json
from executor.model.pull import Remark, Thread

THREADS = """query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 50, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved path line comments(last: 100) { nodes {
        body state author { __typename login } pullRequestReview { fullDatabaseId }
      } } }
    }
  } }
}"""
REPLY = """mutation($id: ID!, $body: String!) {
  addPullRequestReviewThreadReply(input: {pullRequestReviewThreadId: $id, body: $body}) {
    clientMutationId
  }
}"""
RESOLVE = "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { clientMutationId } }"


def read_threads(
    ask: Callable[..., Json], find_writers: Callable[[set[str]], set[str]]
) -> list[Thread]:
    """Returns the unresolved threads. `ask` runs a query about one pull request."""
    nodes = [node for node in _nodes(ask) if not node["isResolved"]]
    authors = (comment["author"] for node in nodes for comment in _submitted(node))
    # Here an app's name lacks "[bot]", so it may equal a person's.
    writers = find_writers({each["login"] for each in authors if each["__typename"] == "User"})

    def remark(comment: Json) -> Remark:
        author, is_app = comment["author"]["login"], comment["author"]["__typename"] == "Bot"
        can_write = author in writers and not is_app
        return Remark(
            author=author,
            body=comment["body"],
            review=int((comment["pullRequestReview"] or {}).get("fullDatabaseId") or 0),
            can_write=can_write,
            is_ours=(can_write or is_app) and comment["body"].startswith(OWN_MARK),
        )

    return [
        Thread(
            id=node["id"],
            path=node["path"],
            line=node["line"],
            remarks=list(map(remark, _submitted(node))),
        )
        for node in nodes
    ]


def _nodes(ask: Callable[..., Json]) -> Iterator[Json]:
    after = None
    for _ in range(MAX_PAGES):
        page = ask(THREADS, after=after)["pullRequest"]["reviewThreads"]
        yield from page["nodes"]
        if not page["pageInfo"]["hasNextPage"]:
            return
        after = page["pageInfo"]["endCursor"]


def _submitted(thread: Json) -> list[Json]:
    return [c for c in thread["comments"]["nodes"] if c["author"] and c["state"] == "SUBMITTED"]
