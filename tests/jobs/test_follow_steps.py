from dataclasses import replace

import pytest

from executor.jobs.follow_steps import (
    Done,
    Park,
    Retarget,
    Situation,
    Submit,
    Terms,
    Tried,
    Wait,
    next_step,
)
from executor.model.job import JobState, Until
from executor.model.pull import (
    Ci,
    CiCheck,
    CiState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    judge_ci,
)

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
TERMS = Terms(until=Until.MERGED, approvals=1, max_rounds=3, patience=1000, max_cost=5)
GREEN, PENDING = Ci(CiState.PASSED), Ci(CiState.PENDING, [], ["tests"])
RED = Ci(CiState.FAILED, [CiCheck(name="tests", state=CiState.FAILED, id="7")])


def review(id, verdict, author="writer"):
    return Review(
        id=id,
        author=author,
        can_write=author == "writer",
        verdict=ReviewVerdict(verdict),
        head="h1",
    )


def tried(type, head="h2", **fields):
    return Tried(id=9, type=type, head=head, **fields)


APPROVED = [review(1, "approved")]
CHANGES = [*APPROVED, review(2, "changes_requested"), review(3, "commented")]
FAILED = {"state": JobState.FAILED, "cause": "no luck"}


@pytest.mark.parametrize(
    ("facts", "step"),
    [
        ({}, Submit("merge", "main")),
        ({"pull": replace(PULL, state=PullState.MERGED)}, Done("merged")),
        ({"ci": PENDING}, Wait("CI: tests")),
        ({"reviews": []}, Wait("approval")),
        ({"reviews": [review(1, "approved", "outsider")]}, Wait("approval")),
        (
            {"reviews": [*APPROVED, review(2, "changes_requested", "outsider")]},
            Submit("merge", "main"),
        ),
        ({"pull": replace(PULL, draft=True)}, Wait("a person to mark the draft as ready")),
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
        ({"below": replace(PULL, state=PullState.MERGED, base="trunk")}, Retarget("trunk")),
        ({"below": PULL}, Wait("u, which it is stacked on, to be merged")),
    ],
)
def test_each_state_calls_for_its_step(facts, step):
    assert (
        next_step(Situation(**{"pull": PULL, "ci": GREEN, "reviews": APPROVED, **facts}), TERMS)
        == step
    )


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
    ],
)
def test_it_parks_with_the_reason_where_a_person_is_needed(facts, reason):
    step = next_step(Situation(**{"pull": PULL, "ci": GREEN, "reviews": APPROVED, **facts}), TERMS)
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
        ({"a": "passed", "b": "failed"}, ["a"], [], True, "passed"),
        ({"a": "passed", "b": "failed"}, ["a"], ["b"], True, "failed"),
        ({"a": "passed"}, ["a", "b"], [], True, "pending"),
        ({"CI / e2e (push)": "passed"}, ["CI*"], ["e2e"], True, "passed"),
    ],
)
def test_ci_is_green_only_on_proof(results, required, deferred, has_ci, state):
    checks = [CiCheck(name=name, state=CiState(result)) for name, result in results.items()]
    assert judge_ci(checks, required, deferred, has_ci=has_ci).state == state
