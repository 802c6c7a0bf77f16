"""Feeding jobs to a host while faults strike it, and then letting it finish in peace."""

import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

import psutil

from chaotic import observation
from chaotic.faults import Faults
from chaotic.host import Host
from chaotic.observation import Observation
from chaotic.remote import Remote
from chaotic.workload import Job, make_jobs
from executor.process.tree import become_subreaper

FAULTS_A_BATCH = 10
LONGEST_PAUSE = 0.8
PATIENCE = 90.0


def run(folder: Path, seed: int, jobs: int, faults: int) -> tuple[Observation, Counter[str]]:
    become_subreaper()
    random, journals = Random(seed), folder / "journals"
    journals.mkdir()
    with ExitStack() as stack:
        stack.callback(_kill_descendants)
        with closing(Remote(folder / "remote.git")) as remote:
            host = Host(folder)
            stack.callback(host.unmount)
            storm = Storm(random, host, Faults(random, host, remote))
            storm.rage(make_jobs(random, jobs, journals, remote.url), faults)
            storm.settle()
            host.stop()
        seen = Observation(
            processes=list(observation.running_descendants().values()),
            accepted=storm.accepted,
            acknowledged=storm.acknowledged,
            jobs={job["id"]: job for job in host.jobs()},
            journals=observation.read_journals(journals),
            pushes=observation.read_pushes(remote.path),
            files=observation.read_files(remote.path),
            crashes=host.crashes,
        )
    return seen, storm.faults.struck


class Storm:
    def __init__(self, random: Random, host: Host, faults: Faults) -> None:
        self.faults = faults
        self.accepted: dict[int, str] = {}
        self.acknowledged: dict[int, Job] = {}
        self._random, self._host = random, host

    def rage(self, jobs: list[Job], faults: int) -> None:
        """Jobs come in batches, so that the last fault finds work to spoil as the first does."""
        batches = max(1, min(len(jobs), faults // FAULTS_A_BATCH))
        for n in range(batches):
            self._submit(jobs[n::batches])
            while self.faults.struck.total() < faults * (n + 1) // batches:
                time.sleep(self._random.uniform(0, LONGEST_PAUSE))
                self._host.revive()
                self.faults.strike()
            for job in self._host.jobs():
                if job["state"] in ("succeeded", "failed"):
                    self.acknowledged.setdefault(job["id"], job)

    def settle(self) -> None:
        """Jobs that are unfinished after this count as lost."""
        self.faults.wait_out()
        give_up = time.monotonic() + PATIENCE
        while not self._host.idle() and time.monotonic() < give_up:
            self._host.revive()
            time.sleep(0.5)

    def _submit(self, batch: list[Job]) -> None:
        give_up = time.monotonic() + PATIENCE
        while not (accepted := self._host.submit(batch)):
            if time.monotonic() > give_up:
                raise TimeoutError("the queue accepts no jobs")
        self.accepted |= accepted


def _kill_descendants() -> None:
    while left := observation.running_descendants():
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
