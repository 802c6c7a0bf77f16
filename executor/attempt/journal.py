"""The journal takes down what an attempt observes, and is the only writer of its record.

A failure or a crash can come at any point, and its report must hold all that was seen until then.
So phases tell the journal each fact as they learn it. They pass one another return values, and do
not read facts back from here.
"""

import os
import re
from contextlib import suppress
from typing import Any, TypedDict, Unpack, cast

from executor.attempt.link import Link
from executor.attempt.protocol import Finished, Progress
from executor.attempt.record import Record
from executor.config.home import Home
from executor.config.network import FAILED_CONNECTION, OWN_NETWORK_ADVICE, explain_refusals
from executor.model.ending import Asleep, Done, Ending, NotPushed, Published
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.evidence import (
    AgentReview,
    AgentRun,
    ChangeSize,
    Cleanup,
    IssueSeen,
    LeftOut,
    Phase,
    Publication,
    PullSeen,
    Verification,
)
from executor.model.outcome import Account, Classification, Outcome
from executor.model.records import replace
from executor.process.cgroup import Cgroup
from executor.process.clock import now
from executor.process.scope import Scope
from executor.process.tree import ProcessId
from executor.process.usage import Tracker
from executor.secrets.redactor import Redactor

MOST_PATHS = 200
AGENT_TOTALS = ("cost_usd", "input_tokens", "output_tokens", "turns", "tool_calls", "denials")
PROGRAM_FAILURES = (ErrorKind.WORKER_FAILED, ErrorKind.SETUP_FAILED, ErrorKind.CHECK_FAILED)
STOPS = (ErrorKind.CANCELLED, ErrorKind.SHUTDOWN, ErrorKind.LEASE_LOST, ErrorKind.SANDBOX_FAILED)


class Facts(TypedDict, total=False):
    """Lists the fields of the evidence in which a later observation replaces an earlier one."""

    base_head: str
    start_head: str | None
    end_head: str
    checkpoint: str | None
    verification: Verification
    publication: Publication
    pull: PullSeen
    issue: IssueSeen
    enqueued: bool
    review: AgentReview | None
    sandboxed: bool
    change: ChangeSize


class Paths(TypedDict, total=False):
    """Lists the fields of the evidence to which each observation adds."""

    artifacts: list[str]
    left_out: list[LeftOut]
    edited_beyond_conflicts: list[str]


