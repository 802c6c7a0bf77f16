"""This module gives a running agent the operator's messages, and notes which it has heard.

A message counts as delivered only on a sign from the agent. Whatever has none when the attempt
ends is delivered by the next one, so a message is neither lost nor told twice.
"""

import uuid
from collections.abc import Callable

from executor.agents import events
from executor.agents.adapter import Adapter
from executor.agents.events import Event
from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.phases.worker.launch import late_messages
from executor.phases.worker.preamble import in_words
from executor.process.child import Child
from executor.process.clock import NEVER, now

# Seconds into its first turn by which an agent has stored its prompt, even if the model is silent.
PROMPT_STORED = 5.0


class Steering:
    """Sends messages to an agent that listens, and has any other stopped so that it is resumed."""

    def __init__(
        self, attempt: Attempt, adapter: Adapter, stop: Callable[[AttemptError], None]
    ) -> None:
        self._attempt, self._adapter, self._stop = attempt, adapter, stop
        self._has_prompt = False
        self._has_prompt_at = NEVER
        self._last_sent = 0
        self.unconfirmed: dict[str, int] = {}  # The number of each message in flight, by its id.

    def notice(self, event: Event) -> None:
        """Looks in an event for a sign that the prompt or a message has arrived."""
        match event:
            case events.TurnStarted():
                self._has_prompt_at = min(self._has_prompt_at, now() + PROMPT_STORED)
            case events.Said() | events.ToolCalled() | events.TurnEnded(took_prompt=True):
                self.took_prompt()
            case events.Heard(id) if id in self.unconfirmed:
                self._heard(self.unconfirmed.pop(id))

    def took_prompt(self) -> None:
        """Notes that the agent has its prompt, and with it the messages of the claim."""
        if not self._has_prompt:
            self._has_prompt = True
            for message in self._attempt.claim.messages:
                if not message.heard_in:
                    self._heard(message.number)

    def due(self) -> float:
        """Returns when `attend` must next be called."""
        if not self._has_prompt:
            return self._has_prompt_at
        late = late_messages(self._attempt)
        return 0.0 if late and late[-1].number > self._last_sent else NEVER

    def attend(self, child: Child) -> None:
        """Passes on the messages that have come."""
        self.took_prompt()
        for message in late_messages(self._attempt):
            if message.number <= self._last_sent:
                continue
            self._last_sent = message.number
            if self._adapter.listens:
                self.unconfirmed[id := str(uuid.uuid4())] = message.number
                child.send(self._adapter.steering_message(id, in_words(message)))
                self._log(f"message {message.number} is sent")
            else:
                self._stop(AttemptError(ErrorKind.STEERED))

    def _heard(self, number: int) -> None:
        self._attempt.journal.saw_heard(number)
        self._log(f"message {number} is delivered")

    def _log(self, text: str) -> None:
        self._attempt.log.aside(f"[executor] {text}\n".encode())
