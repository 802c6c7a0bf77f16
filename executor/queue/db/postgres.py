"""Any number of servers, and their threads, can share one PostgreSQL database.

Transactions borrow their connections from `psycopg_pool`. One more connection listens for the
`NOTIFY` by which a commit announces news. A forked child must use and close none of them.
"""

import atexit
import logging
import os
import selectors
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import count
from re import search, sub
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import ConnectionPool, PoolTimeout

from executor.model.errors import InputError
from executor.queue.db.protocol import TABLES, Conflict, Row, Transaction, checked, refused_value
from executor.queue.protocol import QueueError, QueueRefused

CHANNEL = "executor"
TIMEOUT = 60  # Seconds, for a statement, a lock, or a stalled process that holds one.
LONGEST_SILENCE = TIMEOUT + 5.0  # A database that still runs has ended the statement by then.
RECONNECT_DELAY = 0.5
POOL_SIZE = 8
OUTAGE_CHECK = 0.5  # Seconds of waiting for the pool, before asking whether the database is down.

# The failures that only a person can mend. One of a connection has no code, so it is known by the
# server's words, and in another language than English it passes for an outage.
REFUSAL_CODES = ("28", "3D", "3F", "42501")
REFUSAL_WORDS = (
    r'authentication failed|no password supplied|pg_hba\.conf|(role|database) ".*" does not exist'
    r"|permission denied for|not permitted to log in|certificate verify failed"
)

# The pool logs every loan, and its warnings repeat what a `QueueError` says.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)

# The URL may set each of these otherwise.
DEFAULTS = {
    "application_name": "executor",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}

# Every query has an index. A plan prepared while the tables were small must go on using it.
SESSION = f"""
    SET statement_timeout = '{TIMEOUT}s';
    SET idle_in_transaction_session_timeout = '{TIMEOUT}s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""


class _Connection(psycopg.Connection[Row]):
    """Gives up on a database that is frozen, whose kernel still answers the keepalives."""

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._until_silent(gen), *args, **kwargs)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Passes on the driver's waits. It resumes each ten times a second, ready or not."""
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > LONGEST_SILENCE:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer within {LONGEST_SILENCE:g}s")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Address:
    """Knows how to connect to a database, and how to name it without its password."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):  # Its message would quote the URL.
            raise InputError("database: PostgreSQL cannot read this URL") from None
        place = ":".join(str(given[part]) for part in ("host", "port") if part in given)
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"
        if "@" in self.name or not str(given.get("port", "")).replace(",", "0").zfill(1).isdigit():
            # Part of the password has been taken for the host, the port or the database.
            raise InputError("database: check the port, and write @ as %40 and / as %2F in a login")
        self._password = str(given.get("password", ""))
        self.conninfo = make_conninfo("", **(DEFAULTS | given | {"client_encoding": "UTF8"}))  # type: ignore[arg-type]

    def connect(self) -> psycopg.Connection:
        """Opens a connection outside the pool."""
        self.configure(connection := _Connection.connect(self.conninfo))
        return connection

    def configure(self, connection: psycopg.Connection) -> None:
        """Prepares a new connection for the store's queries, or closes it and raises."""
        connection.autocommit, connection.prepare_threshold = True, 1
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise InputError(f"database: {self.name} is in {encoding}, and must be in UTF8")
            connection.execute(SESSION.encode(), prepare=False)
        except BaseException:
            connection.close()
            raise

    def cause(self, error: Exception) -> str:
        """Returns the first line of an error, with the password hidden."""
        line = str(error).partition("\n")[0]
        return line.replace(self._password, "***") if self._password else line


