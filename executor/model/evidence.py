"""Evidence is what the executor itself observed in an attempt. A worker's words never count."""

from dataclasses import dataclass, field

from executor.model.encoding import OpenEnum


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


@dataclass(frozen=True)
class Cleanup:
    """Says how a sweep ended."""

    verdict: CleanupVerdict = CleanupVerdict.CONFIRMED
    killed: int = 0
    survivors: int = 0

    def then(self, later: "Cleanup") -> "Cleanup":
        """Combines two sweeps. The worse verdict stands, and an unknown one is the worst."""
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


@dataclass(kw_only=True)
class CheckResult:
    """Says how one declared check ended."""

    name: str
    from_repository: bool = False
    deferred: bool = False
    exit_code: int | None = None  # None until it has run; -N where signal N ended it.
    timed_out: bool = False
    seconds: float | None = None
    output_tail: str | None = None  # Kept only where it failed.
    passed_on_base: bool | None = None  # Tried only where an agent failed it.

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def failed(self) -> bool:
        return self.timed_out or bool(self.exit_code)


@dataclass(kw_only=True)
class Verification:
    """Says what the checks showed, and on which commit."""

    verdict: Verdict = Verdict.INCOMPLETE
    tested_head: str | None = None
    policy_digest: str | None = None  # Of the policy and checks that judged it.
    checks: list[CheckResult] = field(default_factory=list)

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


@dataclass(kw_only=True)
class Publication:
    """Says what was pushed, as read back from the remote."""

    branch: str
    head: str
    base: str
    pr_url: str | None = None  # Only ever as read from the forge.
    pr: int | None = None


@dataclass(kw_only=True)
class PullSeen:
    """Holds the pull request as last read from the forge."""

    number: int
    url: str
    state: str
    head: str
    base: str
    merge_commit: str | None = None


@dataclass(kw_only=True)
class Usage:
    """Holds what all the attempt's processes used together."""

    peak_memory: int | None = None  # Bytes. None where they ended too soon to be measured.
    cpu_seconds: float = 0.0


@dataclass(kw_only=True)
class AgentRun:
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


@dataclass(kw_only=True)
class Evidence:
    """Holds all that was observed in one attempt."""

    cleanup: Cleanup = Cleanup()
    verification: Verification = field(default_factory=Verification)
    publication: Publication | None = None
    pull: PullSeen | None = None
    agent: AgentRun | None = None
    sandboxed: bool = False
    base_head: str | None = None
    start_head: str | None = None
    end_head: str | None = None
    checkpoint: str | None = None
    usage: Usage = field(default_factory=Usage)
    phases: dict[Phase, float] = field(default_factory=dict)  # Seconds spent in each.
    artifacts: list[str] = field(default_factory=list)
