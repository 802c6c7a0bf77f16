"""This module finds out which needs of jobs the host can meet just now.

The host offers those to the queue and claims nothing else, so a job waits for a missing program
instead of failing on it. Trying the sandbox or an agent takes time, so each is tried only once
a job has asked for it. All this runs in the courier, where it may block.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from executor.config.home import Home
from executor.config.settings import SandboxUse, Settings
from executor.model.exchange import Blocker, BlockerKind, unloadable
from executor.model.job import CURRENT_HOST, REVIEWS, SUBMITTER
from executor.process.clock import now

if TYPE_CHECKING:
    from executor.host.agent_readiness import AgentPreflight

OLDEST_GIT = (2, 38)
RECHECK_FAULTS = 10.0
NAMESPACE_SYSCTLS = (
    "user/max_user_namespaces",
    "user/max_net_namespaces",
    "kernel/unprivileged_userns_clone",
    "kernel/apparmor_restrict_unprivileged_userns",
)


class Readiness(NamedTuple):
    """Holds what the host offers, and why it does not offer more."""

    offers: frozenset[str]
    blockers: list[Blocker]
    probing: bool  # An agent is being probed. `on_news` is called when that ends.
    fallbacks: dict[str, str]  # As in a `Request`.

    @property
    def may_claim(self) -> bool:
        return all(blocker.need for blocker in self.blockers)


class Preflight:
    """Checks the host before each exchange with the queue."""

    def __init__(self, settings: Settings, on_news: Callable[[], None]) -> None:
        self._settings, self._home, self._on_news = settings, Home(settings.home), on_news
        self._tried_with: list[str | None] = []  # The sandbox's conditions at its last trial.
        # For git, and for the sandbox once it has been tried: what is wrong with it, or None.
        self._tools = {"git": self._try("git")}
        if settings.sandbox is SandboxUse.ALL:
            self._tools["sandbox"] = self._try("sandbox")
        self._checked_at = now()
        repos = settings.repo_spellings if settings.queue else ["*"]
        labels = (f"label:{label}" for label in settings.labels)
        self._fixed_offers = frozenset([CURRENT_HOST, *labels, *(f"repo:{repo}" for repo in repos)])
        self._fixed_offers |= {SUBMITTER + name for name in settings.trusted_submitters}
        self._agents: dict[str, AgentPreflight] = {}  # By need.
        self._unloadable: dict[str, Blocker] = {}  # Agents whose code failed to import.
        if any(repo.reviewer for repo in settings.repos.values()):
            reviewed = (each for each in settings.repo_spellings if settings.repo(each).reviewer)
            self._fixed_offers |= {REVIEWS + repo for repo in reviewed}
            # No job waits for a reviewer that only these settings name, so none has it watched.
            self.look_into([f"agent:{n}" for n, each in settings.agents.items() if each.fallback])

    def check(self) -> Readiness:
        """Returns the host's readiness. What was broken is tried again from time to time."""
        self._home.refuse_if_deleted()
        if now() > self._checked_at + RECHECK_FAULTS:
            self._tools |= {need: self._try(need) for need, broken in self._tools.items() if broken}
            self._checked_at = now()
        if "sandbox" in self._tools and sandbox_conditions() != self._tried_with:
            self._tools["sandbox"] = self._try("sandbox")
        # Read before each agent's blocker, so that a probe that ends meanwhile is not missed.
        probing = {need for need, agent in self._agents.items() if agent.probe_if_due()}
        found = {need: agent.blocker() for need, agent in self._agents.items()} | self._tools
        usable = {need for need, blocker in found.items() if not blocker}
        if "sandbox" in usable:
            usable.add(f"{SUBMITTER}*")
        blockers = [blocker for blocker in (found | self._unloadable).values() if blocker]
        if no_room := disk_fault(self._home, self._settings.min_free_disk):
            blockers.append(Blocker(BlockerKind.DISK, no_room))
        fallbacks = {
            need: other
            for need, agent in self._agents.items()
            if (other := agent.fallback(self._agents))
        }
        offers = self._fixed_offers | (usable - probing)
        return Readiness(offers, blockers, bool(usable & probing), fallbacks)

    def look_into(self, unmet: list[str]) -> bool:
        """Starts to check needs that jobs wait for. Says whether the host may soon offer more."""
        wanted = {"sandbox" if need.startswith(SUBMITTER) else need for need in unmet}
        new = wanted - {*self._tools, *self._agents, *self._unloadable}
        if "sandbox" in new:
            self._tools["sandbox"] = self._try("sandbox")
            self._on_news()
        agents = [name for name in self._settings.all_agents if f"agent:{name}" in new]
        for name in agents:
            self._watch_agent(f"agent:{name}", name)
        return "sandbox" in new or bool(agents)

    def _try(self, need: str) -> Blocker | None:
        if need == "git":
            return Blocker(BlockerKind.GIT, fault, need) if (fault := git_fault()) else None
        from executor.gateway.trial import sandbox_fault

        self._tried_with, use = sandbox_conditions(), self._settings.sandbox
        if use is SandboxUse.OFF or not (fault := sandbox_fault(self._settings)):
            return None
        return Blocker(BlockerKind.SANDBOX, fault, None if use is SandboxUse.ALL else need)

    def _watch_agent(self, need: str, name: str) -> None:
        try:
            from executor.agents.installed import Agent
            from executor.host.agent_readiness import AgentPreflight

            self._agents[need] = AgentPreflight(Agent(name, self._settings), self._on_news)
        except Exception as error:
            self._unloadable[need] = unloadable(need, error)
            self._on_news()
        else:
            self._agents[need].probe_if_due()


def sandbox_conditions() -> list[str | None]:
    """Returns what decides whether a sandbox can start. Unlike a trial, this is cheap to read."""
    sysctls = (Path("/proc/sys", name) for name in NAMESPACE_SYSCTLS)
    return [shutil.which("bwrap"), *(p.read_text() for p in sysctls if os.access(p, os.R_OK))]


def git_fault() -> str | None:
    """Says what is wrong with the git on PATH, if anything."""
    needed = f"Jobs on a repository wait for git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later on PATH"
    try:
        said = subprocess.run(["git", "--version"], capture_output=True, timeout=30).stdout.decode()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{needed}: {error}"
    version = tuple(map(int, re.findall(r"\d+", said)[:2]))
    return None if version >= OLDEST_GIT else f"{needed}; this is {said.strip()}."


def disk_fault(home: Home, floor: int) -> str | None:
    """Says what to do if fewer than `floor` bytes are free in the home."""
    if home.free_bytes() >= floor:
        return None
    return (
        f"No job is claimed while less than {floor // 2**20} MiB is free at {home.path}. "
        "Free some with `executor-ctl gc`, or lower min_free_disk."
    )
