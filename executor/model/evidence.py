"""Evidence is what the executor itself observed in an attempt. A worker's words never count."""

from msgspec import Struct, field

from executor.model.encoding import OpenEnum
from executor.model.quantities import counted


class Phase(OpenEnum):
    """Names a stage of an attempt."""

    ADMIT = "admit"
    PREPARE = "prepare"
    SETUP = "setup"
    WORK = "work"
    SWEEP = "sweep"
    CHECKPOINT = "checkpoint"
    VERIFY = "verify"
    PUBLISH = "publish"
    FORGE = "forge"


class CleanupVerdict(OpenEnum):
    """Says whether all of an attempt's processes were seen to end. The best comes first."""

    CONFIRMED = "confirmed"
    UNCONFIRMED = "unconfirmed"
    FAILED = "failed"


class Cleanup(Struct, frozen=True):
    """Says how a sweep ended."""

    verdict: CleanupVerdict = CleanupVerdict.CONFIRMED
    killed: int = 0
    survivors: int = 0

    def then(self, later: "Cleanup") -> "Cleanup":
        """Combines two sweeps. The worse verdict stands, and an unknown one is the worst."""
        if later.verdict is self.verdict and not (later.killed or later.survivors):
            return self
        ranks = {verdict: rank for rank, verdict in enumerate(CleanupVerdict)}
        return Cleanup(
            max(self.verdict, later.verdict, key=lambda each: ranks.get(each, len(ranks))),
            self.killed + later.killed,
            max(self.survivors, later.survivors),
        )


class Verdict(OpenEnum):
    """Says what an attempt's checks showed."""

    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    STALE = "stale"
    NOT_DECLARED = "not_declared"


class Trial(OpenEnum):
    """Says how the checks ended on a mix of the base's files and the change's."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"


class Omission(OpenEnum):
    """Says why a file in the worktree is not in the commit as it lay."""

    ENV_FILE = "env_file"
    KEPT = "kept"
    NESTED_REPOSITORY = "nested_repository"
    REFUSED_NAME = "refused_name"
    ATTRIBUTES = "attributes"


class Reservation(OpenEnum):
    """Names a reason, beside its checks, for which verified work waits for a person's approval."""

    PARTIAL = "partial"
    REVIEW_FINDINGS = "review_findings"


RESERVATIONS = {
    Reservation.PARTIAL: "The worker says that the work is only partly done.",
    Reservation.REVIEW_FINDINGS: "The reviewer has findings that were not settled.",
}


class LeftOut(Struct, frozen=True, order=True):
    """Names a path that a plain `git add -A` would have stored otherwise, or failed on."""

    path: str
    why: Omission


class CheckResult(Struct, kw_only=True):
    """Says how one declared check ended."""

    name: str
    run: str | None = None
    from_repository: bool = False
    deferred: bool = False
    exit_code: int | None = None  # None until it has run; -N where signal N ended it.
    timed_out: bool = False
    seconds: float | None = None
    output_tail: str | None = None  # Kept only where it failed.
    output_at_failure: str | None = None  # Only where the failure came before that tail.
    log_offset: int | None = None  # Of its failure in the log, or else of its start.
    flaky: bool = False  # It passed, and had failed on the same files in the attempt before.
    passed_on_base: bool | None = None  # Tried only where an agent failed it.

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def failed(self) -> bool:
        return self.timed_out or bool(self.exit_code)


class Verification(Struct, kw_only=True):
    """Says what the checks showed, and on which commit."""

    verdict: Verdict = Verdict.INCOMPLETE
    tested_head: str | None = None
    policy_digest: str | None = None  # Of the policy and checks that judged it.
    checks: list[CheckResult] = field(default_factory=list)
    waived: bool = False  # There are no checks because the policy says `checks = []`.
    changed_check_files: list[str] = field(default_factory=list)
    base_tests_on_change: Trial = Trial.NOT_RUN
    base_tests_output: str | None = None  # Kept only where they failed.
    new_tests_on_base: Trial = Trial.NOT_RUN
    rebased_from: str | None = None  # The head from which git alone made this one.
    clashes_with: str | None = None  # The commit of the base with which a merge fails its checks.
    needs_approval: str | None = (
        None  # Why nothing may merge this head before a person approves it.
    )
    reservations: tuple[Reservation, ...] = ()  # These hold a merge back in the same way.

    @property
    def flag(self) -> str | None:
        """Returns every reason for which this head needs a person's approval, or None."""
        reserved = (RESERVATIONS.get(each, f"{each}.") for each in self.reservations)
        return " ".join(filter(None, [self.needs_approval, *reserved])) or None

    @property
    def allows_success(self) -> bool:
        """Says whether a job may succeed.

        `incomplete` will do only if every check is left to CI.
        """
        here = [check for check in self.checks if not check.deferred]
        match self.verdict:
            case Verdict.PASSED:
                return bool(here) and all(check.passed for check in here)
            case Verdict.NOT_DECLARED:
                return not self.checks
            case Verdict.INCOMPLETE:
                return bool(self.checks) and not here
        return False


