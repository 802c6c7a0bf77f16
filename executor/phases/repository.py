"""This module fetches a job's repository, reads its policy, and reserves the job's branch."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial

import msgspec

from executor.agents.installed import learn_agent_secrets
from executor.attempt.attempt import Attempt, Resource
from executor.config.policy import POLICY_FILE, Policy, parse_policy
from executor.config.settings import RepoSettings
from executor.forge.logins import git_credentials
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.model.evidence import Evidence, Phase
from executor.model.job import Check, Job
from executor.model.job_type import Start
from executor.model.outcome import Outcome
from executor.phases.forge import require_forge
from executor.phases.stack import surviving_base
from executor.phases.ticket import with_ticket
from executor.phases.trust import untrusted_commit
from executor.phases.worker.agent import admit_agent, as_reviewer, reviewer_of
from executor.phases.worker.launch import worker_deadline
from executor.process import environment
from executor.project.commands import Reach
from executor.secrets.known import learn_variables
from executor.workspace import features
from executor.workspace.checkpoints import Checkpoint, Checkpoints
from executor.workspace.commits import Author, configured_author
from executor.workspace.mirror import Mirror
from executor.workspace.remote import RemoteRefs, fetch, require_free_name
from executor.workspace.submodules import Submodules


@dataclass(frozen=True, kw_only=True)
class Branch:
    """Holds a job's branch and repository as they stood when the attempt began.

    A job that names no branch has one of these too, for its base.
    """

    attempt: Attempt
    job: Job  # Bound to its pull request, and with its ticket's text in its prompt.
    settings: RepoSettings
    mirror: Mirror
    remote: RemoteRefs
    base: str
    base_head: str
    pushed_head: str | None
    policy: Policy
    author: Author
    checkpoints: Checkpoints
    submodules: Submodules
    worker_deadline: float
    filters: set[str]  # Those that the base or the pushed head names in its attributes.

    @property
    def checks(self) -> list[Check]:
        """Lists the repository's checks and then the job's."""
        return [*(self.policy.checks or ()), *self.job.checks]

    @property
    def policy_digest(self) -> str:
        """Returns a digest of all that judges a commit. A proof holds only while it is the same."""
        return hashlib.sha256(msgspec.json.encode([self.policy, self.job.checks])).hexdigest()

    @property
    def earlier(self) -> Evidence | None:
        """Returns the evidence of this job's last attempt that saved any work."""
        claim = self.attempt.claim
        if claim.saved and claim.saved.outcome and claim.saved.job_id == claim.lease.job_id:
            return claim.saved.outcome.evidence
        return None

    @cached_property
    def pushed_by_this_job(self) -> bool:
        """Says whether the pushed head is the work of an earlier attempt of this job.

        The mirror remembers it, since the evidence of a further attempt will not show it.
        """
        if not self.earlier or not self.pushed_head:
            return False
        if self.earlier.verification.tested_head == self.pushed_head:
            self.mirror.set_own_ref(self.checkpoints.pushed_ref, self.pushed_head)
        return self.mirror.resolve(self.checkpoints.pushed_ref) == self.pushed_head

    @property
    def builds_on(self) -> str | None:
        """Returns the pushed commit that the work must contain. None starts it from the base."""
        is_from_base = self.job.traits.start is Start.BASE
        if not self.pushed_by_this_job:
            return None if is_from_base else self.pushed_head
        if not self.job.restarts:
            return self.pushed_head
        # The job's own push is replaced, or its command would run on its own output.
        return None if is_from_base or not self.earlier else self.earlier.start_head

    @cached_property
    def published_head(self) -> str | None:
        """Returns the commit as which the saved work reached the remote, seen to arrive or not."""
        saved, mirror = self.attempt.claim.saved, self.mirror
        if not saved or not saved.outcome or not self.job.traits.publishes:
            return None
        evidence = saved.outcome.evidence
        if evidence.publication and not self.earlier:
            return evidence.publication.head
        tested, pushed = evidence.verification.tested_head, self.pushed_head
        arrived = tested and pushed and mirror.has(tested) and mirror.descends(pushed, tested)
        return tested if arrived else None

    @cached_property
    def last_trusted(self) -> str:
        """Returns the base as it was before any unmerged commit of a sandboxed worker.

        Only that commit may name the servers of LFS objects and submodules, which the host contacts
        with its own logins.
        """
        if not (first := untrusted_commit(self, self.base_head)):
            return self.base_head
        return self.mirror.resolve(f"{first}^") or self.remote.default_head or first

    def reach(self, commands: list[str], commit: str) -> Reach:
        """Follows commands through the scripts of a commit."""
        return Reach(commands, partial(self._read_script, commit))

    @cached_property
    def _read_script(self) -> Callable[[str, str], str | None]:
        @cache
        def read(commit: str, path: str) -> str | None:
            content = None if "\n" in path else self.mirror.read_file(commit, path)
            return None if content is None else os.fsdecode(content)

        return read

    def dropped_from_base(self, checkpoint: Checkpoint) -> str | None:
        """Returns a commit that saved work builds on, if it has since been pushed off the base."""
        fork, saved = checkpoint.fork, self.attempt.claim.saved
        # A checkpoint of version 0.1.0 does not say, but the evidence of its attempt may.
        old_base = saved.outcome.evidence.base_head if saved and saved.outcome else None
        if not fork and old_base and self.mirror.has(old_base):
            fork = self.mirror.merge_base(old_base, checkpoint.head)
        heads = filter(None, [self.base_head, self.builds_on])
        return fork if fork and not any(self.mirror.descends(h, fork) for h in heads) else None

    def require_built_on(self, work: str) -> None:
        """Refuses saved work that lacks commits which are on the remote's branch."""
        if self.builds_on and not self.mirror.descends(work, self.builds_on):
            raise AttemptError(
                ErrorKind.HEAD_MOVED,
                f"{self.job.branch} is at {self.builds_on} on the remote, and the saved work does "
                "not build on that. Publishing it would lose commits; merge the two by hand.",
            )


