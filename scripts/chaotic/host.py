"""This module runs the host under test, which has a disk and a wall clock of its own.

Its supervisor is started again whenever it dies.
"""

import json
import os
import signal
import subprocess
from pathlib import Path

from chaotic.workload import Job
from tests.support.disk import Disk
from tests.support.faketime import WallClock

SETTINGS = """
slots = 8
lease = "6s"
heartbeat = "1s"
grace = 0.3
retry_delay = 0.1
checkpoint_interval = 0.5
min_free_disk = "1MiB"
cgroup = "off"
"""


class Host:
    def __init__(self, folder: Path, disk: Disk, clock: WallClock, tables: str) -> None:
        self.disk, self.clock, self._log = disk, clock, folder / "supervisor.log"
        (folder / "executor.toml").write_text(SETTINGS + tables)
        self._env = clock.env | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "EXECUTOR_HOME": str(disk.path / "home"),
            "EXECUTOR_CONFIG": str(folder / "executor.toml"),
        }
        self.crashes: list[int] = []  # Exits of a supervisor that no fault had killed.
        self.supervisor = self.start("executor", "run")

    def revive(self) -> None:
        if (code := self.supervisor.poll()) is not None:
            self.crashes += [code] * (code != -signal.SIGKILL)
            self.supervisor = self.start("executor", "run")

    def submit(self, jobs: list[Job]) -> dict[int, str]:
        """Returns the key of each job by its id, or nothing where the queue did not accept them."""
        printed = self._ctl("submit", "--file", "-", stdin=json.dumps(jobs))
        keys = (job["key"] for job in jobs)
        return dict(zip(map(int, printed.split()), keys, strict=True)) if printed else {}

    def jobs(self, newest: int = 0) -> list[Job] | None:
        """Lists the newest jobs or all, or returns None where the queue cannot be read."""
        return json.loads(self._ctl("list", "--json", "--limit", str(newest)) or "null")

    def unfinished(self) -> int | None:
        status = json.loads(self._ctl("status", "--json") or "null")
        return status and status["queue"]["queued"] + status["queue"]["running"]

    def stop(self) -> None:
        self.supervisor.terminate()
        self.supervisor.wait(60)

    def log(self, text: str) -> None:
        with self._log.open("a") as log:
            print(f"--- {text}", file=log)

    def start(self, *argv: str) -> subprocess.Popen[bytes]:
        """Starts a program on the host, with its output in the log."""
        with self._log.open("ab") as log:
            return subprocess.Popen(self._on_host(*argv), env={}, stdout=log, stderr=log)

    def _ctl(self, *args: str, stdin: str = "") -> str:
        argv = self._on_host("executor-ctl", *args)
        done = subprocess.run(argv, input=stdin, env={}, capture_output=True, text=True)
        if done.returncode and done.stderr:
            self.log(f"executor-ctl {args[0]}: {done.stderr.strip()}")
        return "" if done.returncode else done.stdout

    def _on_host(self, *argv: str) -> list[str]:
        return self.disk.booted("env", *map("=".join, self._env.items()), *argv)
