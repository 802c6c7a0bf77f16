"""Which agents this host can offer. One is looked at only once a job has asked for it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from executor.agents.installed import Agent
from executor.model.errors import AttemptError
from executor.process.clock import now

RECHECK = 30.0


class AgentPreflight:
    """A probe can take seconds, so it runs beside the heartbeats and calls `on_news` at its end."""

    def __init__(self, agent: Agent, on_news: Callable[[], None]) -> None:
        self.probing = False
        self._agent, self._on_news = agent, on_news
        self._probed: object = None  # The program and login that the last probe saw.
        self._probed_at = 0.0
        self._fault: str | None = None

    def obstacle(self) -> str | None:
        """Why no job is claimed for it, with the remedy. Empty while that is being found out."""
        login = self._agent.login_fingerprint()
        current = (login, self._program())
        overdue = self._fault and now() > self._probed_at + RECHECK
        if not self.probing and (current != self._probed or overdue):
            self.probing, self._probed = True, current
            threading.Thread(target=self._probe).start()
        if self.probing or self._fault:
            return self._fault or ""
        return self._pause(login) or self._spent()

    def _program(self) -> str | None:
        with suppress(AttemptError, OSError):
            return self._agent.fingerprint()
        return None

    def _probe(self) -> None:
        try:
            self._agent.probe()
            self._fault = None
        except (AttemptError, OSError) as error:
            self._fault = f"Jobs for {self._agent.name} wait: {error}"
        finally:
            self.probing, self._probed_at = False, now()
            self._on_news()

    def _pause(self, login: str) -> str | None:
        pause = self._agent.state.pause()
        if not pause or pause.login != login:
            return None
        until = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(pause.until))
        return f"{self._agent.name} is paused until {until}: {pause.reason}"

    def _spent(self) -> str | None:
        cap = self._agent.settings.max_daily_cost
        if cap is None or self._agent.state.spent_today() < cap:
            return None
        return f"{self._agent.name} is paused until midnight: it has spent its daily cap, ${cap:g}."
