"""The embedded database is one file in the home, shared by every process on the host.

SQLite cannot announce a commit, so a FIFO beside the file wakes the process that waits for jobs.
Only one reader of a FIFO gets each ring, so the supervisor and the server have one each.
"""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from executor.config.home import Home
from executor.model.errors import InputError
from executor.process import files
from executor.queue.db.protocol import Conflict, Row, Transaction, checked
from executor.queue.protocol import QueueError

# Both sides open both ends: the listener never meets EOF, nor a ringer ENXIO or SIGPIPE.
BOTH_ENDS = os.O_RDWR | os.O_NONBLOCK


class QueueLost(InputError):
    """The queue's file was deleted, replaced or emptied, so whoever has it open must stop."""


class Doorbell:
    """Lets any process on this host wake the one that listens, through a FIFO."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._listener: int | None = None

    def ring(self) -> None:
        # A missing FIFO has no listener, and a full one has already been rung.
        with suppress(OSError):
            descriptor = os.open(self._path, BOTH_ENDS)
            try:
                os.write(descriptor, b"\0")
            finally:
                os.close(descriptor)

    def listen(self) -> int:
        if self._listener is None:
            if self._path.is_file():  # As a backup may restore it. It would always be readable.
                self._path.unlink(missing_ok=True)
            with suppress(FileExistsError):
                os.mkfifo(self._path, 0o600)
            self._listener = os.open(self._path, BOTH_ENDS)
        return self._listener

    def close(self) -> None:
        if self._listener is not None:
            os.close(self._listener)
            self._listener = None


BUSY_TIMEOUT = 60.0
RELEASED_SCHEMA = 1  # That of version 0.1.0, whose supervisor cannot restart in place.
LONGEST_PATH = 504  # SQLite takes 512 bytes, less room for the names of its side files.


class SQLite:
    """Implements `Database` with one connection, which threads take turns to use."""

    def __init__(self, path: Path, busy_timeout: float = BUSY_TIMEOUT) -> None:
        self.name = str(path)
        if len(bytes(path.resolve())) > LONGEST_PATH:
            cause = f"SQLite cannot open a path of over {LONGEST_PATH} bytes"
            raise InputError(f"home: {cause}: {path}")
        self._doorbell = Doorbell(path.with_suffix(".bell"))
        self._server_bell = Doorbell(path.with_suffix(".server.bell"))
        self._one_thread = threading.Lock()
        self._home = Home(path.parent)
        self._is_tight = False  # The last transaction found no room.
        with self._as_queue_errors():
            if not path.exists():
                _create(path)
            self._inode = path.stat().st_ino
            self._refuse_if_lost()  # SQLite would start a new queue, and delete the old one's log.
            self._connection = self._connect(path, busy_timeout)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN")

    def writing(self, *, alone: bool = True) -> AbstractContextManager[Transaction]:
        # A reader that turns writer fails at once where another has written; this one waits.
        return self._transaction("BEGIN IMMEDIATE")

    def back_up(self, tx: Transaction, schema: int) -> None:
        if schema == RELEASED_SCHEMA and _has_released_supervisor(self._home):
            raise InputError(
                f"{self.name}: a supervisor of version 0.1.0 is using this queue, and would "
                "terminate its jobs if the queue were upgraded. Run `executor-ctl stop`, which "
                "lets them end, and start it again."
            )
        backup = Path(f"{self.name}.schema-{schema}")
        draft = Path(f"{backup}.new")
        try:
            files.remove(draft)
            # SQLite copies nothing from a connection that is in the midst of writing.
            with closing(sqlite3.connect(self.name)) as old, closing(sqlite3.connect(draft)) as new:
                new.execute("PRAGMA journal_mode = OFF")
                old.backup(new)
            files.sync(draft)
            draft.replace(backup)
            files.sync(backup.parent)
        except (sqlite3.Error, OSError) as error:
            files.remove(draft)
            message = f"The queue was not upgraded, since its backup to {backup} failed: {error}"
            raise QueueError(message) from error

    def listen(self, *, for_server: bool = False) -> int:
        with self._as_queue_errors():
            return (self._server_bell if for_server else self._doorbell).listen()

    def close(self) -> None:
        self._doorbell.close()
        self._server_bell.close()
        self._connection.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        with self._one_thread, self._as_queue_errors():
            self._refuse_if_lost()
            try:
                self._connection.execute(begin)
                yield (tx := _Transaction(self._connection))
                self._connection.execute("COMMIT")
                self._is_tight = False
            except sqlite3.Error as error:
                if self._lacks_room(error) and self._make_room():
                    raise Conflict(f"The queue at {self.name} cannot be used: {error}") from error
                raise
            finally:
                self._connection.rollback()
        if tx.has_news:  # After the commit, so that whoever wakes finds the change.
            self._doorbell.ring()
            self._server_bell.ring()

    def _connect(self, path: Path, busy_timeout: float) -> sqlite3.Connection:
        """Connects, even on a full disk: SQLite needs room for its side files just to read."""
        while True:
            try:
                return _connect(path, busy_timeout)
            except sqlite3.Error as error:
                if not (self._lacks_room(error) and self._home.draw_on_reserve()):
                    raise

    def _lacks_room(self, error: sqlite3.Error) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)

    def _make_room(self) -> bool:
        """Makes room for another try, and says whether that is worth making.

        After a checkpoint the log's own space is used again. Only then is the reserve drawn on.
        """
        self._connection.rollback()
        is_worth_it = not self._is_tight or self._home.draw_on_reserve()
        self._is_tight = True
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return is_worth_it

    def _refuse_if_lost(self) -> None:
        """Refuses a file that was emptied, or that others no longer find under its name."""
        try:
            status = os.stat(self.name)
        except FileNotFoundError:
            status = None
        if not status or status.st_ino != self._inode:
            raise QueueLost(
                f"{self.name}: the queue was deleted or replaced while it was open. Start again "
                "to use what is there now."
            )
        if not status.st_size:
            raise QueueLost(
                f"{self.name}: the queue's file is empty, so its jobs are gone. Restore it from a "
                "backup, or delete it to start a new queue. Saved work stays in the home."
            )

    @contextmanager
    def _as_queue_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise QueueError(f"The queue at {self.name} cannot be used: {error}") from error


class _Transaction:
    locks_rows = False

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.now = time.time()
        self.has_news = False

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self._connection.execute(_in_dialect(sql), checked(values)).fetchall()

    def change(self, sql: str, *values: object) -> int:
        return self._connection.execute(_in_dialect(sql), checked(values)).rowcount

    def change_each(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        return self._connection.executemany(_in_dialect(sql), map(checked, rows)).rowcount

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def try_alone(self) -> bool:
        return True

    def exclude_writers(self) -> None:
        """Does nothing, since there is only ever one."""


@lru_cache(maxsize=256)
def _in_dialect(sql: str) -> str:
    # There is one writer at a time, so no row needs a lock.
    return sql.format(
        id="INTEGER", real="REAL", bytes="BLOB", bytewise="", for_update="", skip_locked=""
    )


def _has_released_supervisor(home: Home) -> bool:
    """Says whether the supervisor's lock is held past its first byte, as only 0.1.0 holds it."""
    try:
        # It stays open, since closing it would give up a lock that this process holds.
        lock = os.open(home.supervisor_lock, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 1)
    except (BlockingIOError, PermissionError):
        return True
    fcntl.lockf(lock, fcntl.LOCK_UN, 1, 1)
    return False


def _create(path: Path) -> None:
    """Makes a database in one step, so that an empty file always means damage."""
    draft, folder = Path(f"{path}.new"), os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists():
            return
        # The log of a deleted queue would be replayed into this one.
        for stale in (draft, f"{path}-wal", f"{path}-shm"):
            files.remove(stale)
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # This writes and syncs a first page.
        draft.rename(path)
        os.fsync(folder)
    finally:
        os.close(folder)


def _connect(path: Path, busy_timeout: float) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=busy_timeout, isolation_level=None, check_same_thread=False
    )
    try:
        _use_write_ahead_log(connection, time.monotonic() + busy_timeout)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
    except BaseException:
        connection.close()
        raise
    return connection


def _use_write_ahead_log(connection: sqlite3.Connection, deadline: float) -> None:
    """Switches the file to WAL. SQLite skips its busy timeout if two processes do so at once."""
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not busy or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
