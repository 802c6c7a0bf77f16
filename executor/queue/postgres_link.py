"""Connections to PostgreSQL: how each is set up, and the one that listens for news."""

import os
import selectors
import threading
from contextlib import closing, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from executor.model.errors import InputError

CHANNEL = "executor"
PATIENCE = 60  # Seconds, for a statement, a lock, or a stalled process that holds one.
RECONNECT_DELAY = 0.5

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
    SET statement_timeout = '{PATIENCE}s';
    SET idle_in_transaction_session_timeout = '{PATIENCE}s';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""


class Address:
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
        self._conninfo = make_conninfo("", **(DEFAULTS | given | {"client_encoding": "UTF8"}))  # type: ignore[arg-type]

    def connect(self) -> psycopg.Connection:
        connection = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=1)
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise InputError(f"database: {self.name} is in {encoding}, and must be in UTF8")
            connection.execute(SESSION.encode(), prepare=False)
        except BaseException:
            connection.close()
            raise
        return connection

    def cause(self, error: Exception) -> str:
        line = str(error).partition("\n")[0]
        return line.replace(self._password, "***") if self._password else line


class Listener:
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
        """Until the connection is lost, or the listener closed."""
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
