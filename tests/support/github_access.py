"""Which tokens the stand-in takes, and what each may call. `github_state` lists the sources."""

from typing import NamedTuple

from tests.support.github_state import NAME, OWNER, ROLES, Refusal

PREFIXES = {"classic": "token-of-", "fine-grained": "github_pat_"}
NOT_ACCESSIBLE = "Resource not accessible by personal access token"


class Login(NamedTuple):
    user: str | None
    kind: str | None


def log_in(authorization):
    token = authorization.partition(" ")[2]
    for kind, prefix in PREFIXES.items():
        if token.startswith(prefix) and token.removeprefix(prefix) in ROLES:
            return Login(token.removeprefix(prefix), kind)
    return Login(None, None)


def admit(login, operation, call):
    if not login.user:
        raise Refusal(401, "Bad credentials")
    if (call.owner, call.repo) != (OWNER, NAME):
        raise Refusal(404, "Not Found")
    if operation.described["method"] != "get" and ROLES[login.user] == "read":
        raise Refusal(403, NOT_ACCESSIBLE)
    # A fine-grained token cannot call the Checks API. [tokens]
    if login.kind == "fine-grained" and operation.name.startswith("checks/"):
        raise Refusal(403, NOT_ACCESSIBLE)
