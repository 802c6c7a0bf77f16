import pytest

from executor.jobs.follow_steps import (
    Done,
    JoinTrain,
    Park,
    Retarget,
    Situation,
    Submit,
    Terms,
    Tried,
    Wait,
    next_step,
)
from executor.model.errors import ErrorKind
from executor.model.job import JobState, Until
from executor.model.pull import (
    Ci,
    CiCheck,
    CiState,
    MergeState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    judge_ci,
)
from executor.model.records import replace

PULL = Pull(
    number=1,
    url="u",
    state=PullState.OPEN,
    title="",
    body="",
    draft=False,
    branch="b",
    head="h2",
    base="main",
)
TERMS = Terms(until=Until.MERGED, approvals=1, max_rounds=3, patience=1000, max_cost=5, interval=10)
GREEN, PENDING = Ci(CiState.PASSED), Ci(CiState.PENDING, [], ["tests"])
RED = Ci(CiState.FAILED, [CiCheck(name="tests", state=CiState.FAILED, id="7")])


def review(id, verdict, author="writer"):
    return Review(
        id=id,
        author=author,
        can_write=author == "writer",
        verdict=ReviewVerdict(verdict),
        head="h2",
    )


def tried(type, head="h2", **fields):
    return Tried(id=9, type=type, head=head, **fields)


APPROVED = [review(1, "approved")]
CHANGES = [*APPROVED, review(2, "changes_requested"), review(3, "commented")]
FAILED = {"state": JobState.FAILED, "cause": "no luck"}
READY = {"pull": PULL, "ci": GREEN, "reviews": APPROVED, "has_turn": True, "base_head": "m"}
MERGE = Submit("merge", "m,1")
UNAPPROVED = Wait("approval of h2 by a writer (a review, or the comment `/executor merge`)")
BEHIND = {"pull": replace(PULL, merge_state=MergeState.BEHIND), "is_current": False}
BLOCKED = tried("merge", about="m,1", kind=ErrorKind.MERGE_BLOCKED, **FAILED)
CLASHED = tried("merge", kind=ErrorKind.CHECKS_RED, clashes_with="c", **FAILED)


