"""This module is the attempt's side of the model's relay: it sets it up, and records its count."""

import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from executor.agents.adapter import Capability
from executor.agents.installed import Agent
from executor.agents.ledger import Ledger
from executor.agents.model_access import ModelAccess
from executor.attempt.attempt import Attempt
from executor.config.kinds import ANY_PROGRAM
from executor.config.network import NetworkUse
from executor.gateway.model.meter import (
    STAND_IN,
    AccountRefused,
    Meter,
    News,
    Spent,
    Stopped,
    Terms,
    Unpriced,
)
from executor.gateway.model.refusals import account_fault
from executor.gateway.model.relay import Relay
from executor.gateway.service import Outside, Service
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment
from executor.process.clock import NEVER, now
from executor.secrets.known import learn_variables

SAVE_EVERY = 1.0  # Seconds, during an answer. Each save appends a line to the attempt's record.
# An agent that fails in one of these ways may have been refused by its model's service.
UNEXPLAINED = (
    ErrorKind.AGENT_ERROR,
    ErrorKind.WORKER_FAILED,
    ErrorKind.NO_OUTPUT,
    ErrorKind.MODEL_UNAVAILABLE,
    ErrorKind.AGENT_SILENT,  # Some wait for a limit to pass, and say nothing.
)
NO_PROXY = ("NO_PROXY", "no_proxy")


def has_cap(attempt: Attempt, agent: Agent) -> bool:
    """Says whether the job or its agent limits what may be spent."""
    settings = agent.settings
    return bool(attempt.job.max_cost or settings.max_job_cost or settings.max_daily_cost)


