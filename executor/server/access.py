"""Who is asking, and whether they may."""

from collections.abc import Collection

from fastapi import HTTPException, Request

from executor.queue.store import tokens
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role, Token

ANYONE = frozenset(Role)
PEOPLE = frozenset({Role.SUBMIT, Role.READ})
SUBMITTERS = frozenset({Role.SUBMIT})
HOSTS = frozenset({Role.HOST})
KEEPERS = HOSTS | SUBMITTERS


class Gate:
    """It judges digests, so a session can stand for a token without holding it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._admitted: dict[str, Role] = {}

    def admit(self, digest: str, roles: Collection[Role]) -> Token:
        """Blocks on the database each time, so that a revocation holds at once on every server."""
        with self._store.transaction(write=False) as tx:
            token = tokens.find(tx, digest)
        if token is None:
            self._admitted.pop(digest, None)
            raise _unauthorized("the token is unknown or revoked")
        self._admitted[digest] = token.role
        if token.role not in roles:
            needed = " or ".join(sorted(roles))
            raise HTTPException(403, f"the token's role is {token.role}, and this needs {needed}")
        return token

    def is_familiar(self, digest: str, roles: Collection[Role]) -> bool:
        """Whether it was admitted last time. That earns the reading of a small body, no more."""
        return self._admitted.get(digest) in roles


def bearer_digest(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise _unauthorized("a token is needed: send the header `Authorization: Bearer TOKEN`")
    return tokens.digest_of(secret.strip())


def bound_id(token: Token, host_id: str) -> str:
    """A host's id in the queue. No token can spell that of another token's host."""
    return f"{token.name}/{host_id}"


def own_id(bound: str) -> str:
    """The id by which the host knows itself."""
    return bound.split("/", 1)[-1]


def _unauthorized(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
