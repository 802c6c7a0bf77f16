"""This module finds out whether the host can offer an agent: installed, logged in and not paused.

A probe runs the agent's program and can take seconds. It has a thread of its own, so that the
courier's heartbeats go on meanwhile. While an agent is paused, its jobs may go to its fallback.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from executor.agents.installed import Agent
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.exchange import Blocker, BlockerKind, Claim
from executor.model.job import Posture
from executor.model.records import replace
from executor.process.clock import now

POSTURES = (Posture.READ_ONLY, Posture.EDIT, Posture.FULL)  # The narrowest first.
RECHECK = 30.0
LATEST_TIME = 2**37  # An agent may say anything of its limit, and a `datetime` ends in 9999.


class AgentPreflight:
    """Probes one agent, and calls `on_news` at the end of each probe."""

    def __init__(self, agent: Agent, on_news: Callable[[], None]) -> None:
        self._agent, self._on_news = agent, on_news
        self._probing = False
        self._probed: tuple[str, str | None] | None = None  # The login and program last probed.
        self._probed_at = 0.0
        self._failure: Blocker | None = None  # Of the last probe.
        self._lacks_login = False  # That was its cause.
        self._is_paused = False  # As `blocker` last found.

    def probe_if_due(self) -> bool:
        """Starts a probe if the login or program has changed, or a failure has grown old.

        Says whether a probe is under way.
        """
        if self._probing:
            return True
        current = (self._agent.login_fingerprint(), self._program())
        if current == self._probed and not (self._failure and now() > self._probed_at + RECHECK):
            return False
        self._probing, self._probed = True, current
        threading.Thread(target=self._probe).start()
        return True

    def blocker(self) -> Blocker | None:
        """Returns the reason to claim no job for the agent, if one is known."""
        failure, lacks_login = self._failure, self._lacks_login
        blocker = failure or self._pause() or self._daily_cap()
        self._is_paused = lacks_login if failure else bool(blocker)
        if blocker and self._is_paused and (other := self._agent.settings.fallback):
            return replace(blocker, text=f"{blocker.text} Meanwhile its jobs go to {other}.")
        return blocker

    def fallback(self, watched: Mapping[str, "AgentPreflight"]) -> str | None:
        """Returns the need of the agent that takes this one's jobs just now, if any.

        A fallback that is paused too hands them on to its own.
        """
        need, current = None, self
        for _ in watched:  # Two agents may name each other.
            if not (current._is_paused and (name := current._agent.settings.fallback)):
                break
            if (need := f"agent:{name}") not in watched:
                break
            current = watched[need]
        return None if current is self and need in watched else need

    def _program(self) -> str | None:
        with suppress(AttemptError, OSError):
            return self._agent.fingerprint()
        return None

    def _probe(self) -> None:
        try:
            self._agent.probe()
            self._failure = None
        except (AttemptError, OSError) as error:
            text = f"Jobs for {self._agent.name} wait: {error}"
            self._lacks_login = getattr(error, "kind", None) is ErrorKind.NOT_LOGGED_IN
            self._failure = Blocker(BlockerKind.AGENT, text, f"agent:{self._agent.name}")
        finally:
            self._probed_at, self._probing = now(), False
            self._on_news()

    def _pause(self) -> Blocker | None:
        if not (pause := self._agent.pause()):
            return None
        until = datetime.fromtimestamp(int(min(pause.until, LATEST_TIME)))
        return self._paused(BlockerKind.PAUSE, until, f"{until}: {pause.reason}")

    def _daily_cap(self) -> Blocker | None:
        cap = self._agent.settings.max_daily_cost
        if cap is None or self._agent.state.spent_today() < cap:
            return None
        midnight = datetime.combine(date.today() + timedelta(days=1), time())
        words = f"midnight: it has spent its daily cap, ${cap:g}."
        return self._paused(BlockerKind.DAILY_CAP, midnight, words)

    def _paused(self, kind: BlockerKind, until: datetime, words: str) -> Blocker:
        name = self._agent.name
        text = f"{name} is paused until {words}"
        return Blocker(kind, text, f"agent:{name}", until.astimezone().isoformat())


def hand_over(claim: Claim, fallbacks: Mapping[str, str], settings: Settings) -> Claim:
    """Gives a claim to the fallbacks of its agent and its reviewer, for this attempt alone.

    The job's model is its own agent's, and is dropped. That agent's posture and cap still hold.
    """
    job = claim.job
    reviewer = job.reviewer or (settings.repo(job.repo).reviewer if job.repo else None)
    if (need := f"agent:{reviewer}") in fallbacks and job.traits.can_be_reviewed:
        job = replace(job, reviewer=fallbacks[need].removeprefix("agent:"))
        claim = replace(claim, job=job, reviews_in_place_of=reviewer)
    if (need := f"agent:{job.agent}") not in fallbacks or need not in job.needs:
        return claim
    name = fallbacks[need].removeprefix("agent:")
    own, other = settings.all_agents[job.agent or ""], settings.all_agents[name]
    caps = filter(None, (own.max_job_cost, other.max_job_cost))
    handed = replace(
        job,
        agent=name,
        model=None,
        posture=job.posture or min(own.posture, other.posture, key=POSTURES.index),
        max_cost=job.max_cost or min(caps, default=None),
    )
    return replace(claim, job=handed, in_place_of=job.agent)