class Journal:
    """Builds one attempt's outcome, and keeps it on disk for whoever finds the attempt dead."""

    def __init__(
        self, record: Record, home: Home, scope: Scope, link: Link, secrets: Redactor
    ) -> None:
        self._record, self._home, self._link, self._secrets = record, home, link, secrets
        self._outcome, self._evidence = record.outcome, record.outcome.evidence
        self._agent_runs: list[AgentRun] = []
        self._phase, self._phase_began = Phase.ADMIT, now()
        self._tracker = Tracker(self.saw_processes)
        scope.watchers.append(self._tracker)

    @property
    def outcome(self) -> Outcome:
        """Returns the outcome so far, for the closing steps and a pull request's text."""
        self._evidence.agent = self.agent
        return self._outcome

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def agent(self) -> AgentRun | None:
        """Returns the agent's last run with the totals of all. A rebase may launch it often."""
        if len(runs := self._agent_runs) < 2:
            return runs[0] if runs else None
        counts = {name: [n for run in runs if (n := getattr(run, name))] for name in AGENT_TOTALS}
        totals: dict[str, Any] = {name: sum(each) for name, each in counts.items() if each}
        return replace(runs[-1], **totals)

    def enter(self, phase: Phase) -> None:
        """Starts timing a phase, and tells the supervisor of it."""
        self._time_phase()
        self._phase = phase
        self._report_progress()

    def saw(self, **facts: Unpack[Facts]) -> None:
        """Adds facts to the evidence."""
        for name, value in facts.items():
            setattr(self._evidence, name, value)

    def saw_paths(self, **paths: Unpack[Paths]) -> None:
        """Adds to lists in the evidence, each of which is bounded and has no path twice."""
        for name, more in paths.items():
            known = dict.fromkeys([*getattr(self._evidence, name), *cast(list[Any], more)])
            setattr(self._evidence, name, sorted(list(known)[:MOST_PATHS]))

    def saw_refusal(self, target: str) -> bool:
        """Adds a target that the gateway refused. Says whether it is new to the evidence."""
        known = self._evidence.network.refused
        if is_new := target not in known and len(known) < MOST_PATHS:
            known.append(target)
        return is_new

    def saw_cleanup(self, cleanup: Cleanup) -> None:
        """Adds a sweep to the evidence. The worst verdict stands."""
        self._evidence.cleanup = self._evidence.cleanup.then(cleanup)

    def saw_worker(self, classification: Classification, exit_code: int | None = None) -> None:
        """Notes what became of the worker."""
        self._outcome.classification, self._outcome.exit_code = classification, exit_code

    def saw_agent(self, run: AgentRun) -> None:
        """Notes a launch of the agent. Its ledger goes on counting in `run`."""
        self._agent_runs.append(run)

    def saw_processes(self, processes: list[ProcessId] | None = None) -> None:
        """Saves what the attempt has used and, where given, which processes it now owns."""
        if processes is not None:
            self._record.processes = processes
        self._evidence.usage = self._tracker.usage()
        # The record and its token are already on disk. This only helps whoever has to recover it.
        with suppress(OSError):
            self.save()

    def saw_cost(self) -> None:
        """Saves what the agents have spent so far, and tells the supervisor."""
        self.saw_processes()
        self._report_progress()

    def set_result(self, result: dict[str, Any]) -> None:
        """Sets what users see as the job's `result`, which then stands even if the job fails."""
        self._outcome.result = result

    def set_account(self, account: Account | None) -> None:
        """Sets what the worker says of its work. The caller has redacted it."""
        self._outcome.account = account

    def saw_heard(self, number: int) -> None:
        """Notes that the worker has been given the job's messages up to this one."""
        if number > self._outcome.heard:
            self._outcome.heard = number
            self.saw_processes()
            self._report_progress()

    def set_patch(self, patch: str) -> None:
        self._outcome.diff = patch

    def fail(self, error: AttemptError) -> None:
        fail(self._outcome, error, self._secrets)

    def end(self, ending: Ending) -> None:
        """Notes how the job type's `run` ended."""
        outcome = self._outcome
        match ending:
            case Done(result, judgement):
                outcome.result |= result or {}
                outcome.judgement = judgement
            case Published(_, follow_ups):
                outcome.follow_ups = follow_ups
            case NotPushed(why, detail):
                outcome.no_push, outcome.result[why.value] = why, detail or True
            case Asleep(seconds, waiting_for, memory, follow_ups):
                outcome.wake_in, outcome.waiting_for = seconds, waiting_for
                outcome.memory, outcome.follow_ups = memory, follow_ups
                outcome.result |= {"first_head": memory.first_head, "waiting_for": waiting_for}
            case _:
                raise TypeError(f"a job type's run must return an Ending, not {ending!r}")

    def account(self, cgroup: Cgroup | None) -> None:
        """Notes the final usage, and names a limit as the cause where a program failed at one.

        Such a program says only that it was killed, or could not fork.
        """
        outcome, usage = self._outcome, self._tracker.usage()
        self._evidence.usage = usage
        if not cgroup:
            return
        usage.peak_memory = cgroup.peak_memory() or usage.peak_memory
        if outcome.error_kind in PROGRAM_FAILURES and (breach := cgroup.breach()):
            outcome.error_kind = ErrorKind.OVER_LIMIT
            outcome.error_message = bounded(f"{breach} {outcome.error_message}")

    def explain_refusals(self) -> None:
        """Adds what the gateway refused to the cause of a failure that may follow from it."""
        outcome, refused = self._outcome, self._evidence.network.refused
        if refused and outcome.error_kind and outcome.error_kind not in STOPS:
            outcome.error_message = bounded(f"{outcome.error_message} {explain_refusals(refused)}")

    def explain_failed_connection(self) -> None:
        """Adds advice on the sandbox's network where the output tells of a failed connection."""
        outcome, checks = self._outcome, self._evidence.verification.checks
        if outcome.error_kind not in (*PROGRAM_FAILURES, ErrorKind.BASE_RED):
            return
        said = filter(None, [outcome.error_message, *(check.output_tail for check in checks)])
        if not self._evidence.network.refused and re.search(FAILED_CONNECTION, "\n".join(said)):
            outcome.error_message = bounded(f"{outcome.error_message} {OWN_NETWORK_ADVICE}")

    def save(self, *, durably: bool = False) -> None:
        """Writes the record to disk, with no secret in it."""
        self._evidence.agent = self.agent
        if self._secrets:
            _redact(self._secrets, self._outcome)
        self._record.save(self._home, durably=durably)

    def report(self) -> None:
        """Finishes the record, and sends the outcome to the supervisor."""
        self._time_phase()
        self._record.finished = True
        # On a full disk, the supervisor still gets the report and holds it in memory.
        with suppress(OSError):
            self.save()
        self._link.send(Finished(self._outcome))

    def _report_progress(self) -> None:
        head = self._evidence.end_head or self._evidence.start_head
        progress = Progress(self._phase, head, self._outcome.heard, self._evidence.cost)
        self._link.report_progress(progress)

    def _time_phase(self) -> None:
        phases = self._evidence.phases
        spent = phases.get(self._phase, 0.0) + now() - self._phase_began
        phases[self._phase], self._phase_began = round(spent, 3), now()


def fail(outcome: Outcome, error: AttemptError, secrets: Redactor | None = None) -> None:
    """Marks an outcome as failed. The first cause names the failure; later ones add their text."""
    message = os.fsencode(error.message).decode(errors="replace").replace("\0", "")
    message = secrets.redact(message) if secrets else message
    if outcome.error_kind is None:
        outcome.error_kind, outcome.wake_in = error.kind, error.retry_in
    if message not in (outcome.error_message or ""):
        outcome.error_message = bounded(f"{outcome.error_message or ''} {message}".strip())


def _redact(secrets: Redactor, outcome: Outcome) -> None:
    """Redacts the words of a job's programs. Logs and artifacts are redacted as they are made."""
    outcome.error_message = secrets.redact_json(outcome.error_message)
    outcome.waiting_for = secrets.redact_json(outcome.waiting_for)
    outcome.result = secrets.redact_json(outcome.result)
    evidence, verification = outcome.evidence, outcome.evidence.verification
    evidence.left_out = [
        replace(each, path=secrets.redact(each.path)) for each in evidence.left_out
    ]
    verification.needs_approval = secrets.redact_json(verification.needs_approval)
    for run in filter(None, [evidence.agent, evidence.review.agent if evidence.review else None]):
        said = secrets.redact_json([run.version, run.model, run.conversation])
        run.version, run.model, run.conversation = said
