"""What this host can run just now. It claims nothing else."""

import re
import subprocess
from dataclasses import dataclass, field

from executor.config.home import Home
from executor.config.settings import Settings
from executor.process.clock import now

OLDEST_GIT = (2, 38)
RECHECK_FAULTS = 10.0


@dataclass(frozen=True)
class Readiness:
    offers: frozenset[str] = frozenset()
    may_claim: bool = True
    faults: list[str] = field(default_factory=list)  # Each with its remedy.


class Preflight:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._home = settings, Home(settings.home)
        self._git_fault = git_fault()
        self._checked_at = now()

    def check(self) -> Readiness:
        if self._git_fault and now() > self._checked_at + RECHECK_FAULTS:
            self._git_fault, self._checked_at = git_fault(), now()
        offers = {f"label:{label}" for label in self._settings.labels}
        if not self._git_fault:
            offers.add("git")
        no_room = disk_fault(self._home, self._settings.min_free_disk)
        faults = [fault for fault in (self._git_fault, no_room) if fault]
        return Readiness(frozenset(offers), not no_room, faults)


def git_fault() -> str | None:
    needed = f"Jobs on a repository wait for git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later on PATH"
    try:
        said = subprocess.run(["git", "--version"], capture_output=True, timeout=30).stdout.decode()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{needed}: {error}"
    version = tuple(map(int, re.findall(r"\d+", said)[:2]))
    return None if version >= OLDEST_GIT else f"{needed}; this is {said.strip()}."


def disk_fault(home: Home, floor: int) -> str | None:
    if home.free_bytes() >= floor:
        return None
    return (
        f"No job is claimed while less than {floor // 2**20} MiB is free at {home.path}. "
        "Free some with `executor-ctl gc`, or lower min_free_disk."
    )
