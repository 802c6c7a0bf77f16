"""This module asks GitHub's GraphQL API for what its REST API lacks."""

from typing import Any

from executor.forge.api import Api
from executor.model.errors import AttemptError, ErrorKind

MAKE_DRAFT = """mutation($id: ID!) {
  convertPullRequestToDraft(input: {pullRequestId: $id}) { pullRequest { isDraft } }
}"""
ENQUEUE = """mutation($id: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId }
}"""
DEQUEUE = "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }"
MERGE_QUEUE = """query($owner: String!, $name: String!, $base: String!) {
  repository(owner: $owner, name: $name) { mergeQueue(branch: $base) { id } }
}"""
QUEUE_PLACE = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    isMergeQueueEnabled
    isInMergeQueue
    timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {
      nodes { ... on RemovedFromMergeQueueEvent { reason } }
    }
  } }
}"""
PROTECTION = """query($owner: String!, $name: String!) {
  repository(owner: $owner, name: $name) {
    defaultBranchRef { refUpdateRule { requiresLinearHistory requiresSignatures } }
  }
}"""
LAST_CLOSING = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    timelineItems(last: 2, itemTypes: [BASE_REF_DELETED_EVENT, CLOSED_EVENT, REOPENED_EVENT]) {
      nodes { __typename }
    }
  } }
}"""


def ask(
    api: Api,
    url: str,
    document: str,
    variables: dict[str, object],
    what: str,
    refusal: ErrorKind = ErrorKind.FORGE_REFUSED,
) -> Any:
    """Returns the data of a reply, or None if the server is too old to know one of the fields.

    A refusal has the status 200, and is raised as `refusal`.
    """
    reply = api.post_to(url, {"query": document, "variables": variables}).json()
    if not (errors := reply.get("errors")):
        return reply["data"]
    codes = {error.get("extensions", {}).get("code") for error in errors}
    if "undefinedField" in codes and document.startswith("query"):
        return None
    kinds = {"RATE_LIMITED": ErrorKind.FORGE_UNAVAILABLE, "FORBIDDEN": ErrorKind.FORGE_REFUSED}
    raise AttemptError(
        kinds.get(errors[0].get("type"), refusal), f"{what}: {errors[0].get('message')}"
    )