@pytest.mark.parametrize(
    ("facts", "step"),
    [
        ({}, MERGE),
        ({"has_turn": False}, JoinTrain("main")),
        ({"has_turn": False, "has_queue": True}, MERGE),
        (BEHIND, Submit("rebase", "m")),
        (BEHIND | {"has_turn": False}, JoinTrain("main")),
        ({"tried": [BLOCKED]}, Wait("the merge to be allowed: no luck")),
        ({"tried": [replace(BLOCKED, age=60)]}, MERGE),
        ({"tried": [replace(BLOCKED, about="m,0")]}, MERGE),
        ({"tried": [CLASHED]}, Submit("reconcile_overlap", "c")),
        ({"reviews": [replace(APPROVED[0], head="h1")]}, UNAPPROVED),
        ({"reviews": [*APPROVED, review(2, "dismissed")]}, UNAPPROVED),
        ({"merge_orders": [("writer", "h1")], "reviews": []}, UNAPPROVED),
        ({"merge_orders": [("writer", "h2")], "reviews": []}, Submit("merge", "m,0")),
        ({"restack": True}, Submit("rebase")),
        ({"pull": replace(PULL, state=PullState.MERGED)}, Done("merged")),
        ({"ci": PENDING}, Wait("CI: tests")),
        ({"reviews": []}, UNAPPROVED),
        ({"reviews": [review(1, "approved", "outsider")]}, UNAPPROVED),
        (
            {"reviews": [*APPROVED, review(2, "changes_requested", "outsider")]},
            Submit("merge", "m,2"),
        ),
        ({"pull": replace(PULL, draft=True)}, Wait("a person to mark the draft as ready")),
        ({"restack": True, "overlap": "b1", "below": PULL}, Submit("rebase")),
        ({"ci": RED}, Submit("ci_rerun", "7")),
        ({"ci": RED, "tried": [tried("ci_rerun", about="7")]}, Wait("CI to run again")),
        ({"ci": RED, "tried": [tried("ci_rerun", about="6")]}, Submit("ci_fix")),
        ({"ci": RED, "tried": [tried("ci_rerun", about="7", **FAILED)]}, Submit("ci_fix")),
        ({"ci": RED, "tried": [tried("ci_rerun", "h1")]}, Submit("ci_rerun", "7")),
        ({"reviews": CHANGES}, Submit("remediate", "2")),
        (
            {"reviews": CHANGES, "tried": [tried("remediate", "h1", about="2")]},
            Wait("another review by writer"),
        ),
        ({"conflicts": True, "ci": RED, "overlap": "m"}, Submit("rebase")),
        ({"overlap": "m"}, Submit("reconcile_overlap")),
        (
            {"below": replace(PULL, state=PullState.MERGED, branch="main", base="trunk")},
            Retarget("trunk"),
        ),
        ({"below": PULL}, Wait("u, which it is stacked on, to be merged")),
    ],
)
def test_each_state_calls_for_its_step(facts, step):
    assert next_step(Situation(**READY | facts), TERMS) == step


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"verified": False}, "has not verified"),
        (
            {"conflicts": True, "tried": [tried("rebase", **FAILED)]},
            "Job 9 (rebase) failed: no luck",
        ),
        ({"conflicts": True, "tried": [tried("rebase", "h1")] * 3}, "After 3 repairs"),
        ({"conflicts": True, "tried": [tried("rebase", "h1", cost=5)]}, "$5.00"),
        ({"ci": PENDING, "idle": 1001}, "for CI: tests"),
        ({"tried": [replace(BLOCKED, age=60)], "idle": 1100}, "for the merge to be allowed"),
        ({"tried": [CLASHED, tried("reconcile_overlap", about="c")]}, "no luck Job 9"),
    ],
)
def test_it_parks_with_the_reason_where_a_person_is_needed(facts, reason):
    step = next_step(Situation(**READY | facts), TERMS)
    assert isinstance(step, Park)
    assert reason in step.why


def test_until_green_never_merges():
    situation = Situation(pull=PULL, ci=GREEN, reviews=APPROVED)
    assert next_step(situation, replace(TERMS, until=Until.GREEN)) == Done("green")


@pytest.mark.parametrize(
    ("results", "required", "deferred", "has_ci", "state"),
    [
        ({}, [], [], True, "pending"),
        ({}, [], [], False, "passed"),
        ({}, [], ["e2e"], False, "pending"),
        ({"a": "passed", "b": "failed"}, [], [], True, "failed"),
        ({"a": "passed", "b": "failed"}, ["a"], [], True, "failed"),
        ({"a": "passed", "b": "failed"}, ["a"], ["b"], True, "failed"),
        ({"a": "passed"}, ["a", "b"], [], True, "pending"),
        ({"CI / e2e (push)": "passed"}, ["CI*"], ["e2e"], True, "passed"),
    ],
)
def test_ci_is_green_only_on_proof(results, required, deferred, has_ci, state):
    checks = [CiCheck(name=name, state=CiState(result)) for name, result in results.items()]
    assert judge_ci(checks, required, deferred, has_ci=has_ci).state == state


def test_a_skipped_check_proves_nothing_that_was_left_to_it():
    skipped = CiCheck(name="test", state=CiState.PASSED, skipped=True)
    red = CiCheck(name="build", state=CiState.FAILED)
    assert judge_ci([skipped], ["test"], []).state is CiState.PASSED
    assert judge_ci([skipped], [], ["test"]).state is CiState.PENDING
    assert judge_ci([skipped, red], ["test"], [], optional=["*"]).state is CiState.FAILED
    ran = replace(skipped, skipped=False)
    assert judge_ci([ran, red], ["test"], [], optional=["*"]).state is CiState.PASSED


def test_a_pull_request_that_gets_nowhere_gives_up_its_turn():
    terms = replace(TERMS, patience=10**6)
    waits = [next_step(Situation(**READY | {"ci": PENDING}, idle=s), terms) for s in (60, 4000)]
    assert [wait.keeps_turn for wait in waits] == [True, False]
