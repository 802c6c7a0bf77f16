"""This module finds out whether the host can offer an agent: installed, logged in and not paused.

A probe runs the agent's program and can take seconds. It has a thread of its own, so that the
courier's heartbeats go on meanwhile.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from executor.agents.installed import Agent
from executor.model.errors import AttemptError
from executor.model.exchange import Blocker, BlockerKind
from executor.process.clock import now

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
        return self._failure or self._pause() or self._daily_cap()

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
            self._failure = Blocker(BlockerKind.AGENT, text, f"agent:{self._agent.name}")
        finally:
            self._probed_at, self._probing = now(), False
            self._on_news()

    def _pause(self) -> Blocker | None:
        pause = self._agent.state.pause()
        if not pause or pause.login != self._agent.login_fingerprint():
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
