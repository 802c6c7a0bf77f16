"""This module lists why an attempt can fail, whose fault each reason is, and what follows."""

from enum import Enum, StrEnum
from typing import Self

from executor.model.encoding import OpenEnum

MAX_MESSAGE = 2000


class InputError(Exception):
    """What a user typed or saved cannot be used. The message names the place and the cause."""


class Fault(StrEnum):
    """Says whose fault an error is."""

    JOB = "job"
    WORKER = "worker"
    REPOSITORY = "repository"
    REMOTE = "remote"
    AGENT = "agent"
    FORGE = "forge"
    HOST = "host"
    OPERATOR = "operator"


class Next(Enum):
    """Says what an error means for its job."""

    RETRY = "Costs an attempt; retried while attempts remain."
    HAND_BACK = "Retried at no cost, unless a command was launched that may not be repeatable."
    WAIT = "The job waits at no cost, for as long as it takes."
    END = "The job fails at once."
    PARK = "The job is parked for a person."
    CANCEL = "The job is cancelled."


class ErrorKind(OpenEnum):
    """Names why an attempt failed. A kind that this version does not know parks its job."""

    fault: Fault
    next: Next
    meaning: str

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if kind := super()._missing_(value):
            kind.fault, kind.next = Fault.HOST, Next.PARK
            kind.meaning = "A newer executor reported this error."
        return kind

    def __new__(cls, name: str, fault: Fault, next: Next, meaning: str) -> Self:
        kind = str.__new__(cls, name)
        kind._value_, kind.fault, kind.next, kind.meaning = name, fault, next, meaning
        return kind

    # fmt: off
    INVALID_JOB = (
        "invalid_job", Fault.JOB, Next.END,
        "This host cannot make sense of the job.")
    NO_TIME = (
        "no_time", Fault.JOB, Next.END,
        "The job's timeout cannot hold the stated timeouts of its checks.")
    BASE_MISSING = (
        "base_missing", Fault.JOB, Next.END,
        "The remote has no such base branch.")
    STALE_BRANCH = (
        "stale_branch", Fault.JOB, Next.END,
        "The branch already holds other commits on the remote.")
    NOTHING_TO_RESUME = (
        "nothing_to_resume", Fault.JOB, Next.END,
        "The branch has neither a checkpoint nor a pushed head.")
    LAUNCH_FAILED = (
        "launch_failed", Fault.JOB, Next.END,
        "The worker's program could not be started.")
    UNSUPPORTED = (
        "unsupported", Fault.JOB, Next.END,
        "The job needs something that its agent cannot do.")
    SPENDING_CAP = (
        "spending_cap", Fault.JOB, Next.PARK,
        "The job has spent what it may.")
    NO_FORGE = (
        "no_forge", Fault.JOB, Next.END,
        "The job needs a forge, and its repository has none in the settings.")
    NOT_FOUND = (
        "not_found", Fault.JOB, Next.END,
        "The forge knows no such pull request or issue.")
    ISSUE_CLOSED = (
        "issue_closed", Fault.JOB, Next.END,
        "The issue that the ticket names is closed.")
    BAD_PAYLOAD = (
        "bad_payload", Fault.JOB, Next.END,
        "The job names a commit that the remote does not have on its base.")
    WRONG_BRANCH = (
        "wrong_branch", Fault.JOB, Next.END,
        "The branch or base is not the one that the job is bound to.")
    NOTHING_TO_MERGE = (
        "nothing_to_merge", Fault.JOB, Next.END,
        "The branch already holds the commit that was to be merged.")
    NOTHING_TO_REPAIR = (
        "nothing_to_repair", Fault.JOB, Next.END,
        "The pull request has no failed check or review comment to address.")
    DEPENDENCY_FAILED = (
        "dependency_failed", Fault.JOB, Next.END,
        "A job named in `after` failed or was cancelled.")

    WORKER_FAILED = (
        "worker_failed", Fault.WORKER, Next.RETRY,
        "The worker exited with an error or died of a signal.")
    TIMEOUT = (
        "timeout", Fault.WORKER, Next.RETRY,
        "The attempt ran out of time.")
    INVALID_RESULT = (
        "invalid_result", Fault.WORKER, Next.RETRY,
        "The worker's result file is missing or not valid.")
    CONFLICTS_UNRESOLVED = (
        "conflicts_unresolved", Fault.WORKER, Next.RETRY,
        "A merge or rebase still has conflicts, or there is no worker to resolve them.")
    HISTORY_REWRITTEN = (
        "history_rewritten", Fault.WORKER, Next.RETRY,
        "The worker committed or moved HEAD where only the executor may.")
    WRONG_PARENTS = (
        "wrong_parents", Fault.WORKER, Next.END,
        "The merge commit would not have the branch and the named commit as its parents.")
    CHECKS_RED = (
        "checks_red", Fault.WORKER, Next.RETRY,
        "The checks fail on the merged tree.")
    NO_CHANGE = (
        "no_change", Fault.WORKER, Next.RETRY,
        "The worker left the branch no different from the base.")
    QUESTION = (
        "question", Fault.WORKER, Next.PARK,
        "The worker cannot go on without `executor-ctl answer`. This costs no attempt.")
    REVIEW_FINDINGS = (
        "review_findings", Fault.WORKER, Next.WAIT,
        "The reviewer found faults, and the worker goes on with them at once.")
    PROTECTED_PATH = (
        "protected_path", Fault.WORKER, Next.RETRY,
        "The worker changed a protected path, the policy, or a path outside `allowed_paths`.")
    SECRET_COMMITTED = (
        "secret_committed", Fault.WORKER, Next.RETRY,
        "A commit holds one of the host's known secrets, so nothing was published.")
    CHECK_FAILED = (
        "check_failed", Fault.WORKER, Next.RETRY,
        "A check failed or ran out of time.")
    STALE_EVIDENCE = (
        "stale_evidence", Fault.WORKER, Next.RETRY,
        "HEAD or a tracked file changed while the checks ran.")
    OVER_LIMIT = (
        "over_limit", Fault.WORKER, Next.RETRY,
        "The job ran out of memory, or reached its limit on processes.")
    BROKEN_LINEAGE = (
        "broken_lineage", Fault.WORKER, Next.END,
        "The work does not descend from the commit that it must build on.")
    SURVIVORS = (
        "survivors", Fault.WORKER, Next.PARK,
        "Processes of the job outlived the sweep.")
    UNFETCHABLE = (
        "unfetchable", Fault.WORKER, Next.RETRY,
        "The commit names a submodule commit or an LFS object that others could not fetch.")

    UNSTORABLE = (
        "unstorable", Fault.WORKER, Next.RETRY,
        "Git cannot store a file under its name, or as the repository's attributes ask.")
    AGENT_ERROR = (
        "agent_error", Fault.AGENT, Next.RETRY,
        "The agent reported an error, whatever its exit status.")
    REVIEW_FAILED = (
        "review_failed", Fault.AGENT, Next.PARK,
        "The reviewer gave no findings that can be read, so nothing was published.")
    NO_OUTPUT = (
        "no_output", Fault.AGENT, Next.RETRY,
        "The agent ended before it printed anything.")
    PROMPT_UNDELIVERED = (
        "prompt_undelivered", Fault.AGENT, Next.RETRY,
        "The agent exited without having taken the prompt.")
    STREAM_UNREADABLE = (
        "stream_unreadable", Fault.AGENT, Next.RETRY,
        "The agent's event stream could not be followed to a result.")
    WORK_PENDING = (
        "work_pending", Fault.AGENT, Next.RETRY,
        "A turn, a tool call or a required background task never finished.")
    AGENT_SILENT = (
        "agent_silent", Fault.AGENT, Next.RETRY,
        "The agent printed nothing for `silence_timeout`, outside any tool call.")
    TOOL_TIMEOUT = (
        "tool_timeout", Fault.AGENT, Next.RETRY,
        "One tool call stayed open for `tool_timeout`.")
    AGENT_LINGERED = (
        "agent_lingered", Fault.AGENT, Next.RETRY,
        "The agent did not exit within `linger_timeout` of its result.")
    MODEL_UNAVAILABLE = (
        "model_unavailable", Fault.AGENT, Next.HAND_BACK,
        "The model's service failed or could not be reached.")
    USAGE_LIMIT = (
        "usage_limit", Fault.AGENT, Next.WAIT,
        "The agent reached a usage limit, and is paused until the reset.")
    NOT_LOGGED_IN = (
        "not_logged_in", Fault.AGENT, Next.WAIT,
        "The agent has no credentials that work, and is paused.")

    BASE_RED = (
        "base_red", Fault.REPOSITORY, Next.PARK,
        "A check of the repository's fails on the base too, or any rewrites tracked files there.")
    MERGE_FAILED = (
        "merge_failed", Fault.REPOSITORY, Next.END,
        "Git could not merge or rebase, for a cause other than conflicts.")
    NOT_QUALIFIED = (
        "not_qualified", Fault.REPOSITORY, Next.END,
        "The base's setup, checks or required CI checks are not in order.")
    INVALID_POLICY = (
        "invalid_policy", Fault.REPOSITORY, Next.END,
        "The base's `.executor.toml` cannot be read.")
    SETUP_FAILED = (
        "setup_failed", Fault.REPOSITORY, Next.RETRY,
        "A setup command failed, or a service died or was never ready.")
    DIRTY_WORKTREE = (
        "dirty_worktree", Fault.REPOSITORY, Next.END,
        "The worktree was not clean before launch, as when setup changes tracked files.")

    REMOTE_UNREACHABLE = (
        "remote_unreachable", Fault.REMOTE, Next.HAND_BACK,
        "The remote did not answer.")
    REMOTE_REFUSED = (
        "remote_refused", Fault.REMOTE, Next.END,
        "The remote refused the host's credentials or knows no such repository.")
    HEAD_MOVED = (
        "head_moved", Fault.REMOTE, Next.END,
        "Someone else moved the branch on the remote.")
    PUSH_UNAUTHORIZED = (
        "push_unauthorized", Fault.REMOTE, Next.END,
        "The remote refused the host's credentials for a push.")
    PUSH_REJECTED = (
        "push_rejected", Fault.REMOTE, Next.END,
        "The remote declined the push.")
    PUSH_UNCONFIRMED = (
        "push_unconfirmed", Fault.REMOTE, Next.HAND_BACK,
        "After the push, the remote could not be seen to hold the commit.")

    AGENT_MISSING = (
        "agent_missing", Fault.HOST, Next.HAND_BACK,
        "The agent's program is gone or does not run.")
    GUARD_INACTIVE = (
        "guard_inactive", Fault.HOST, Next.PARK,
        "The guard could not be proven active, so no prompt was sent.")
    MCP_MISMATCH = (
        "mcp_mismatch", Fault.HOST, Next.PARK,
        "A required MCP server is missing, or an unexpected one is there.")
    FORGE_UNAVAILABLE = (
        "forge_unavailable", Fault.FORGE, Next.HAND_BACK,
        "The forge did not answer, so nothing could be verified there.")
    FORGE_RATE_LIMITED = (
        "forge_rate_limited", Fault.FORGE, Next.WAIT,
        "The forge's rate limit is spent until it resets.")
    FORGE_REFUSED = (
        "forge_refused", Fault.FORGE, Next.PARK,
        "The forge refused the token or the request.")
    PULL_UNCONFIRMED = (
        "pull_unconfirmed", Fault.FORGE, Next.HAND_BACK,
        "The pull request could not be seen at the verified head and the right base.")
    PULL_CLOSED = (
        "pull_closed", Fault.FORGE, Next.END,
        "The pull request is closed.")
    CI_FAILED = (
        "ci_failed", Fault.FORGE, Next.END,
        "CI is red at the verified head.")
    UNVERIFIED = (
        "unverified", Fault.FORGE, Next.PARK,
        "CI or mergeability was still pending when time ran out. Nothing is known to be red.")
    MERGE_NOT_READY = (
        "merge_not_ready", Fault.FORGE, Next.HAND_BACK,
        "The pull request cannot be merged yet.")
    MERGE_BLOCKED = (
        "merge_blocked", Fault.FORGE, Next.END,
        "When its turn came, the pull request lacked something that the merge needs.")
    MERGE_BEHIND = (
        "merge_behind", Fault.FORGE, Next.END,
        "The base takes only branches that are up to date. Rebase the branch.")
    MERGE_REFUSED = (
        "merge_refused", Fault.FORGE, Next.END,
        "The forge will not merge the pull request as it is.")
    RERUN_REFUSED = (
        "rerun_refused", Fault.FORGE, Next.END,
        "The forge cannot re-run these checks, or they were re-run often enough.")
    NEEDS_PERSON = (
        "needs_person", Fault.FORGE, Next.PARK,
        "The pull request cannot be taken further without a person.")

    SANDBOX_FAILED = (
        "sandbox_failed", Fault.HOST, Next.HAND_BACK,
        "The sandbox could not start, or its gateway died.")
    DATABASE_UNAVAILABLE = (
        "database_unavailable", Fault.HOST, Next.HAND_BACK,
        "The job's own database could not be made.")
    SECRET_MISSING = (
        "secret_missing", Fault.HOST, Next.HAND_BACK,
        "The file of one of the repository's secrets cannot be read.")
    BUSY = (
        "busy", Fault.HOST, Next.HAND_BACK,
        "Another attempt held the branch or the mirror, or a server answered in a service's place.")
    HOST_FAULT = (
        "host_fault", Fault.HOST, Next.HAND_BACK,
        "The host failed: a full disk, a failing git, no memory to fork.")
    SHUTDOWN = (
        "shutdown", Fault.HOST, Next.HAND_BACK,
        "The supervisor was stopped or died.")
    LEASE_LOST = (
        "lease_lost", Fault.HOST, Next.RETRY,
        "The lease ran out, or the queue gave the job away.")
    ATTEMPT_LOST = (
        "attempt_lost", Fault.HOST, Next.RETRY,
        "The attempt's process died without a report.")
    UNSUPPORTED_SUCCESS = (
        "unsupported_success", Fault.HOST, Next.PARK,
        "The queue refused a success that its evidence does not support.")
    INTERNAL = (
        "internal", Fault.HOST, Next.RETRY,
        "A bug in the executor. The attempt's log has the traceback.")

    STEERED = (
        "steered", Fault.OPERATOR, Next.WAIT,
        "The agent could not hear a message as it worked, and is resumed with it at once.")
    HELD = (
        "held", Fault.OPERATOR, Next.PARK,
        "The work is pushed, and its pull request waits for `executor-ctl release`.")
    CANCELLED = (
        "cancelled", Fault.OPERATOR, Next.CANCEL,
        "The operator cancelled the job.")
    # fmt: on


class AttemptError(Exception):
    """Ends an attempt. It is the one error that phases raise, and becomes the report."""

    def __init__(self, kind: ErrorKind, message: str = "", retry_in: float | None = None) -> None:
        super().__init__(kind, message)
        self.retry_in = retry_in  # Seconds, where the cause itself says how long it will last.
        self.kind = kind
        self.message = message or kind.meaning

    def __str__(self) -> str:
        return self.message


def bounded(message: str, limit: int = MAX_MESSAGE) -> str:
    """Shortens a long message in the middle, since tools put the cause first or last."""
    if len(message) <= limit:
        return message
    half = (limit - 5) // 2
    return f"{message[:half]} ... {message[-half:]}"


def asking(question: str) -> str:
    """Returns the message of a `question`."""
    return bounded(f"The worker asks: {question}")


def some_of(names: list[str], limit: int = 10) -> str:
    """Lists the first few names, and says how many more there are."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
