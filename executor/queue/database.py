"""What the store asks of a database. Its SQL is written once, and a dialect fills in the rest.

Parameters are written `?`. A statement may also hold these marks:

    {id}, {real}     the types of a 64-bit integer and of a double
    {bytes}          the type of binary data
    {for_update}     lock the selected rows until the transaction ends
    {skip_locked}    the same, passing over rows that another transaction holds
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]


class Transaction(Protocol):
    now: float  # By the database's clock, never a host's.

    def rows(self, sql: str, *values: object) -> list[Row]: ...

    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed, by which a guarded `UPDATE` says whether it held."""

    def change_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def has_table(self, name: str) -> bool: ...


class Database(Protocol):
    """Every failure of the database itself is raised as `QueueError`."""

    name: str  # For messages, so it holds no password.

    def reading(self) -> AbstractContextManager[Transaction]:
        """One snapshot, which neither waits for a writer nor delays one."""

    def writing(self) -> AbstractContextManager[Transaction]:
        """All or nothing, and durable once the block is left."""

    def back_up(self, schema: int) -> None:
        """Keep a copy of what is committed. Called within `writing`, before a migration."""

    def notify(self) -> None:
        """Make the descriptor of `listen` readable, in any process. Never blocks or fails."""

    def listen(self) -> int: ...

    def close(self) -> None: ...


def rows_among(tx: Transaction, sql: str, values: Iterable[object]) -> list[Row]:
    """Run a query that holds `IN (...)` for any number of values."""
    distinct, step = list(dict.fromkeys(values)), 500
    found = []
    for start in range(0, len(distinct), step):
        some = distinct[start : start + step]
        found += tx.rows(sql.replace("...", ", ".join("?" * len(some))), *some)
    return found
