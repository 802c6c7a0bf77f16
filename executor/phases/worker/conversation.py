"""This module attends to a running agent: it writes its stdin, keeps its timers and stops it."""

from collections.abc import Callable, Container

from executor.agents import events
from executor.agents.adapter import Capability, Launch
from executor.agents.events import Event
from executor.agents.installed import Agent
from executor.agents.ledger import Ledger
from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.quantities import format_duration
from executor.phases.worker.steering import Steering
from executor.process.child import Child
from executor.process.clock import NEVER, now

# Seconds for an agent to start the turn that a finished background task calls for.
NEXT_TURN_TIMEOUT = 5.0


class Conversation:
    """Reacts to an agent's events. The attempt's scope calls it as a watcher, for the timers."""

    def __init__(
        self,
        attempt: Attempt,
        agent: Agent,
        ledger: Ledger,
        launch: Launch,
        prompt: Callable[[], str],
        *,
        steered: bool,
    ) -> None:
        """Only an agent that is `steered` is given the job's messages."""
        self._steering = Steering(attempt, agent.adapter, self.stop) if steered else None
        self.refusal: AttemptError | None = None  # Why we ended the agent, if we did.
        self._attempt, self._agent, self._ledger = attempt, agent, ledger
        self._launch, self._prompt = launch, prompt
        self._child: Child | None = None
        self._prompted = False
        self._heard_at = self._turn_ended_at = self._idle_since = now()
        self._called_at: dict[str, float] = {}
        self._winding_down = False

    def begin(self, child: Child) -> None:
        """Sends the opening message or, if the agent has none, the prompt."""
        self._child = child
        child.farewell = self._agent.adapter.interrupt_message()
        if self._launch.opening:
            child.send(self._launch.opening)
        else:
            self._send_prompt(child)

    def hear(self, data: bytes) -> None:
        """Takes more of the agent's output, which also restarts the timer for silence."""
        self._heard_at = now()
        if self._child and Capability.EVENTS in self._agent.adapter.capabilities:
            for event in self._ledger.feed(data):
                self._react(self._child, event)

    def stop(self, reason: AttemptError) -> None:
        """Ends the agent, if it still runs."""
        if self._child and self._child.exit_code is None:
            self._refuse(self._child, reason)

    def descriptors(self) -> tuple[()]:
        return ()

    def due(self) -> float:
        """Returns when `attend` must next be called."""
        child = self._child
        if not child or child.exit_code is not None or child.termination.requested:
            return NEVER
        return min(self._timer()[0], self._wind_down_at(), self._steer_at())

    def attend(self, ready: Container[int]) -> None:
        """Lets an agent that has finished exit, or ends one whose timer has run out."""
        child = self._child
        if not child or self.due() > now():
            return
        if self._steering and now() >= self._steer_at():
            self._steering.attend(child)
        elif now() >= self._wind_down_at():
            self._wind_down(child)
        else:
            child.timed_out = True
            self._refuse(child, self._timer()[1])

    def _react(self, child: Child, event: Event) -> None:
        if self._steering:
            self._steering.notice(event)
        match event:
            case events.Ready(None) if not self._prompted:
                self._send_prompt(child)
            case events.Ready(str(fault)):
                message = f"The guard is not in force: {fault}."
                self._refuse(child, AttemptError(ErrorKind.GUARD_INACTIVE, message))
            case events.TurnStarted(_, _, dict(servers)):
                self._check_mcp(child, servers)
            case events.ToolCalled() | events.ToolReturned():
                calls = self._ledger.open_calls
                self._called_at = {id: self._called_at.get(id, now()) for id in calls}
            case events.TasksChanged():
                self._idle_since = now()
            case events.TurnEnded():
                self._turn_ended_at = self._idle_since = now()
                self._called_at = {}
                self._attempt.journal.saw_cost()
            case events.LimitNews(False):
                self._advise_of_limit()
            case events.Trouble(_, AttemptError() as hopeless):
                self._refuse(child, hopeless)

    def _send_prompt(self, child: Child) -> None:
        self._prompted = True
        child.send(self._agent.adapter.prompt_message(self._prompt()))
        if self._steering and Capability.EVENTS not in self._agent.adapter.capabilities:
            self._steering.took_prompt()  # It will give no sign.
        if not self._agent.adapter.holds_stdin:
            child.close_stdin()

    def _steer_at(self) -> float:
        return self._steering.due() if self._steering and not self._winding_down else NEVER

    def _wind_down_at(self) -> float:
        ledger = self._ledger
        if self._winding_down or ledger.turn_open or not ledger.run.turns:
            return NEVER
        if ledger.at_rest:  # A message that came as the turn ended starts another.
            is_expected = self._steering and self._steering.unconfirmed
            return self._idle_since + (NEXT_TURN_TIMEOUT if is_expected else 0)
        return NEVER if ledger.required_tasks else self._idle_since + NEXT_TURN_TIMEOUT

    def _wind_down(self, child: Child) -> None:
        """Stops the remaining background tasks and closes stdin, so that the agent exits."""
        self._winding_down, self._idle_since = True, now()
        for task_id in self._ledger.tasks:
            child.send(self._agent.adapter.stop_task_message(task_id))
        child.close_stdin()

    def _timer(self) -> tuple[float, AttemptError]:
        """Returns when the current timer runs out, and the error for that.

        Exactly one applies at any time, so a quiet tool call is never taken for silence.
        """
        ledger, settings = self._ledger, self._agent.settings
        if self._called_at:
            id = min(self._called_at, key=self._called_at.__getitem__)
            since, limit, kind = self._called_at[id], settings.tool_timeout, ErrorKind.TOOL_TIMEOUT
            what = f"The tool call `{ledger.open_calls[id]}` was still open"
        elif ledger.turn_open or not ledger.run.turns:
            limit = settings.silence_timeout or self._agent.adapter.silence_timeout or NEVER
            since, kind, what = self._heard_at, ErrorKind.AGENT_SILENT, "The agent was still silent"
        elif ledger.required_tasks and not ledger.at_rest:
            since, limit, kind = self._turn_ended_at, settings.tool_timeout, ErrorKind.WORK_PENDING
            what = f"In the background, {some_of([*ledger.required_tasks.values()])} still ran"
        else:
            since = self._idle_since + (0 if self._winding_down else NEXT_TURN_TIMEOUT)
            limit, kind = settings.linger_timeout, ErrorKind.AGENT_LINGERED
            what = "The agent had given its result and not exited"
        after = "" if limit == NEVER else format_duration(limit)
        return since + limit, AttemptError(kind, f"{what} after {after}.")

    def _check_mcp(self, child: Child, servers: dict[str, bool]) -> None:
        configured = self._agent.settings.mcp
        missing = [name for name, s in configured.items() if s.required and not servers.get(name)]
        if unknown := sorted(servers.keys() - {*configured, *self._agent.settings.allow_mcp}):
            fault = f"The agent has MCP servers that the settings do not name: {some_of(unknown)}."
            self._refuse(child, AttemptError(ErrorKind.MCP_MISMATCH, fault))
        elif missing:
            fault = f"Required MCP servers did not connect: {some_of(missing)}."
            self._refuse(child, AttemptError(ErrorKind.MCP_MISMATCH, fault))

    def _advise_of_limit(self) -> None:
        if not self._ledger.run.near_limit:
            self._ledger.run.near_limit = True
            line = f"[executor] {self._agent.name} is near its usage limit\n"
            self._attempt.log.aside(line.encode())

    def _refuse(self, child: Child, reason: AttemptError) -> None:
        if not child.termination.requested:
            self.refusal = reason
            child.terminate()
