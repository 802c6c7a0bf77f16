"""What this host can run just now. It claims nothing else."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from executor import jobs
from executor.config.home import Home
from executor.config.settings import SandboxUse, Settings
from executor.process.clock import now

if TYPE_CHECKING:
    from executor.host.agent_readiness import AgentPreflight

OLDEST_GIT = (2, 38)
RECHECK_FAULTS = 10.0
NAMESPACE_SYSCTLS = (
    "user/max_user_namespaces",
    "kernel/unprivileged_userns_clone",
    "kernel/apparmor_restrict_unprivileged_userns",
)


@dataclass(frozen=True)
class Readiness:
    offers: frozenset[str] = frozenset()
    may_claim: bool = True
    faults: list[str] = field(default_factory=list)  # Each with its remedy.
    undecided: bool = False  # An agent is being probed. News of it will follow.


class Preflight:
    def __init__(self, settings: Settings, on_news: Callable[[], None]) -> None:
        self._settings, self._home, self._on_news = settings, Home(settings.home), on_news
        self._tried_with: list[str | None] = []  # The sandbox's conditions at its last trial.
        # What is wrong with each need of the host's that has been looked into.
        self._faults = {"git": git_fault()}
        if settings.sandbox is SandboxUse.ALL:
            self._faults["sandbox"] = self._test("sandbox")
        self._checked_at = now()
        repos = settings.repo_spellings if settings.queue else ["*"]
        self._fixed_offers = {
            *(f"label:{label}" for label in settings.labels),
            *(f"repo:{repo}" for repo in repos),
            *(f"type:{type}" for type in jobs.NAMES),
        }
        self._agents: dict[str, AgentPreflight] = {}  # By need.

    def check(self) -> Readiness:
        if now() > self._checked_at + RECHECK_FAULTS:
            self._faults = {
                need: fault and self._test(need) for need, fault in self._faults.items()
            }
            self._checked_at = now()
        if "sandbox" in self._faults and sandbox_conditions() != self._tried_with:
            self._faults["sandbox"] = self._test("sandbox")
        obstacles = {need: agent.obstacle() for need, agent in self._agents.items()}
        undecided = "" in obstacles.values()
        obstacles |= self._faults
        offers = {need for need, obstacle in obstacles.items() if obstacle is None}
        offers |= self._fixed_offers
        no_room = disk_fault(self._home, self._settings.min_free_disk)
        faults = [fault for fault in (*obstacles.values(), no_room) if fault]
        unconfined = self._settings.sandbox is SandboxUse.ALL and self._faults["sandbox"]
        return Readiness(frozenset(offers), not (no_room or unconfined), faults, undecided)

    def look_into(self, unmet: list[str]) -> bool:
        """Says whether the host may now, or soon, offer more."""
        known = len(self._agents) + len(self._faults)
        if "sandbox" in unmet and "sandbox" not in self._faults:
            self._faults["sandbox"] = self._test("sandbox")
            self._on_news()
        for need in set(unmet) - self._agents.keys():
            kind, _, name = need.partition(":")
            if kind == "agent" and name in self._settings.all_agents:
                self._watch_agent(need, name)
        return len(self._agents) + len(self._faults) > known

    def _test(self, need: str) -> str | None:
        from executor.sandbox.bwrap import sandbox_fault

        if need == "git":
            return git_fault()
        self._tried_with = sandbox_conditions()
        return None if self._settings.sandbox is SandboxUse.OFF else sandbox_fault()

    def _watch_agent(self, need: str, name: str) -> None:
        from executor.agents.installed import Agent
        from executor.host.agent_readiness import AgentPreflight

        self._agents[need] = AgentPreflight(Agent(name, self._settings), self._on_news)
        self._agents[need].obstacle()


def sandbox_conditions() -> list[str | None]:
    """Cheap to look at before every claim, as a trial is not."""
    sysctls = (Path("/proc/sys", name) for name in NAMESPACE_SYSCTLS)
    return [shutil.which("bwrap"), *(p.read_text() for p in sysctls if os.access(p, os.R_OK))]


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
