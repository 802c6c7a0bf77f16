"""This module stores the parts of a request that is too large to pass a proxy whole.

They lie in the database, since each may come to another server. An upload belongs to the token that
sent it. One that queues jobs leaves a receipt, so that asking again never queues them twice.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from executor.queue.db.protocol import Transaction

KEPT_FOR = 6 * 3600.0
ITS_OWN = "owner = ? AND upload = ?"


class Upload(NamedTuple):
    """Names an upload by its token, and by what the client called it."""

    owner: str
    name: str


def add(tx: Transaction, upload: Upload, offset: int, data: bytes, allowance: int) -> None:
    """Stores a part. A token that holds more than its allowance first loses its other uploads."""
    query = (
        "SELECT coalesce(sum(length(data)), 0) FROM upload_parts WHERE owner = ? AND upload <> ?"
    )
    if offset == 0 and tx.rows(query, *upload)[0][0] > allowance:
        tx.change("DELETE FROM upload_parts WHERE owner = ? AND upload <> ?", *upload)
    if offset == _size(tx, upload):
        insert = "INSERT INTO upload_parts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        tx.change(insert, *upload, offset, tx.now, data)


def parts(tx: Transaction, upload: Upload) -> list[bytes]:
    """Returns an upload's parts, in order and with no gap."""
    query = f"SELECT data FROM upload_parts WHERE {ITS_OWN} ORDER BY starts_at"
    return [data for (data,) in tx.rows(query, *upload)]


def remove(tx: Transaction, upload: Upload) -> None:
    tx.change(f"DELETE FROM upload_parts WHERE {ITS_OWN}", *upload)


def receipt(tx: Transaction, upload: Upload) -> list[int] | None:
    """Returns the ids of the jobs that an upload has queued, or None if it has queued none."""
    rows = tx.rows(f"SELECT job_ids FROM receipts WHERE {ITS_OWN}", *upload)
    return msgspec.json.decode(rows[0][0], type=list[int]) if rows else None


def once(tx: Transaction, upload: Upload, submit: Callable[[], list[int]]) -> list[int]:
    """Queues an upload's jobs unless that has been done, and returns their ids."""
    if (job_ids := receipt(tx, upload)) is None:
        job_ids = submit()
        text = msgspec.json.encode(job_ids).decode()
        tx.change("INSERT INTO receipts VALUES (?, ?, ?, ?)", *upload, tx.now, text)
    return job_ids


def expire(tx: Transaction) -> None:
    """Deletes the parts and receipts that nobody will ask for any more."""
    for table in ("upload_parts", "receipts"):
        tx.change(f"DELETE FROM {table} WHERE stored_at < ?", tx.now - KEPT_FOR)


def _size(tx: Transaction, upload: Upload) -> int:
    query = f"""SELECT starts_at + length(data) FROM upload_parts WHERE {ITS_OWN}
                ORDER BY starts_at DESC LIMIT 1"""
    return sum(size for (size,) in tx.rows(query, *upload))
