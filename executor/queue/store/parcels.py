"""An attempt's parcel is files beside an embedded queue, or rows if its host has sent it."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import NamedTuple

import msgspec

from executor.config.home import Home
from executor.model.exchange import ParcelPiece
from executor.model.outcome import AttemptRecord
from executor.queue.db.protocol import Transaction
from executor.queue.parcel import LARGEST_PARCEL, LONGEST_LIST, Item, Parcel, starts
from executor.queue.store import logs
from executor.queue.store.columns import possible_ids

ITS_OWN = "job_id = ? AND number = ?"


class Enclosure(NamedTuple):
    """Holds an item of a parcel. It has an offset only if all of it can be read here."""

    item: Item
    offset: int | None


def append(tx: Transaction, host_id: str, piece: ParcelPiece) -> int | None:
    """Stores what is new in a piece, and returns the size from which the host is to go on.

    Returns None if the attempt is not this host's, or the parcel is over its limit.
    """
    lease = piece.lease
    found = possible_ids([lease.job_id]) and tx.rows(
        "SELECT number FROM attempts WHERE job_id = ? AND token = ? AND host_id = ? {for_update}",
        *(lease.job_id, lease.token, host_id),
    )
    if not found or piece.offset + len(piece.data) > LARGEST_PARCEL:
        return None
    attempt = (lease.job_id, int(found[0][0]))
    size = _size_sent(tx, *attempt)
    if size and not piece.offset:
        # A host that has restarted begins again. If its files have changed, so has the stream.
        stored = _read_rows(tx, *attempt, 0, len(piece.data))
        if not piece.data.startswith(stored):
            tx.change(f"DELETE FROM parcel_pieces WHERE {ITS_OWN}", *attempt)
            size = 0
    if not 0 <= piece.offset <= size or not (unseen := piece.data[size - piece.offset :]):
        return size
    return add_piece(tx, *attempt, size, unseen)


def add_piece(tx: Transaction, job_id: int, number: int, size: int, data: bytes) -> int:
    """Stores data at the end of a parcel of `size` bytes, and returns the new size."""
    size += len(data)
    tx.change("INSERT INTO parcel_pieces VALUES (?, ?, ?, ?)", job_id, number, size, data)
    return size


def contents(tx: Transaction, home: Home, attempt: AttemptRecord) -> list[Enclosure]:
    """Lists an attempt's parcel, which is empty if it had none or that has expired."""
    size, read = opened(tx, home, attempt)
    line = b""
    while b"\n" not in line and len(line) < LONGEST_LIST and (more := read(len(line), 2**16)):
        line += more
    line = line.partition(b"\n")[0]
    with suppress(ValueError):
        items = msgspec.json.decode(line, type=list[Item])
        return [
            Enclosure(item, at if item.is_enclosed and 0 <= at <= at + item.size <= size else None)
            for item, at in zip(items, starts(items, len(line) + 1), strict=False)
        ]
    return []


def opened(
    tx: Transaction, home: Home, attempt: AttemptRecord
) -> tuple[int, Callable[[int, int], bytes]]:
    """Returns a parcel's size, and a function that reads up to so many bytes from an offset."""
    job_id, number = attempt.job_id, attempt.number
    if size := _size_sent(tx, job_id, number):
        return size, lambda offset, most: _read_rows(tx, job_id, number, offset, most)
    names = attempt.outcome.evidence.artifacts if attempt.outcome else []
    parcel = Parcel(home, job_id, number, names, room=inf)
    return parcel.size, parcel.read


def read(tx: Transaction, home: Home, attempt: AttemptRecord, offset: int, most: int) -> bytes:
    """Returns up to `most` bytes of a parcel."""
    return opened(tx, home, attempt)[1](offset, most)


def _size_sent(tx: Transaction, job_id: int, number: int) -> int:
    query = f"SELECT coalesce(max(ends_at), 0) FROM parcel_pieces WHERE {ITS_OWN}"
    return int(tx.rows(query, job_id, number)[0][0])


def _read_rows(tx: Transaction, job_id: int, number: int, offset: int, most: int) -> bytes:
    return logs.read_pieces(tx, "parcel_pieces", job_id, number, offset, most)[:most]
