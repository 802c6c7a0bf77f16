"""This module runs an agent as a job's worker: it prepares the launch, and judges the ending."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from executor.agents.adapter import Capability, LaunchRequest
from executor.agents.guard.launcher import guard_command
from executor.agents.installed import Agent, learn_agent_secrets
from executor.agents.instructions import Instructions
from executor.agents.ledger import Ledger
from executor.agents.state import Pause
from executor.attempt.attempt import Attempt, Resource
from executor.attempt.log import Tail
from executor.attempt.programs import Program
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import AgentRun
from executor.model.job import Posture
from executor.model.records import replace
from executor.phases.worker.conversation import Conversation
from executor.phases.worker.preamble import messages_for
from executor.phases.worker.spending import Spending, has_cap
from executor.process import files
from executor.process.child import Child, describe_exit
from executor.sandbox.plan import Role

# Seconds for which an agent is paused, where it does not say when to come back.
PAUSES = {ErrorKind.NOT_LOGGED_IN: 300.0, ErrorKind.USAGE_LIMIT: 900.0}
SHORTEST_PAUSE = 1.0
LAST_WORDS = 2000
PIPE_SIZE = 2**16
TERMINAL_CODE = r"\x1b\[[0-?]*[ -/]*[@-~]|\r"


def reviewer_of(attempt: Attempt) -> str | None:
    """Names the agent that must read the job's change: the job's, or else the repository's."""
    job = attempt.job
    return (job.reviewer or attempt.repo.reviewer) if job.traits.can_be_reviewed else None


def as_reviewer(attempt: Attempt, name: str) -> Attempt:
    """Returns the attempt as its reviewer has it: another agent, with no earlier conversation."""
    job = replace(attempt.job, agent=name, model=None, posture=None, optional_watchers=[])
    if name in attempt.settings.all_agents:
        postures = Agent(name, attempt.settings).adapter.postures
        job = replace(job, posture=Posture.READ_ONLY if Posture.READ_ONLY in postures else None)
    claim = replace(attempt.claim, job=job, previous=None, messages=())
    claim = replace(claim, in_place_of=claim.reviews_in_place_of)
    return replace(attempt, claim=claim)


def admit_agent(attempt: Attempt) -> Agent:
    """Returns the job's agent. Refuses a job that asks for what the agent cannot do."""
    job = attempt.job
    if not job.agent or job.agent not in attempt.settings.all_agents:
        raise AttemptError(ErrorKind.AGENT_MISSING, f"The settings have no [agents.{job.agent}].")
    agent = Agent(job.agent, attempt.settings)
    agent.require_host()
    settings, posture = agent.settings, job.posture or agent.settings.posture
    wishes = {
        Capability.MODEL: job.model or settings.model,
        Capability.BACKGROUND_TASKS: job.optional_watchers,
        Capability.MCP: settings.mcp,
        Capability.COST: has_cap(attempt, agent) and not agent.model_apis(agent.login()),
    }
    lacking = [str(c) for c, wish in wishes.items() if wish and c not in agent.adapter.capabilities]
    if posture not in agent.adapter.postures:
        lacking.append(f"the posture {posture}")
    if lacking:
        message = f"As it is set up, {agent.name} does not support {' or '.join(lacking)}."
        if paused := attempt.claim.in_place_of:
            message += f" The job waits for {paused}."
            raise AttemptError(ErrorKind.USAGE_LIMIT, message, PAUSES[ErrorKind.USAGE_LIMIT])
        raise AttemptError(ErrorKind.UNSUPPORTED, message)
    return agent