class Spending:
    """Gives one launch of an agent its way to the model, and follows what it spends there.

    An agent that takes no base URL has no `service`. It holds whatever key it uses, and its own
    figures are all that is known. `on_stop` is called once the agent can go no further.
    """

    def __init__(
        self,
        attempt: Attempt,
        agent: Agent,
        ledger: Ledger,
        on_stop: Callable[[AttemptError], None],
    ) -> None:
        self._attempt, self._agent, self._ledger, self._on_stop = attempt, agent, ledger, on_stop
        self.budget = self._budget()
        self.login = agent.login()  # What the agent gets.
        self.service: Service | None = None
        self.base_urls: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.stop: AttemptError | None = None
        self._counted, self._saved_at = 0.0, -NEVER
        self._relay: Relay | None = None  # Made in the gateway, at the first request.
        self._making = threading.Lock()
        self._given = self.login.variables
        self._refusal: AttemptError | None = None  # Of the account, with no answer since.
        learn_variables(attempt.secrets, self._given)
        # With no sandbox a key cannot be hidden, and an unknown program may ignore a base URL.
        takes_url = agent.kind != ANY_PROGRAM or agent.settings.api
        if (attempt.sandboxed or takes_url or has_cap(attempt, agent)) and agent.model_apis(
            self.login
        ):
            self.service = Service(self._serve, News, self._hear)
            self._access = ModelAccess(agent, self.login, self.service.port)
            self.login, self.base_urls = self._access.login, self._access.base_urls
            known = environment.allowed_from_host() | self._given
            exempt = next(filter(None, map(known.get, NO_PROXY)), "127.0.0.1")
            exempt += "" if exempt in ("*", "127.0.0.1") else ",127.0.0.1"
            self.variables = dict.fromkeys(NO_PROXY, exempt)
        elif attempt.sandboxed and agent.settings.relay and agent.declared.apis:
            # It asks some other service, and has no use for its maker's key.
            self.login = ModelAccess(agent, self.login, port=0).login

    def reaches(self) -> list[str]:
        """Returns the URLs that the settings give the agent and that it must reach by itself."""
        agent = self._agent
        # Through a proxy it would reach any host.
        values = [
            v
            for name, v in self._given.items()
            if not name.upper().endswith("_PROXY") and self.login.variables.get(name)
        ]
        named = re.findall(r"https?://[^\s\"']+", " ".join([*agent.argv, *values]))
        if not self.service:
            apis = agent.adapter.model_apis(agent.declared.apis, self.login)
            return [*named, *(a.url for a in apis if not self._given.keys() & {*a.url_variables})]
        relayed = {endpoint.url for endpoint in self._access.endpoints}
        return [url for url in named if url not in relayed]

    def explain(self, error: AttemptError | None) -> AttemptError | None:
        """Returns the account's refusal if that is why the agent ended, and else its own error.

        An agent with no events may exit 0 once it has been refused.
        """
        if error is None:
            return None if Capability.EVENTS in self._agent.adapter.capabilities else self._refusal
        if error.kind is ErrorKind.AGENT_ERROR and (kind := account_fault(error.message)):
            return AttemptError(kind, error.message)
        return (self._refusal or error) if error.kind in UNEXPLAINED else error

    def settle(self) -> None:
        """Adds to the day's spending whatever the agent reported beyond the relay's count."""
        if (more := (self._ledger.run.cost_usd or 0) - self._counted) >= 1e-6:
            with suppress(OSError):
                self._agent.state.add_spending(more)

    def _budget(self) -> float | None:
        """Returns the dollars that this launch may spend, and refuses it if none are left."""
        cap = self._attempt.job.max_cost or self._agent.settings.max_job_cost
        if cap and self._spent() >= cap:
            raise self._over_cap()
        return cap - self._spent() if cap else None

    def _spent(self) -> float:
        return self._attempt.claim.spent + (self._attempt.journal.outcome.evidence.cost or 0)

    def _over_cap(self) -> AttemptError:
        cap = self._attempt.job.max_cost or self._agent.settings.max_job_cost
        message = f"The job has spent ${self._spent():.2f} of its ${cap:.2f}."
        return AttemptError(ErrorKind.SPENDING_CAP, f"{message} A retry allows as much again.")

    def _serve(self, connection: socket.socket, outside: Outside) -> None:
        """Runs in the gateway, for each connection."""
        with self._making:
            self._relay = self._relay or self._make_relay(outside)
        self._relay.serve(connection)

    def _make_relay(self, outside: Outside) -> Relay:
        agent = self._agent
        # The gateway makes the agent's connections now, so it takes over its proxy and its CA.
        for name in self._given.keys() & {*environment.PROXIES, *NO_PROXY, *environment.CA_FILES}:
            os.environ[name] = self._given[name]
        terms = Terms(
            budget=self.budget,
            daily_cap=agent.settings.max_daily_cost,
            prices=agent.settings.prices,
            may_guess_price=Capability.COST in agent.adapter.capabilities,
        )
        meter = Meter(terms, agent.state, outside.tell)
        attempt, access = self._attempt, self._access
        use = attempt.settings.network_of(attempt.repo)
        is_free = not attempt.sandboxed or use in (NetworkUse.PUBLIC, NetworkUse.HOST)
        return Relay(
            access.endpoints,
            access.read_keys,
            meter,
            outside.connect,
            access.signers,
            may_fetch=is_free,
        )

    def _hear(self, news: News) -> None:
        attempt = self._attempt
        match news:
            case Spent(input_tokens, output_tokens, cost, is_final):
                self._counted, self._refusal = cost or 0.0, None
                self._ledger.note_count(input_tokens, output_tokens, cost)
                if is_final or now() >= self._saved_at + SAVE_EVERY:
                    self._saved_at = now()
                    attempt.journal.saw_cost()
            case Unpriced(model, guessed):
                rates = f"${STAND_IN.input:g} and ${STAND_IN.output:g} for a million tokens"
                effect = f"it counts as {rates} in and out" if guessed else "it adds no cost"
                line = f"[executor] no price is known for {model!r}, so {effect}; set `prices`\n"
                attempt.log.aside(attempt.secrets.redact(line).encode())
            case AccountRefused(kind, text):
                self._refusal = AttemptError(kind, text)
            case Stopped() if not self.stop:
                self.stop = self._error_for(news)
                self._on_stop(self.stop)

    def _error_for(self, news: Stopped) -> AttemptError:
        name, daily_cap = self._agent.name, self._agent.settings.max_daily_cost
        if news.why == "job_cap":
            return self._over_cap()
        if news.why == "daily_cap":
            message = f"{name} has spent its daily cap, ${daily_cap:g}."
            return AttemptError(ErrorKind.USAGE_LIMIT, message)
        message = f"No price is known for {news.model!r}, so the spending cap could not hold."
        return AttemptError(ErrorKind.UNSUPPORTED, f"{message} Set `prices` in [agents.{name}].")
