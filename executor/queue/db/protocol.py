"""This module states what the store asks of a database, so that its SQL is written only once.

Parameters are written `?`. A statement may also hold these marks:

    {id}, {real}     the types of a 64-bit integer and of a double
    {bytes}          the type of binary data
    {bytewise}       compare this text by its bytes, whatever the locale
    {for_update}     lock the selected rows until the transaction ends
    {skip_locked}    the same, passing over rows that another transaction holds

Writers take turns: whatever ends or queues a job, and so moves lanes and dependents, runs `alone`.
Heartbeats, logs and claims run beside that writer and each other, under row locks.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from executor.model.errors import InputError
from executor.queue.protocol import QueueError

Row = tuple[Any, ...]

# Each table comes after those that it refers to.
TABLES = (
    *("job_counter", "jobs", "specs", "dependencies", "attempts", "publications", "log_pieces"),
    *("parcel_pieces", "patches", "messages", "troubled_checks", "tallies", "hosts", "tokens"),
    "sessions",
    *("meters", "notice_targets", "noticed_pauses", "notices"),
    *("clocks", "clock_steps", "upload_parts", "receipts", "schedules"),
    *("polls", "orders"),
)


class Conflict(QueueError):
    """The database undid the transaction in favour of another. It can be run again at once."""


class Transaction(Protocol):
    """Runs statements that are committed together or not at all."""

    now: float  # By the database's clock, never a host's.
    has_news: bool  # Set it, and the commit makes `listen` readable in every process.

    @property
    def locks_rows(self) -> bool:
        """Says whether other transactions may be skipping the rows that this one has locked."""

    def rows(self, sql: str, *values: object) -> list[Row]: ...

    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed, by which a guarded `UPDATE` says whether it held."""

    def change_each(self, sql: str, rows: Iterable[Sequence[object]]) -> int: ...

    def has_table(self, name: str) -> bool: ...

    def try_alone(self) -> bool:
        """Takes the writers' turn unless that would mean waiting, and says whether it did."""

    def exclude_writers(self) -> None:
        """Waits until no other transaction writes, and keeps it so. It needs the writers' turn."""


class Database(Protocol):
    """Gives out transactions.

    Every failure of the database itself is a `QueueError`, and a refused value is an `InputError`.
    """

    name: str  # For messages, so it holds no password.

    def reading(self) -> AbstractContextManager[Transaction]:
        """Opens one snapshot, which neither waits for a writer nor delays one."""

    def writing(self, *, alone: bool = True) -> AbstractContextManager[Transaction]:
        """Opens a transaction that is durable once the block is left."""

    def back_up(self, tx: Transaction, schema: int) -> None:
        """Keeps a copy of what is committed, before the migration that `tx` is to make."""

    def listen(self, *, for_server: bool = False) -> int:
        """Returns a descriptor that turns readable when a transaction with news commits.

        A server says that it is one, so that it takes no news from the supervisor beside it.
        """

    def close(self) -> None: ...


def checked(values: Sequence[object]) -> Sequence[object]:
    """Returns the values, and refuses any that one database would store and the other would not."""
    for value in filter(None, values):
        if isinstance(value, str):
            if "\0" in value:
                raise refused_value(f"{value[:60]!a} holds a NUL")
        elif isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise refused_value("a number does not fit in 64 bits")
        elif isinstance(value, float) and not math.isfinite(value):
            raise refused_value(f"{value} is not a finite number")
    return values


def refused_value(cause: Exception | str) -> InputError:
    """Returns the error for a value that cannot be stored."""
    if isinstance(cause, UnicodeEncodeError):
        around = cause.object[max(0, cause.start - 30) : cause.end + 30]
        cause = f"text that is not UTF-8: {around!a}"
    return InputError("the queue cannot store a value: " + str(cause).partition("\n")[0])


def rows_among(tx: Transaction, sql: str, values: Iterable[object]) -> list[Row]:
    """Runs a query that holds `IN (...)` for any number of values."""
    distinct, step = list(dict.fromkeys(values)), 500
    found = []
    for start in range(0, len(distinct), step):
        some = distinct[start : start + step]
        found += tx.rows(sql.replace("...", ", ".join("?" * len(some))), *some)
    return found
