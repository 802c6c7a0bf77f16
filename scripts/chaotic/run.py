"""This module feeds jobs to a host while faults strike it, and then lets it finish in peace."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from random import Random
from typing import TypeVar

from chaotic import observation
from chaotic.faults import PATIENCE, Faults, kill_all
from chaotic.host import Host
from chaotic.observation import Observation
from chaotic.remote import Remote
from chaotic.workload import Job, agent_settings, make_jobs
from executor.process.tree import become_subreaper
from tests.support.disk import Disk
from tests.support.faketime import WallClock

T = TypeVar("T")

FAULTS_A_BATCH = 10
LONGEST_PAUSE = 0.6
MEGABYTES = 1500  # With much less, the supervisor would make no build of its code.
ENDED = ("succeeded", "failed")


def run(
    folder: Path, seed: int, jobs: int, faults: int, power_cuts: int
) -> tuple[Observation, Counter[str]]:
    """Returns all that was seen, and how often each fault struck."""
    become_subreaper()
    random, journals = Random(seed), folder / "journals"
    journals.mkdir()
    with ExitStack() as stack:
        memory = stack.enter_context(_in_memory(folder / "machine"))  # An image is quick to copy.
        # libfaketime would share a lock there, which a process that we kill may hold for ever.
        stack.enter_context(_in_memory(Path("/dev/shm"), "ro"))
        disk = stack.enter_context(closing(Disk(memory / "disk", MEGABYTES)))
        clock = stack.enter_context(WallClock())
        stack.callback(kill_all, observation.running_descendants)
        with closing(Remote(folder / "remote.git")) as remote:
            host = Host(folder, disk, clock, agent_settings(journals, remote.url))
            storm = Storm(random, host, Faults(random, host, remote))
            stack.callback(storm.faults.wait_out)
            storm.rage(make_jobs(random, jobs, journals, remote.url), faults, power_cuts)
            storm.settle()
            host.stop()
        pushes = observation.read_pushes(remote.path)
        seen = Observation(
            processes=list(observation.running_descendants().values()),
            accepted=storm.accepted,
            acknowledged=storm.acknowledged,
            cuts=storm.cuts,
            jobs={job["id"]: job for job in host.jobs() or ()},
            journals=observation.read_journals(journals),
            pushes=pushes,
            base=observation.read_tree(remote.path, "main"),
            trees={c: observation.read_tree(remote.path, c) for cs in pushes.values() for c in cs},
            crashes=host.crashes,
            refused_restarts=storm.faults.refused_restarts,
        )
    return seen, storm.faults.struck


class Storm:
    def __init__(self, random: Random, host: Host, faults: Faults) -> None:
        self.faults = faults
        self.accepted: dict[int, str] = {}
        self.acknowledged: dict[int, Job] = {}
        self.cuts: list[list[Job]] = []
        self._random, self._host = random, host

    def rage(self, jobs: list[Job], faults: int, power_cuts: int) -> None:
        """Submits the jobs in batches, so that the last fault finds work as the first does."""
        batches = max(1, min(len(jobs), faults // FAULTS_A_BATCH))
        cuts = self._random.sample(range(faults), power_cuts)
        for n in range(batches):
            self.accepted |= _insist(lambda n=n: self._host.submit(jobs[n::batches]) or None)
            while (struck := self.faults.struck.total()) < faults * (n + 1) // batches:
                self._host.revive()
                time.sleep(self._random.uniform(0, LONGEST_PAUSE))
                if struck in cuts:
                    self._cut_power()
                else:
                    self.faults.strike()
            self._note_results()

    def settle(self) -> None:
        """Waits for as long as jobs go on ending. Those that are unfinished then count as lost."""
        self.faults.wait_out()
        fewest, give_up = len(self.accepted), time.monotonic() + PATIENCE
        while (left := self._host.unfinished()) != 0 and time.monotonic() < give_up:
            if left and left < fewest:
                fewest, give_up = left, time.monotonic() + PATIENCE
            self._host.revive()
            time.sleep(1)

    def _cut_power(self) -> None:
        """Notes what the queue says just before the cut, and what it has kept just after."""
        self._note_results()
        self.faults.cut_power()
        unfinished = [job for job in _insist(self._recent_jobs) if job["state"] not in ENDED]
        self.cuts.append([job for job in unfinished if job["branch"] and job["attempts"]])

    def _note_results(self) -> None:
        for job in self._recent_jobs() or ():
            if job["state"] in ENDED:
                self.acknowledged.setdefault(job["id"], job)

    def _recent_jobs(self) -> list[Job] | None:
        """Lists only as far back as the first job that has not been seen to end."""
        first = min(self.accepted.keys() - self.acknowledged.keys(), default=max(self.accepted))
        return self._host.jobs(newest=max(self.accepted) - first + 1)


def _insist(ask: Callable[[], T | None]) -> T:
    """Asks the queue until it answers, which it may not do while the disk is full."""
    give_up = time.monotonic() + PATIENCE
    while (answer := ask()) is None:
        if time.monotonic() > give_up:
            raise TimeoutError("the queue does not answer; with --keep, supervisor.log says why")
    return answer


@contextmanager
def _in_memory(folder: Path, options: str = "rw") -> Iterator[Path]:
    """Mounts a tmpfs for the block."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "chaos", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
