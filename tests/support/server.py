"""The real `executor serve`, on loopback."""

import itertools
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from executor.config.settings import Settings
from executor.queue.store import tokens
from executor.queue.store.opening import open_store
from tests.support.postgres import _free_port
from tests.support.processes import SESSION_SERVERS
from tests.support.waiting import until


class Server:
    """Running once made. `options` are the command's, and `config` is its settings file's text."""

    _numbers = itertools.count()

    def __init__(self, folder, database_url=None, port=None, *, options=(), config=""):
        self.folder, self.port = Path(folder), port or _free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = Settings(home=self.folder / "home", database=database_url)
        self.log, self._options = self.folder / "server.log", options
        self.url = f"{'https' if '--tls-cert' in options else 'http'}://127.0.0.1:{self.port}"
        database = f'database = "{database_url}"\n' if database_url else ""
        (self.folder / "server.toml").write_text(database + config)
        self.process = None
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def token(self, role, name=None):
        """A new one each time."""
        name = name or f"{role}-{os.getpid()}-{next(self._numbers)}"
        with closing(open_store(self.settings)) as store, store.transaction(write=True) as tx:
            return tokens.create(tx, name, tokens.Role(role))

    def command(self, *words):
        """Run `executor` with the server's settings."""
        return subprocess.run(
            self._argv(*words), env=_environment(), capture_output=True, text=True
        )

    def start(self):
        """Does nothing to a server that runs."""
        if self.process:
            return
        argv = self._argv("serve", "--bind", f"127.0.0.1:{self.port}", *self._options)
        with self.log.open("ab") as log:
            start = log.tell()
            self.process = subprocess.Popen(argv, env=_environment(), stdout=log, stderr=log)
        SESSION_SERVERS.add(self.process.pid)
        until(lambda: self._listens(start), 60, "the server")

    def stop(self):
        """Gives its exit status."""
        return self._end(subprocess.Popen.terminate)

    def kill(self):
        self._end(subprocess.Popen.kill)

    def _argv(self, *words):
        places = ["--config", self.folder / "server.toml", "--home", self.settings.home]
        return [sys.executable, "-m", "executor.cli.host", *map(str, [*places, *words])]

    def _listens(self, start):
        assert self.process.poll() is None, self.log.read_text()
        return b"serving on" in self.log.read_bytes()[start:]

    def _end(self, signal):
        if not (process := self.process):
            return None
        signal(process)
        process.wait(60)
        SESSION_SERVERS.discard(process.pid)
        self.process = None
        return process.returncode


def _environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("EXECUTOR_")}
