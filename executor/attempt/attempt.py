"""What the phases of one attempt share."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from executor.agents.guard.launcher import ensure_launcher
from executor.attempt.link import Link
from executor.attempt.log import AttemptLog
from executor.attempt.protocol import LeaseTerms, Progress
from executor.attempt.record import Record
from executor.attempt.sandbox_plan import Confinement
from executor.attempt.scratch import Scratch
from executor.attempt.secrets import redact_outcome
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.evidence import Phase
from executor.model.exchange import Claim
from executor.model.outcome import Outcome
from executor.process import environment
from executor.process.cgroup import Cgroup
from executor.process.channel import Channel
from executor.process.clock import now
from executor.process.marks import OWNERSHIP_VARIABLE
from executor.process.scope import Scope
from executor.process.tree import ProcessId
from executor.process.usage import Tracker
from executor.secrets.redactor import Redactor


class Attempt:
    def __init__(
        self,
        claim: Claim,
        settings: Settings,
        home: Home,
        channel: Channel,
        claimed_at: float,
        cgroups: Path | None,
    ) -> None:
        self.claim, self.job, self.settings, self.home = claim, claim.job, settings, home
        self.scope = Scope(now() + self.job.timeout, settings.grace)
        self.secrets = Redactor()
        self.log = AttemptLog(
            home.log(claim.lease.job_id, claim.lease.number), settings.max_log_size, self.secrets
        )
        self.link = Link(self.scope, channel, LeaseTerms.of(settings), claimed_at, self.log.note)
        self.tracker = Tracker(self.own)
        self.scope.watchers.append(self.tracker)
        self.scratch = Scratch(home, claim.lease)
        self.confinement = Confinement(self.job, settings, home, self.scratch)
        self.marks = {OWNERSHIP_VARIABLE: os.urandom(16).hex()}
        self.cgroup = Cgroup(cgroups / f"attempt-{claim.lease}") if cgroups else None
        self.record = Record(
            lease=claim.lease,
            submitted_at=claim.submitted_at,
            repo=self.job.repo,
            boot_id=claim.boot_id,
            ownership_token=self.marks[OWNERSHIP_VARIABLE],
            attempt=ProcessId.of(os.getpid()),
            cgroup=str(self.cgroup.path) if self.cgroup else None,
            outcome=Outcome(note=claim.note),
        )
        self.outcome = self.record.outcome
        self.evidence = self.outcome.evidence
        self.evidence.sandboxed = self.confinement.active
        self.resources = ExitStack()
        self.locks = ExitStack()  # Released last of all.
        self.cwd = self.scratch.work
        self.variables: dict[str, str] = {}  # What the phases so far want programs to be told.
        self.save_work: Callable[[], object] | None = None  # Set while edits may be unsaved.
        self.phase, self._phase_began = Phase.ADMIT, now()

    def enter(self, phase: Phase) -> None:
        self.time_phase()
        self.phase = phase
        self.link.report_progress(
            Progress(phase, self.evidence.end_head or self.evidence.start_head)
        )

    def time_phase(self) -> None:
        spent = self.evidence.phases.get(self.phase, 0.0) + now() - self._phase_began
        self.evidence.phases[self.phase], self._phase_began = round(spent, 3), now()

    def save_record(self) -> None:
        redact_outcome(self.secrets, self.outcome)
        self.record.save(self.home)

    def own(self, processes: list[ProcessId]) -> None:
        self.record.processes, self.evidence.usage = processes, self.tracker.usage()
        # The record and its token are already on disk; this only helps whoever has to salvage it.
        with suppress(OSError):
            self.save_record()

    def environment(
        self, extra: Mapping[str, str], surroundings: Mapping[str, str]
    ) -> dict[str, str]:
        """The executor's own variables come last, so that a job cannot replace them."""
        ours = {
            "EXECUTOR_JOB_ID": str(self.claim.lease.job_id),
            "EXECUTOR_ATTEMPT": str(self.claim.lease.number),
            "EXECUTOR_PROMPT_FILE": str(self.scratch.prompt),
            "EXECUTOR_ARTIFACTS": str(self.scratch.artifacts),
            "EXECUTOR_RESULT_FILE": str(self.scratch.result),
            "PWD": str(self.cwd),
        }
        if self.job.scope:
            ours["EXECUTOR_SCOPE"] = self.job.scope
        host = environment.from_host(self.settings.pass_env)
        env = host | dict(surroundings) | self.job.env | dict(extra) | self.variables | ours
        return env | {"PATH": f"{ensure_launcher(self.home)}:{env['PATH']}"} | self.marks
