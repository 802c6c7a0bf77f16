"""A real PostgreSQL server on loopback, which asks everyone for a password."""

import atexit
import functools
import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.processes import SESSION_SERVERS, alive
from tests.support.waiting import until

SUPERUSER = "postgres"


def find_programs():
    """The folder that holds `initdb` and `postgres`, or None."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    initdb = shutil.which("initdb") or newest
    return initdb and Path(initdb).resolve().parent


@functools.cache
def shared_server():
    """One for this process, until it exits."""
    server = Postgres()
    atexit.register(server.close)
    return server


class Postgres:
    """`settings` are the server's own, such as `fsync="on"`."""

    def __init__(self, **settings):
        self.programs = find_programs()
        self.password = secrets.token_hex(12)
        self.port = _free_port()
        # Not under pytest's folder, which only its owner can enter. It also holds the socket.
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self.log = self.folder / "log"
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self.folder,
            "fsync": "off",
            "shared_buffers": "16MB",
            "dynamic_shared_memory_type": "mmap",
            "max_prepared_transactions": 4,
            **settings,
        }
        self._process = None
        self._numbers = itertools.count()
        self._initialise()
        self.start()

    def url(self, database="postgres", user=SUPERUSER, password=None):
        return f"postgresql://{user}:{password or self.password}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, *values, database="postgres"):
        """Run it as the superuser, and give any rows."""
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def fresh_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0")
        return self.url(name)

    def fresh_role(self, attributes=""):
        """The URL with which a new role logs in."""
        name, password = f"role_{next(self._numbers)}", secrets.token_hex(12)
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{password}' {attributes}")
        return self.url(user=name, password=password)

    def start(self):
        """Does nothing to a server that runs."""
        if self._process:
            return
        argv = [self.programs / "postgres", "-D", "data"]
        argv += [f"--{name}={value}" for name, value in self.settings.items()]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(argv, stdout=log, stderr=log, **self._as_owner())
        SESSION_SERVERS.add(self._process.pid)
        until(self._answers, 60, "PostgreSQL")

    def stop(self):
        """A clean shutdown, which ends every session."""
        self._process.send_signal(signal.SIGINT)
        self._reap()

    def kill(self):
        """A crash of all its processes at once."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        until(lambda: server.status() == psutil.STATUS_STOPPED)
        children = server.children()
        for process in (*children, server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._reap()
        until(lambda: not any(alive(child.pid) for child in children))

    def restart(self):
        if self._process:
            self.stop()
        self.start()

    def close(self):
        if self._process:
            self.stop()
        shutil.rmtree(self.folder)

    def _initialise(self):
        (self.folder / "password").write_text(self.password)
        if user := self._as_owner().get("user"):
            for path in (self.folder, self.folder / "password"):
                os.chown(path, user, -1)
        argv = [self.programs / "initdb", "-D", "data", "-U", SUPERUSER, "--pwfile=password"]
        argv += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        done = subprocess.run(argv, capture_output=True, text=True, **self._as_owner())
        assert done.returncode == 0, done.stderr
        (self.folder / "password").unlink()
        self.folder.chmod(0o755)  # As a socket's folder usually is.

    def _as_owner(self):
        options = {"cwd": self.folder, "env": {"PATH": os.defpath}}
        if os.geteuid():
            return options
        nobody = pwd.getpwnam("nobody")  # PostgreSQL refuses to run as root.
        return options | {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _answers(self):
        assert self._process.poll() is None, self.log.read_text()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def _reap(self):
        self._process.wait(60)
        SESSION_SERVERS.discard(self._process.pid)
        self._process = None


def _free_port():
    """Below the range that the kernel gives out, so that nothing takes it during a restart."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(20_000)))
            return probe.getsockname()[1]