class _Reservation(Resource):
    """Keeps this host's other attempts off a branch."""

    def __init__(self, mirror: Mirror, branch: str) -> None:
        self._lock = ExitStack()
        self._lock.enter_context(mirror.reserve(branch))

    def unlock(self, outcome: Outcome) -> None:
        self._lock.close()


def fetch_branch(attempt: Attempt, job: Job) -> Branch:
    """Fetches the repository. Unlike `open_branch`, it accepts the branch in any state."""
    learn_agent_secrets(attempt.secrets, attempt.settings)
    if job.until:
        require_forge(attempt, f"until = {job.until}")
    job = with_ticket(attempt, job)
    if job.agent and not job.traits.forge_only:
        admit_agent(attempt)
    if reviewer := reviewer_of(attempt):
        admit_agent(as_reviewer(attempt, reviewer))
    attempt.journal.enter(Phase.PREPARE)
    settings = attempt.repo
    learn_variables(attempt.secrets, settings.env)
    learn_variables(attempt.secrets, environment.registry_logins())
    mirror = Mirror(attempt.scope, attempt.home.repos, settings.url, attempt.marks)
    mirror.log_in(git_credentials(settings, attempt.home))
    if job.branch and not job.traits.forge_only:
        attempt.hold(_Reservation(mirror, job.branch))
    remote = fetch(mirror)
    base, base_head = _find_base(surviving_base(attempt, job, remote), remote)
    pushed_head = remote.head(job.branch) if job.branch else None
    attempt.journal.saw(base_head=base_head)
    if job.traits.publishes and job.branch in (base, remote.default_branch):
        message = f"{job.branch} is the base or the default branch. Work is published beside it."
        raise AttemptError(ErrorKind.INVALID_JOB, message)
    if job.traits.publishes and job.branch and not pushed_head:
        require_free_name(remote, job.branch)
    policy = _read_policy(job, mirror, base, base_head).overridden_by(settings)
    filters = features.notice(mirror, *filter(None, [base_head, pushed_head]))
    author = configured_author(mirror, settings)
    checks = [*(policy.checks or ()), *job.checks] if job.traits.runs_checks else []
    return Branch(
        attempt=attempt,
        job=job,
        settings=settings,
        mirror=mirror,
        remote=remote,
        base=base,
        base_head=base_head,
        pushed_head=pushed_head,
        policy=policy,
        author=author,
        submodules=Submodules(author),
        checkpoints=Checkpoints(mirror, attempt.claim.work_name),
        filters=filters,
        worker_deadline=worker_deadline(attempt, checks),
    )


def require_expected_head(job: Job, name: str | None, head: str | None) -> None:
    """Refuses a job whose `expected_head` is not the head of the branch that is named."""
    if job.expected_head and not (head or "").startswith(job.expected_head):
        found = f"is at {head}" if head else "does not exist"
        message = f"{name} {found}; the job expects {job.expected_head}."
        raise AttemptError(ErrorKind.HEAD_MOVED, message)


def _find_base(named: str | None, remote: RemoteRefs) -> tuple[str, str]:
    base = named or remote.default_branch
    if base and (head := remote.head(base)):
        return base, head
    if named:
        raise AttemptError(ErrorKind.BASE_MISSING, f"The remote has no branch {named}.")
    message = "The remote has no default branch with a commit on it. Name a base with --base."
    raise AttemptError(ErrorKind.BASE_MISSING, message)


def _read_policy(job: Job, mirror: Mirror, base: str, commit: str) -> Policy:
    content = job.policy.encode() if job.policy else mirror.read_file(commit, POLICY_FILE)
    try:
        return Policy() if content is None else parse_policy(content)
    except InputError as error:
        place = "In the job" if job.policy else f"On {base}"
        raise AttemptError(ErrorKind.INVALID_POLICY, f"{place}: {error}") from error