class Listener:
    """Turns the database's notifications into a readable pipe, and reconnects when it must."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._guard = threading.Lock()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def listen(self) -> int:
        with self._guard:
            if self._thread is None:
                connection = self._subscribe()
                self._bell, self._ringer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                self._stop = os.eventfd(0)
                self._thread = threading.Thread(target=self._run, args=[connection], daemon=True)
                self._thread.start()
            return self._bell

    def close(self) -> None:
        with self._guard:
            if self._thread:
                self._closing.set()
                os.eventfd_write(self._stop, 1)
                self._thread.join()
                self._thread = None
                for descriptor in (self._bell, self._ringer, self._stop):
                    os.close(descriptor)

    def _subscribe(self) -> psycopg.Connection:
        connection = self._address.connect()
        connection.execute(f"LISTEN {CHANNEL}".encode())
        return connection

    def _run(self, connection: psycopg.Connection) -> None:
        self._relay(connection)
        while not self._closing.wait(RECONNECT_DELAY):
            with suppress(psycopg.Error, InputError):
                connection = self._subscribe()
                self._ring()  # For whatever was announced meanwhile.
                self._relay(connection)

    def _relay(self, connection: psycopg.Connection) -> None:
        """Rings for each notification, until the connection is lost or the listener is closed."""
        with closing(connection), selectors.PollSelector() as selector, suppress(psycopg.Error):
            selector.register(connection.fileno(), selectors.EVENT_READ)
            selector.register(self._stop, selectors.EVENT_READ)
            while not self._closing.is_set():
                if list(connection.notifies(timeout=0)):
                    self._ring()
                selector.select()

    def _ring(self) -> None:
        with suppress(BlockingIOError):  # A full pipe has already been rung.
            os.write(self._ringer, b"\0")


WRITERS_LOCK = int.from_bytes(b"executor")
OTHERS_LOCK = WRITERS_LOCK + 1  # Shared by those who write beside the one that has the turn.

# Each goes to the server in one message. The time is read once any lock has been granted.
NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"
READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {NOW}"
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
WRITE = f"{BEGIN}; SELECT pg_advisory_xact_lock_shared({OTHERS_LOCK}); {NOW}"
WRITE_ALONE = f"{BEGIN}; SELECT pg_advisory_xact_lock({WRITERS_LOCK}); {NOW}"


class PostgreSQL:
    """Implements `Database` for any number of threads."""

    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self.name = self._address.name
        self._listener = Listener(self._address)
        # With no time to reconnect, the pool gives up at once and tries again for the next caller.
        # Its own growing pauses would make an outage last longer than it has to.
        self._pool: ConnectionPool[psycopg.Connection] = ConnectionPool(
            self._address.conninfo,
            connection_class=_Connection,
            configure=self._address.configure,
            min_size=0,
            max_size=POOL_SIZE,
            reconnect_timeout=0,
            open=True,
        )
        # Those who wait for the writers' turn must leave connections for heartbeats.
        self._waiting_room = threading.Semaphore(POOL_SIZE // 2)
        atexit.register(self._pool.close)  # Or the interpreter would wait for the pool's threads.

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(READ)

    def writing(self, *, alone: bool = True) -> AbstractContextManager[Transaction]:
        return self._transaction(WRITE_ALONE if alone else WRITE)

    def back_up(self, tx: Transaction, schema: int) -> None:
        """Copies the tables to others beside them. Logs are left out because of their size."""
        for table in TABLES:
            if table != "log_pieces" and tx.has_table(table):
                tx.change(f"CREATE TABLE schema_{schema}_{table} AS TABLE {table}")

    def listen(self, *, for_server: bool = False) -> int:
        with self._as_queue_errors():
            return self._listener.listen()

    def close(self) -> None:
        atexit.unregister(self._pool.close)
        self._listener.close()
        self._pool.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        place = self._place_in_line() if begin == WRITE_ALONE else nullcontext()
        with self._as_queue_errors(), place:
            tx = self._begin(begin)
            try:
                yield tx
                tx.control(f"NOTIFY {CHANNEL}; COMMIT" if tx.has_news else "COMMIT")
            finally:
                self._pool.putconn(tx.connection)  # It rolls back what was not committed.

    @contextmanager
    def _place_in_line(self) -> Iterator[None]:
        if not self._waiting_room.acquire(timeout=TIMEOUT):
            raise PoolTimeout("other writers keep it busy")
        try:
            yield
        finally:
            self._waiting_room.release()

    def _begin(self, begin: str, *, may_retry: bool = True) -> "_Transaction":
        """Begins a transaction. That also tests the connection, with no round trip of its own."""
        connection = self._borrow()
        try:
            return _Transaction(connection, begin)
        except BaseException:
            was_lost = connection.broken
            self._pool.putconn(connection)
            if not (was_lost and may_retry):
                raise
        self._pool.drain()  # A restart of the database has ended the others too.
        return self._begin(begin, may_retry=False)

    def _borrow(self) -> psycopg.Connection:
        """Takes a connection from the pool. Waits while all are busy, but not through an outage."""
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with suppress(PoolTimeout):
                return self._pool.getconn(OUTAGE_CHECK)
            if self._pool.get_stats()["pool_size"] < POOL_SIZE:
                self._address.connect().close()  # The pool never says why it cannot connect.
        raise PoolTimeout("every connection is busy")

    @contextmanager
    def _as_queue_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, OSError) as error:
            clashed = isinstance(error, errors.DeadlockDetected | errors.SerializationFailure)
            message = f"The queue at {self.name} cannot be used: {self._address.cause(error)}"
            kind = Conflict if clashed else QueueRefused if _is_refusal(error) else QueueError
            raise kind(message) from None


def _is_refusal(error: Exception) -> bool:
    code: str | None = getattr(error, "sqlstate", None)
    return code.startswith(REFUSAL_CODES) if code else bool(search(REFUSAL_WORDS, str(error)))


class _Transaction:
    locks_rows = True

    def __init__(self, connection: psycopg.Connection, begin: str) -> None:
        self.connection = connection
        self.has_news = False
        self._alone = begin == WRITE_ALONE
        self._cursor = psycopg.RawCursor(connection)
        self.control(begin)
        [(self.now,)] = self._cursor.set_result(-1).fetchall()

    def control(self, statements: str) -> None:
        self._cursor.execute(statements.encode(), prepare=False)

    def rows(self, sql: str, *values: object) -> list[Row]:
        with _refusing_values():
            return self._cursor.execute(_in_dialect(sql), checked(values)).fetchall()

    def change(self, sql: str, *values: object) -> int:
        with _refusing_values():
            return self._cursor.execute(_in_dialect(sql), checked(values)).rowcount

    def change_each(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        with _refusing_values():
            self._cursor.executemany(_in_dialect(sql), map(checked, rows))
        return max(self._cursor.rowcount, 0)

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.rows(query, name))

    def try_alone(self) -> bool:
        if not self._alone:
            [(self._alone,)] = self.rows("SELECT pg_try_advisory_xact_lock(?)", WRITERS_LOCK)
        return self._alone

    def exclude_writers(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", OTHERS_LOCK)


@contextmanager
def _refusing_values() -> Iterator[None]:
    try:
        yield
    except (psycopg.DataError, errors.ProgramLimitExceeded, UnicodeEncodeError) as error:
        raise refused_value(error) from None


@lru_cache(maxsize=256)
def _in_dialect(sql: str) -> bytes:
    numbers = count(1)
    sql = sql.format(
        id="BIGINT",
        real="DOUBLE PRECISION",
        bytes="BYTEA",
        bytewise='COLLATE "C"',
        # The weaker lock lets rows that refer to a locked one be inserted meanwhile.
        for_update="FOR NO KEY UPDATE",
        skip_locked="FOR NO KEY UPDATE SKIP LOCKED",
    )
    return sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
