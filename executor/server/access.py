"""This module finds out which token a request carries, and whether its role allows it."""

from collections.abc import Collection

from fastapi import HTTPException, Request

from executor.queue.store import tokens
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role, Token

ANYONE = frozenset(Role)
READERS = frozenset({Role.SUBMIT, Role.READ})  # Hosts may not read logs or diffs.
SUBMITTERS = frozenset({Role.SUBMIT})
HOSTS = frozenset({Role.HOST})
HOUSEKEEPERS = HOSTS | SUBMITTERS


class TokenChecker:
    """Checks tokens by their digests, so a session can stand for a token without holding it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._admitted: dict[str, Role] = {}

    def admit(self, digest: str, roles: Collection[Role]) -> Token:
        """Returns the token, or refuses one that is unknown, revoked or of another role.

        It asks the database each time, so that a revocation holds at once on every server.
        """
        token = self._store.read(tokens.find, digest)
        if token is None:
            self._admitted.pop(digest, None)
            raise _unauthorized("the token is unknown or revoked")
        self._admitted[digest] = token.role
        if token.role not in roles:
            needed = " or ".join(sorted(roles))
            raise HTTPException(403, f"the token's role is {token.role}, and this needs {needed}")
        return token

    def was_admitted(self, digest: str, roles: Collection[Role]) -> bool:
        """Says whether the token passed last time. That only lets a small body be read early."""
        return self._admitted.get(digest) in roles


def bearer_digest(request: Request) -> str:
    """Returns the digest of the request's bearer token, or refuses a request that has none."""
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise _unauthorized("a token is needed: send the header `Authorization: Bearer TOKEN`")
    return tokens.digest_of(secret.strip())


def _unauthorized(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
