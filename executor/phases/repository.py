"""Admitting a job on a repository: its branch reserved, its remote fetched, its policy read."""

from dataclasses import dataclass

from executor.attempt.attempt import Attempt
from executor.config.policy import POLICY_FILE, Policy, parse_policy
from executor.config.settings import RepoSettings
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.model.evidence import Phase
from executor.phases.pull_request import admit_forge_needs
from executor.phases.worker.agent import admit_agent
from executor.phases.worker.launch import worker_deadline
from executor.workspace import features
from executor.workspace.checkpoints import Checkpoints
from executor.workspace.commits import Author, configured_author
from executor.workspace.git import git_credentials
from executor.workspace.mirror import Mirror
from executor.workspace.remote import RemoteRefs, fetch
from executor.workspace.submodules import Submodules


@dataclass(frozen=True, kw_only=True)
class Repository:
    """As it stood when the attempt began."""

    settings: RepoSettings
    mirror: Mirror
    remote: RemoteRefs
    base: str
    base_head: str
    pushed_head: str | None  # Of the job's branch.
    policy: Policy
    author: Author
    checkpoints: Checkpoints
    submodules: Submodules
    worker_deadline: float


def open_repository(attempt: Attempt) -> Repository:
    admit_forge_needs(attempt)
    job, claim = attempt.job, attempt.claim
    assert job.repo
    if job.agent and not job.type.only_talks:
        admit_agent(attempt)
    attempt.enter(Phase.PREPARE)
    settings = attempt.settings.repo(job.repo)
    mirror = Mirror(attempt.scope, attempt.home.repos, settings.url, attempt.marks)
    mirror.git = mirror.git.using(**git_credentials(settings))
    if job.branch and not job.type.only_talks:
        attempt.locks.enter_context(mirror.reserve(job.branch))
    remote = fetch(mirror)
    base, base_head = _find_base(job.base, remote)
    pushed_head = remote.head(job.branch) if job.branch else None
    attempt.evidence.base_head = base_head
    attempt.variables |= {"EXECUTOR_BRANCH": job.branch or base, "EXECUTOR_BASE_BRANCH": base}
    if job.type.publishes and job.branch in (base, remote.default_branch):
        message = f"{job.branch} is the base or the default branch. Work is published beside it."
        raise AttemptError(ErrorKind.INVALID_JOB, message)
    policy = _read_policy(mirror, base, base_head).overridden_by(settings)
    features.notice(mirror, *filter(None, [base_head, pushed_head]))
    author = configured_author(mirror, settings)
    return Repository(
        settings=settings,
        mirror=mirror,
        remote=remote,
        base=base,
        base_head=base_head,
        pushed_head=pushed_head,
        policy=policy,
        author=author,
        submodules=Submodules(author),
        checkpoints=Checkpoints(mirror, claim.work_name),
        worker_deadline=worker_deadline(attempt, [*policy.checks, *job.checks]),
    )


def require_expected_head(attempt: Attempt, name: str | None, head: str | None) -> None:
    expected = attempt.job.expected_head
    if expected and not (head or "").startswith(expected):
        found = f"is at {head}" if head else "does not exist"
        raise AttemptError(ErrorKind.HEAD_MOVED, f"{name} {found}; the job expects {expected}.")


def _find_base(named: str | None, remote: RemoteRefs) -> tuple[str, str]:
    base = named or remote.default_branch
    if base and (head := remote.head(base)):
        return base, head
    if named:
        raise AttemptError(ErrorKind.BASE_MISSING, f"The remote has no branch {named}.")
    message = "The remote has no default branch with a commit on it. Name a base with --base."
    raise AttemptError(ErrorKind.BASE_MISSING, message)


def _read_policy(mirror: Mirror, base: str, commit: str) -> Policy:
    content = mirror.read_file(commit, POLICY_FILE)
    try:
        return Policy() if content is None else parse_policy(content)
    except InputError as error:
        raise AttemptError(ErrorKind.INVALID_POLICY, f"On {base}: {error}") from error