class AgentWorker(Resource):
    """Launches an agent once, and says what its ending means."""

    def __init__(
        self,
        attempt: Attempt,
        worktree: Path,
        prompt: str,
        instructions: Instructions,
        on_review: Callable[[AgentRun], None] | None = None,
    ) -> None:
        """With `on_review` it is a reviewer, whose run is given to that and not to the journal."""
        learn_agent_secrets(attempt.secrets, attempt.settings)  # A login may have been renewed.
        self._attempt, self._agent = attempt, admit_agent(attempt)
        self._agent.require_host(sandboxed=attempt.sandboxed)
        self._tail = Tail(LAST_WORDS)
        self._has_events = Capability.EVENTS in self._agent.adapter.capabilities
        self._log_stdout = attempt.log.stream(None if self._has_events else self._tail)
        self._said = Tail(LAST_WORDS)
        self._copy_said = None if self._has_events else attempt.log.copy_to(self._said)
        self._log_stderr = attempt.log.stream(self._tail, aside=self._has_events)
        self._run, earlier = self._begin_run()
        (on_review or attempt.journal.saw_agent)(self._run)
        # A reviewer must not find the worker's conversation, or anything that it left to be obeyed.
        home = (
            attempt.scratch.root / "reviewer" if on_review else attempt.home.homes / self._run.home
        )
        config = self._config = home / self._agent.declared.config_folder
        attempt.scratch.agent.mkdir(exist_ok=True)
        self._ledger = Ledger(self._agent.adapter, self._run, attempt.job.optional_watchers)
        spending = self._spending = Spending(attempt, self._agent, self._ledger, self._stop)
        attempt.hold(self)
        env = self._agent.install_login(spending.login, config, attempt.scratch.agent)
        launch = self._agent.adapter.launch(self._request(worktree, config, earlier, instructions))
        self.messages = messages_for(attempt.claim, continued=self._run.continued)

        def whole_prompt() -> str:
            """Is called as the prompt is sent. By then the conversation may have proved lost."""
            messages = messages_for(attempt.claim, continued=self._run.continued)
            return prompt + messages + launch.prompt_suffix

        # Only a prompt that overfills the pipe shows whether the agent read it. Whether a shorter
        # one could be written depends on a race with the agent's exit.
        self._prompt_needs_reader = len(whole_prompt().encode()) > PIPE_SIZE
        self._conversation = Conversation(
            attempt, self._agent, self._ledger, launch, whole_prompt, steered=not on_review
        )
        self.program = Program(
            role=Role.WORKER,
            argv=launch.argv,
            stdin=None,
            stdout=self._stdout,
            stderr=self._stderr,
            env=launch.env | env | spending.variables,
            service=spending.service,
            home=home,
            programs=self._agent.programs(),
            visible=self._agent.scripts(),
            read_only=[
                attempt.scratch.agent,
                *launch.libraries,
                *([worktree] if on_review else []),
            ],
            links=launch.links,
            reaches=spending.reaches(),
        )

    @contextmanager
    def attending(self, child: Child) -> Iterator[None]:
        """Holds the conversation with the agent for as long as it runs."""
        self._attempt.scope.watchers.append(self._conversation)
        try:
            self._conversation.begin(child)
            yield
        finally:
            self._attempt.scope.watchers.remove(self._conversation)
            files.remove(self._attempt.scratch.agent)  # Checks could read the keys in it.

    def last_message(self) -> str:
        """Returns its last message or, for an agent with no events, its output's last paragraph."""
        if self._has_events:
            return self._ledger.last_message
        return re.sub(TERMINAL_CODE, "", str(self._said)).strip().rpartition("\n\n")[2]

    def refusal(self) -> AttemptError | None:
        """Returns why we terminated the agent, if we did."""
        if self._spending.stop:  # The daily cap needs no pause: it holds jobs back by itself.
            return self._spending.stop
        refusal = self._conversation.refusal
        return self._pause_if_blocked(refusal and self._spending.explain(refusal))

    def failure(self, child: Child) -> AttemptError | None:
        """Returns why the agent's own ending shows no finished work, or None if it does."""
        if self._run.mixed_conversations:
            self._attempt.log.note("this log holds more than one conversation")
        if self._prompt_needs_reader and not child.delivered_input and not child.exit_code:
            return AttemptError(ErrorKind.PROMPT_UNDELIVERED)
        verdict = self._ledger.verdict() if self._has_events else None
        if not child.exit_code or (verdict and verdict is self._ledger.reported_failure):
            return self._pause_if_blocked(self._spending.explain(verdict))
        if known := self._agent.adapter.recognise(str(self._tail)):
            return self._pause_if_blocked(known)
        said = str(self._tail).strip()[-LAST_WORDS // 4 :]
        message = f"{self._agent.name} {describe_exit(child.exit_code)}. {said}".strip()
        silent = not self._ledger.heard if self._has_events else not self._tail.total
        kind = self._agent.adapter.kind_by_pattern(str(self._tail)) or (
            ErrorKind.NO_OUTPUT if silent else ErrorKind.WORKER_FAILED
        )
        return self._pause_if_blocked(self._spending.explain(AttemptError(kind, message)))

    def _begin_run(self) -> tuple[AgentRun, AgentRun | None]:
        """Makes this run, and returns it with the earlier one that it continues, if any.

        A retry or a resume has the same HOME, and with it the agent's own conversation.
        """
        attempt, agent, claim = self._attempt, self._agent, self._attempt.claim
        previous = claim.previous.outcome if claim.previous else None
        earlier = previous.evidence.agent if previous else None
        if earlier and (earlier.name != agent.name or not re.fullmatch(r"[\d-]+", earlier.home)):
            earlier = None
        identity = agent.identity()
        run = AgentRun(
            name=agent.name,
            kind=agent.kind,
            program=identity.program,
            version=identity.version,
            model=attempt.job.model or agent.settings.model,
            home=earlier.home if earlier else claim.work_name,
            in_place_of=claim.in_place_of,
            near_limit=bool(earlier and earlier.near_limit),
        )
        return run, earlier

    def _request(
        self, worktree: Path, config: Path, earlier: AgentRun | None, instructions: Instructions
    ) -> LaunchRequest:
        attempt, agent = self._attempt, self._agent
        conversation = earlier and earlier.conversation
        if conversation and agent.adapter.has_conversation(config, conversation):
            self._run.continued = True
        folder = attempt.scratch.agent
        return LaunchRequest(
            argv=agent.argv,
            model=self._run.model,
            posture=attempt.job.posture or agent.settings.posture,
            folder=folder,
            config=config,
            worktree=worktree,
            outputs=attempt.scratch.outputs,
            earlier=earlier if self._run.continued else None,
            budget=self._spending.budget,
            instructions=instructions,
            guard=guard_command(attempt.home, agent.kind, [folder, attempt.settings.file]),
            env=self._spending.login.variables,
            base_urls=self._spending.base_urls,
            provider_settings=self._spending.login.settings,
            sandboxed=attempt.sandboxed,
        )

    def _stop(self, reason: AttemptError) -> None:
        self._conversation.stop(reason)

    def _stdout(self, data: bytes) -> None:
        self._log_stdout(data)
        if self._copy_said:
            self._copy_said(data)
        self._conversation.hear(data)

    def _stderr(self, data: bytes) -> None:
        self._log_stderr(data)
        if not self._has_events:
            self._conversation.hear(data)

    def _pause_if_blocked(self, error: AttemptError | None) -> AttemptError | None:
        """Returns the error, first pausing the agent if other jobs would fare no better."""
        if error is None or error.kind not in PAUSES:
            return error
        agent, until = self._agent, time.time() + PAUSES[error.kind]
        if error.kind is ErrorKind.NOT_LOGGED_IN:
            error = agent.not_logged_in(error.message)
        elif self._ledger.resets_at:
            until = max(self._ledger.resets_at, time.time() + SHORTEST_PAUSE)
        reason = self._attempt.secrets.redact(error.message)
        agent.state.begin_pause(Pause(until, reason, agent.login_fingerprint()))
        return error

    def drop(self) -> None:
        """Adds the cost to the day's spending, and takes the login back."""
        self._spending.settle()
        self._agent.remove_login(self._config)
