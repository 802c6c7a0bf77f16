"""Callers prove who they are to a server with tokens, of which only the digests are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import StrEnum

from executor.config.settings import TOKEN_NAME
from executor.model.errors import InputError
from executor.model.fields import shown
from executor.queue.db.protocol import Transaction


class Role(StrEnum):
    HOST = "host"
    SUBMIT = "submit"
    READ = "read"


@dataclass(frozen=True)
class Token:
    name: str
    role: Role
    created_at: float
    revoked_at: float | None = None


def digest_of(secret: str) -> str:
    """Hashes a token. It is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def create(tx: Transaction, name: str, role: Role) -> str:
    """Makes a token and returns its secret.

    A revoked token's name may be used again, and the new token then inherits its hosts.
    """
    secret = f"executor_{secrets.token_hex(32)}"
    if not tx.change(
        """INSERT INTO tokens (name, role, digest, created_at) VALUES (?, ?, ?, ?)
           ON CONFLICT (name) DO UPDATE SET role = excluded.role, digest = excluded.digest,
               created_at = excluded.created_at, revoked_at = NULL
           WHERE tokens.revoked_at IS NOT NULL""",
        *(_checked(name), role.value, digest_of(secret), tx.now),
    ):
        raise InputError(f"a token is already named {name}: revoke it, or choose another name")
    return secret


def revoke(tx: Transaction, name: str) -> None:
    query = "UPDATE tokens SET revoked_at = coalesce(revoked_at, ?) WHERE name = ?"
    if not tx.change(query, tx.now, _checked(name)):
        raise InputError(f"no token is named {name}: see `executor token list`")


def listed(tx: Transaction) -> list[Token]:
    rows = tx.rows("SELECT name, role, created_at, revoked_at FROM tokens ORDER BY name")
    return [Token(name, Role(role), *times) for name, role, *times in rows]


def find(tx: Transaction, digest: str) -> Token | None:
    """Returns the token with this digest, or None if it is unknown or revoked."""
    query = "SELECT name, role, created_at FROM tokens WHERE digest = ? AND revoked_at IS NULL"
    return next((Token(name, Role(role), at) for name, role, at in tx.rows(query, digest)), None)


def digest_for_links(tx: Transaction, name: str, role: Role) -> str:
    """Returns the digest of the token with this name. If need be it makes one that nobody holds."""
    rows = tx.rows("SELECT digest, role FROM tokens WHERE name = ? AND revoked_at IS NULL", name)
    if rows and rows[0][1] != role:
        raise InputError(f"the token {name} has the role {rows[0][1]}, not {role}: revoke it first")
    return str(rows[0][0]) if rows else digest_of(create(tx, name, role))


def _checked(name: str) -> str:
    if not TOKEN_NAME.fullmatch(name):
        raise InputError(f"{shown(name)} cannot name a token: use up to 64 letters, digits or _.@-")
    return name
