"""An attempt's log is a file beside an embedded queue, or rows if its host has sent it."""

from contextlib import suppress
from pathlib import Path

from executor.config.home import Home
from executor.model.exchange import LogPiece
from executor.queue.db.protocol import Transaction
from executor.queue.store import clock
from executor.queue.store.columns import possible_ids

LARGEST_READ = 2**20
LARGEST_LOG = 2**30


def append(tx: Transaction, host_id: str, piece: LogPiece) -> int | None:
    """Stores what is new in a piece, and returns the size from which the host is to go on.

    Returns None if the attempt is not this host's, or the log has reached its limit.
    """
    lease = piece.lease
    found = possible_ids([lease.job_id]) and tx.rows(
        """SELECT number, log_size FROM attempts WHERE job_id = ? AND token = ? AND host_id = ?
           {for_update}""",
        *(lease.job_id, lease.token, host_id),
    )
    if not found or (size := int(found[0][1])) >= LARGEST_LOG:
        return None
    if not 0 <= piece.offset <= size or not (unseen := piece.data[size - piece.offset :]):
        return size
    return add_piece(tx, lease.job_id, found[0][0], size, unseen)


def add_piece(tx: Transaction, job_id: int, number: int, size: int, data: bytes) -> int:
    """Stores data at the end of a log of `size` bytes, and returns the new size."""
    size += len(data)
    tx.change("INSERT INTO log_pieces VALUES (?, ?, ?, ?)", job_id, number, size, data)
    query = "UPDATE attempts SET log_size = ? WHERE job_id = ? AND number = ?"
    tx.change(query, size, job_id, number)
    return size


def read(tx: Transaction, home: Home | None, job_id: int, attempt: int, offset: int) -> bytes:
    """Returns the next part of a log, from its rows if it has any and else from its file."""
    if not (possible_ids([job_id]) and possible_ids([attempt]) and 0 <= offset < 2**62):
        return b""
    if _size_sent(tx, job_id, attempt):
        return read_pieces(tx, "log_pieces", job_id, attempt, offset, LARGEST_READ)
    return read_file(home.log(job_id, attempt), offset) if home else b""


def size_of(tx: Transaction, home: Home, job_id: int, attempt: int) -> int:
    """Returns the length of an attempt's log in bytes, which is 0 if it has none."""
    with suppress(FileNotFoundError):
        return _size_sent(tx, job_id, attempt) or home.log(job_id, attempt).stat().st_size
    return 0


def _size_sent(tx: Transaction, job_id: int, attempt: int) -> int:
    query = "SELECT log_size FROM attempts WHERE job_id = ? AND number = ?"
    return sum(size for (size,) in tx.rows(query, job_id, attempt))


def is_gone(tx: Transaction, home: Home, job_id: int, attempt: int) -> bool:
    """Says whether an ended attempt's log has been deleted, as opposed to being empty."""
    query = "SELECT log_size, host_id FROM attempts WHERE job_id = ? AND number = ?"
    [(size, host_id)] = tx.rows(query, job_id, attempt)
    if size:
        return not read_pieces(tx, "log_pieces", job_id, attempt, size - 1, 1)
    came_by_server = "/" in host_id  # The server puts a token's name before such an id.
    return not (came_by_server or home.log(job_id, attempt).exists())


def read_pieces(
    tx: Transaction, table: str, job_id: int, attempt: int, offset: int, about: int
) -> bytes:
    """Returns about so many bytes from a table of pieces. It reads whole pieces, at least one."""
    rows = tx.rows(
        f"""SELECT ends_at, data FROM {table}
           WHERE job_id = ? AND number = ? AND ends_at > ? AND ends_at <= (
               SELECT min(ends_at) + ? FROM {table}
               WHERE job_id = ? AND number = ? AND ends_at > ?)
           ORDER BY ends_at""",
        *(job_id, attempt, offset, about, job_id, attempt, offset),
    )
    data = b"".join(piece for _, piece in rows)
    return data[len(data) - (rows[-1][0] - offset) :] if rows else b""


def read_file(path: Path, offset: int) -> bytes:
    """Returns the next part of a log file, or nothing if there is no such file."""
    with suppress(FileNotFoundError), path.open("rb") as log:
        log.seek(offset)
        return log.read(LARGEST_READ)
    return b""


def expire(tx: Transaction, age: float) -> int:
    """Deletes the stored logs and parcels of attempts that ended over `age` seconds ago."""
    then = clock.ago(tx, age)
    return sum(
        tx.change(
            f"""DELETE FROM {table} WHERE EXISTS (
                    SELECT 1 FROM attempts a WHERE a.job_id = {table}.job_id
                    AND a.number = {table}.number AND a.finished_at < ?)""",
            then,
        )
        for table in ("log_pieces", "parcel_pieces")
    )
