"""This module says where everything lies in the executor's home."""

import os
from pathlib import Path


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "queue.db"
        self.control_socket = path / "control.sock"
        self.supervisor_lock = path / "supervisor.lock"
        self.host_id = path / "host-id"
        self.on_demand_log = path / "on-demand.log"
        self.logs = path / "logs"
        self.artifacts = path / "artifacts"
        self.records = path / "running"
        self.scratch = path / "scratch"
        self.agents = path / "agents"
        self.homes = path / "homes"
        self.repos = path / "repos"

    def create(self) -> None:
        """Makes the home, which only its owner may enter."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)
        for folder in (self.logs, self.artifacts, self.records, self.scratch):
            folder.mkdir(exist_ok=True)

    def log(self, job_id: int, attempt: int) -> Path:
        return self.logs / f"{job_id}.{attempt}.log"

    def free_bytes(self) -> int:
        disk = os.statvfs(self.path)
        return disk.f_bavail * disk.f_frsize
