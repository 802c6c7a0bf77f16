"""A session is a random id that stands for a token, until it expires or its browser signs out.

A link to sign in with is such an id too, but it lasts minutes and is used up. Only digests are
stored, so a copy of the database signs nobody in.
"""

import secrets
from enum import StrEnum

from executor.queue.db.protocol import Transaction
from executor.queue.store.tokens import digest_of


class Kind(StrEnum):
    COOKIE = "cookie"
    LINK = "link"


LIFETIMES = {Kind.COOKIE: 7 * 86400, Kind.LINK: 15 * 60}


def begin(tx: Transaction, kind: Kind, token_digest: str) -> str:
    """Returns a new id that stands for the token. It also deletes those that have expired."""
    secret = secrets.token_urlsafe(32)
    tx.change("DELETE FROM sessions WHERE expires_at <= ?", tx.now)
    row = (digest_of(secret), kind.value, token_digest, tx.now + LIFETIMES[kind])
    tx.change("INSERT INTO sessions VALUES (?, ?, ?, ?)", *row)
    return secret


def token_digest(tx: Transaction, kind: Kind, secret: str) -> str | None:
    """Returns the digest of the token that an id stands for, or None if it stands for none."""
    query = "SELECT token_digest FROM sessions WHERE digest = ? AND kind = ? AND expires_at > ?"
    rows = tx.rows(query, digest_of(secret), kind.value, tx.now)
    return rows[0][0] if rows else None


def end(tx: Transaction, kind: Kind, secret: str) -> str | None:
    """Ends an id, and returns what `token_digest` would have. Of two callers, only one gets it."""
    found = token_digest(tx, kind, secret)
    is_ours = found and tx.change("DELETE FROM sessions WHERE digest = ?", digest_of(secret))
    return found if is_ours else None
