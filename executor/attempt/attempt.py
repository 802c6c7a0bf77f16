"""An attempt is one claim of a job, run by one forked child.

`Attempt` holds what lasts from the claim to the report, and is frozen. A phase takes the values
that it needs and returns what it made. It tells the journal what it observed, and hands anything
that must be closed to `hold`.
"""

import os
from pathlib import Path
from typing import Self, TypeVar

from msgspec import Struct, field

from executor.attempt.journal import Journal
from executor.attempt.link import Link
from executor.attempt.log import AttemptLog
from executor.attempt.protocol import LeaseTerms
from executor.attempt.record import Record
from executor.attempt.scratch import Scratch
from executor.config.home import Home
from executor.config.settings import RepoSettings, Settings
from executor.model.exchange import Claim
from executor.model.job import Job
from executor.model.outcome import Outcome
from executor.process.cgroup import Cgroup
from executor.process.channel import Channel
from executor.process.clock import now
from executor.process.marks import OWNERSHIP_VARIABLE
from executor.process.scope import Scope
from executor.process.tree import ProcessId
from executor.secrets.redactor import Redactor

NO_REPO = RepoSettings(url="")


class Resource:
    """Takes part in closing an attempt. `attempt/run.py` calls these steps in this order."""

    def checkpoint(self) -> None:
        """Saves any work that is still unsaved."""

    def share(self, outcome: Outcome) -> None:
        """Brings the remote's copy of the saved work up to date."""

    def attach_patch(self, outcome: Outcome) -> None:
        """Gives the journal a patch of the work."""

    def drop(self) -> None:
        """Removes what was made for this attempt alone."""

    def unlock(self, outcome: Outcome) -> None:
        """Releases a lock. The log is closed by now."""


R = TypeVar("R", bound=Resource)


class Attempt(Struct, frozen=True, kw_only=True, eq=False):
    """Holds what every phase of one attempt may use."""

    claim: Claim
    settings: Settings
    home: Home
    scope: Scope
    log: AttemptLog
    link: Link
    journal: Journal
    secrets: Redactor
    scratch: Scratch
    cgroup: Cgroup | None
    marks: dict[str, str]  # Variables that every process of the attempt carries.
    resources: list[Resource] = field(default_factory=list)

    @classmethod
    def begin(
        cls,
        claim: Claim,
        settings: Settings,
        home: Home,
        channel: Channel,
        claimed_at: float,
        cgroups: Path | None,
    ) -> Self:
        """Makes the attempt in its forked child. Of its files, only the log exists afterwards."""
        lease, secrets, token = claim.lease, Redactor(), os.urandom(16).hex()
        scope = Scope(now() + claim.job.timeout, settings.grace)
        log = AttemptLog(home.log(lease.job_id, lease.number), settings.max_log_size, secrets)
        link = Link(scope, channel, LeaseTerms.of(settings), claimed_at, log.note)
        cgroup = Cgroup(cgroups / f"attempt-{lease}") if cgroups else None
        record = Record.blank(claim)
        record.ownership_token, record.attempt = token, ProcessId.of(os.getpid())
        record.cgroup = str(cgroup.path) if cgroup else None
        record.outcome.note = claim.note
        record.outcome.evidence.sandboxed = settings.sandboxes(claim.job, claim.submitters)
        return cls(
            claim=claim,
            settings=settings,
            home=home,
            scope=scope,
            log=log,
            link=link,
            journal=Journal(record, home, scope, link, secrets),
            secrets=secrets,
            scratch=Scratch(home, lease),
            cgroup=cgroup,
            marks={OWNERSHIP_VARIABLE: token},
        )

    @property
    def job(self) -> Job:
        """Returns the job as it was queued. A `Branch` has it as bound to its pull request."""
        return self.claim.job

    @property
    def repo(self) -> RepoSettings:
        """Returns the host's settings for the job's repository."""
        return self.settings.repo(self.job.repo) if self.job.repo else NO_REPO

    @property
    def sandboxed(self) -> bool:
        """Says whether its programs are sandboxed. This is settled before the first one runs."""
        return self.journal.outcome.evidence.sandboxed

    def hold(self, resource: R) -> R:
        """Keeps a resource until the attempt closes, however it ends."""
        self.resources.append(resource)
        return resource