class Publication(Struct, kw_only=True):
    """Says what was pushed, as read back from the remote."""

    branch: str
    head: str
    base: str
    pr_url: str | None = None  # Only ever as read from the forge.
    pr: int | None = None


class PullSeen(Struct, kw_only=True):
    """Holds the pull request as last read from the forge."""

    number: int
    url: str
    state: str
    head: str
    base: str
    merge_commit: str | None = None
    awaits_review: bool = False  # Its CI has passed, and a `follow` now waits for people.


class IssueSeen(Struct, kw_only=True):
    """Names the issue that was read into the prompt."""

    number: int
    title: str
    url: str


class Usage(Struct, kw_only=True):
    """Holds what all the attempt's processes used together."""

    peak_memory: int | None = None  # Bytes. None where they ended too soon to be measured.
    cpu_seconds: float = 0.0


class AgentRun(Struct, kw_only=True):
    """Says which agent ran, with the totals of its event stream for this attempt alone."""

    name: str
    kind: str
    program: str
    version: str | None
    home: str  # The name of the job's own HOME on the host.
    model: str | None = None
    conversation: str | None = None
    continued: bool = False
    cost_usd: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    turns: int = 0
    tool_calls: int = 0
    denials: int = 0
    unreadable_lines: int = 0
    near_limit: bool = False
    mixed_conversations: bool = False
    in_place_of: str | None = None  # The paused agent whose fallback this one was.


class AgentReview(Struct, kw_only=True):
    """Says which agent reviewed a verified commit, and what it found."""

    agent: AgentRun
    head: str
    round: int  # Counts from 1, since the operator last retried the job.
    findings: list[str] | None = None  # In the reviewer's words. None until it has given them.


class NetworkSeen(Struct, kw_only=True):
    """Holds what the sandbox's gateway observed."""

    refused: list[str] = field(default_factory=list)  # Each as "name:port", the earliest first.


class ChangeSize(Struct, frozen=True):
    """Counts the files and lines of a whole patch."""

    files: int
    added: int
    removed: int

    def __str__(self) -> str:
        return f"{counted(self.files, 'file')} +{self.added:,} -{self.removed:,}"


class Evidence(Struct, kw_only=True):
    """Holds all that was observed in one attempt."""

    cleanup: Cleanup = Cleanup()
    verification: Verification = field(default_factory=Verification)
    publication: Publication | None = None
    pull: PullSeen | None = None
    issue: IssueSeen | None = None
    enqueued: bool = False  # The pull request may be in the forge's merge queue.
    agent: AgentRun | None = None
    review: AgentReview | None = None
    sandboxed: bool = False
    network: NetworkSeen = field(default_factory=NetworkSeen)
    base_head: str | None = None
    start_head: str | None = None
    end_head: str | None = None
    checkpoint: str | None = None
    change: ChangeSize | None = None  # Of what it published or, failing that, of its checkpoint.
    left_out: list[LeftOut] = field(default_factory=list)
    edited_beyond_conflicts: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    phases: dict[Phase, float] = field(default_factory=dict)  # Seconds spent in each.
    artifacts: list[str] = field(default_factory=list)

    @property
    def cost(self) -> float | None:
        """Returns the dollars that the worker and the reviewer spent, or None if neither says."""
        runs = (self.agent, self.review and self.review.agent)
        costs = [run.cost_usd for run in runs if run and run.cost_usd is not None]
        return round(sum(costs), 6) if costs else None
