"""Runs the released program or today's on throw-away machines.

The tests in this folder use only installed commands, git and files, and import nothing from
`executor`. They therefore hold however its modules, records and messages change.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tests.support.postgres import _free_port
from tests.support.processes import SESSION_SERVERS
from tests.support.programs import unavailable
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / ".tools/release"
RELEASE_VERSION = "0.1.0"
# A program is the folder that holds its `executor` and `executor-ctl`.
RELEASE = INSTALLED / "venv/bin"
TODAY = Path(sys.executable).parent


def require_release():
    """Skip the test if the release is not installed, or fail it in CI."""
    if not (INSTALLED / "installed").exists():
        unavailable(
            f"version {RELEASE_VERSION} in .tools/release, which scripts/install-release builds "
            "from its commit (a shallow clone or a tarball lacks that commit)"
        )


def sh(script):
    return ["sh", "-ec", script]


class Machine:
    """A machine has a home, a settings file and one program. Assigning `program` upgrades it."""

    def __init__(self, folder: Path, program: Path, settings=""):
        self.folder, self.program = folder, program
        self.home, self.settings = folder / "home", folder / "executor.toml"
        self.output = folder / "output.log"
        (folder / "user").mkdir(parents=True)
        self.settings.write_text(settings)

    def trust(self, *submitters):
        """Take the upgrade step that keeps these tokens' `argv` unsandboxed."""
        if "trusted_submitters" not in (text := self.settings.read_text()):
            self.settings.write_text(f"trusted_submitters = {json.dumps(submitters)}\n{text}")

    def run(self, command, *words, code=0, stdin=""):
        """Run a command to its end, and check its exit status unless `code` is None."""
        argv, options = self._launch(command, words)
        done = subprocess.run(
            argv, input=stdin, capture_output=True, text=True, timeout=200, **options
        )
        assert code is None or done.returncode == code, (words, done.stdout, done.stderr)
        return done

    def spawn(self, *words):
        """Start `executor` in the background, with what it prints going to `output`."""
        argv, options = self._launch("executor", words)
        with self.output.open("ab") as log:
            return subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    @contextmanager
    def supervising(self, *options):
        """Run a supervisor for the length of the block, and give its process."""
        process = self.spawn("run", *options)

        def answers():
            assert process.poll() is None, self.output.read_text()
            return self.json("status", code=None)["supervisor"]

        try:
            until(answers, 60, "the supervisor")
            yield process
        finally:
            process.terminate()
            process.wait(60)

    def ctl(self, *words, **options):
        return self.run("executor-ctl", *words, **options)

    def json(self, command, *words, **options):
        done = self.ctl(command, "--json", *words, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def submit(self, **jobs):
        """Queue the jobs, each with its name as its key, and give their ids by name."""
        file = json.dumps([{"key": name, **job} for name, job in jobs.items()])
        queued = self.json("submit", "--file", "-", stdin=file)
        return {name: job["id"] for name, job in zip(jobs, queued, strict=True)}

    def show(self, job_id):
        return self.json("show", job_id)

    def wait(self, *ids):
        """Wait until the jobs have ended, in whatever state."""
        done = self.ctl("wait", "--timeout", "120s", *ids, code=None)
        assert done.returncode in (0, 1), (done.stderr, self.ctl("list").stdout)

    def records(self):
        """List the records of attempts whose reports the queue has not acknowledged."""
        return sorted(self.home.glob("running/*"))

    def _launch(self, command, words):
        env = {
            "PATH": f"{self.program}:{os.environ['PATH']}",
            "HOME": str(self.folder / "user"),
            "LANG": "C.UTF-8",
            "EXECUTOR_HOME": str(self.home),
            "EXECUTOR_CONFIG": str(self.settings),
        }
        return [self.program / command, *map(str, words)], {"env": env, "cwd": self.folder}


class Server(AbstractContextManager):
    """A server runs `executor serve` on a machine, and keeps its port over restarts."""

    def __init__(self, machine: Machine):
        self.machine, self.port, self._process = machine, _free_port(), None

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = self.machine.spawn("serve", "--bind", f"127.0.0.1:{self.port}")
        SESSION_SERVERS.add(self._process.pid)
        until(self._listens, 60, "the server")

    def stop(self):
        if process := self._process:
            process.terminate()
            process.wait(60)
            SESSION_SERVERS.discard(process.pid)
            self._process = None

    def upgrade(self):
        """Stop the server if it runs, and start today's on the same queue and port."""
        self.stop()
        self.machine.program = TODAY
        self.start()

    def client(self, folder, program, role, settings=""):
        """Make a machine that reaches this server with a new token, named after the folder."""
        token = self.machine.run("executor", "token", "create", folder.name, "--role", role).stdout
        reach = f'queue = "http://127.0.0.1:{self.port}"\ntoken_file = "token"\n'
        client = Machine(folder, program, reach + settings)
        (folder / "token").write_text(token)
        (folder / "token").chmod(0o600)
        return client

    def _listens(self):
        assert self._process.poll() is None, self.machine.output.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
