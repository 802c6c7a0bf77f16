"""The host under test: a home on a small disk, and a supervisor that is restarted when it dies."""

import json
import os
import signal
import subprocess
from pathlib import Path

from chaotic.workload import Job

SETTINGS = """
slots = 8
lease = "6s"
heartbeat = "1s"
grace = 0.3
retry_delay = 0.1
min_free_disk = "1MiB"
cgroup = "off"
"""


class Host:
    def __init__(self, folder: Path) -> None:
        self.folder, self.disk = folder, folder / "disk"
        self.home = self.disk / "home"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "chaos", self.disk], check=True)
        (folder / "executor.toml").write_text(SETTINGS)
        self._env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {
            "HOME": str(folder),
            "EXECUTOR_HOME": str(self.home),
            "EXECUTOR_CONFIG": str(folder / "executor.toml"),
        }
        self.crashes: list[int] = []  # Exits of a supervisor that no fault had killed.
        self.supervisor = self._start()

    def revive(self) -> None:
        if (code := self.supervisor.poll()) is not None:
            self.crashes += [code] * (code != -signal.SIGKILL)
            self.supervisor = self._start()

    def submit(self, jobs: list[Job]) -> dict[int, str]:
        """The key of each job by its id, or nothing where the queue did not accept them."""
        printed = self._ctl("submit", "--file", "-", stdin=json.dumps(jobs))
        keys = (job["key"] for job in jobs)
        return dict(zip(map(int, printed.split()), keys, strict=True)) if printed else {}

    def jobs(self) -> list[Job]:
        return list(json.loads(self._ctl("list", "--limit", "0", "--json") or "[]"))

    def idle(self) -> bool:
        status = json.loads(self._ctl("status", "--json") or "null")
        return bool(status) and not (status["queue"]["queued"] or status["queue"]["running"])

    def stop(self) -> None:
        self.supervisor.terminate()
        self.supervisor.wait(60)

    def unmount(self) -> None:
        subprocess.run(["umount", "--lazy", self.disk], check=True)

    def _start(self) -> subprocess.Popen[bytes]:
        with (self.folder / "supervisor.log").open("ab") as log:
            return subprocess.Popen(["executor", "run"], env=self._env, stdout=log, stderr=log)

    def _ctl(self, *args: str, stdin: str = "") -> str:
        argv = ["executor-ctl", *args]
        done = subprocess.run(argv, input=stdin, env=self._env, capture_output=True, text=True)
        return "" if done.returncode else done.stdout
