"""Rules about the shape of the code, which no run of a job would show to be broken."""

import ast
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import executor
from executor import jobs, phases
from executor.attempt.attempt import Attempt
from executor.model.evidence import CheckResult, Verdict, Verification
from executor.model.job_type import declared

PACKAGE = Path(executor.__file__).parent


def nodes(*, within=(), outside=()):
    for file in PACKAGE.rglob("*.py"):
        package = file.relative_to(PACKAGE).parts[0]
        if package not in outside and (not within or package in within):
            for node in ast.walk(ast.parse(file.read_text())):
                yield f"{file.relative_to(PACKAGE)}:{getattr(node, 'lineno', 0)}", node


def names_a_type(node):
    """Says whether a comparison or a match sets a job type's name against some `type`."""
    if not isinstance(node, ast.Compare | ast.Match):
        return False
    parts = list(ast.walk(node))
    of_a_job = (part for part in parts if isinstance(part, ast.Attribute) and part.attr == "type")
    texts = {part.value for part in parts if isinstance(part, ast.Constant)}
    return any("job" in ast.unparse(part) for part in of_a_job) and bool(texts & set(jobs.NAMES))


def test_nothing_outside_jobs_branches_on_the_name_of_a_job_type():
    assert names_a_type(ast.parse('claim.job.type in ("merge", "follow")').body[0].value)
    assert not [place for place, node in nodes(outside=["jobs"]) if names_a_type(node)]


def test_no_phase_or_job_type_assigns_to_the_attempt():
    assigned = [
        place
        for place, node in nodes(within=["phases", "jobs"])
        if isinstance(node, ast.Attribute | ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and "attempt" in ast.unparse(node.value).replace("_attempt", "attempt").split(".")
    ]
    assert not assigned
    with pytest.raises(AttributeError, match="immutable"):
        Attempt(**dict.fromkeys(Attempt.__struct_fields__)).claim = None


def passed(commit, digest="policy"):
    checks = [CheckResult(name="tests", exit_code=0)]
    return Verification(
        verdict=Verdict.PASSED, tested_head=commit, policy_digest=digest, checks=checks
    )


@pytest.mark.parametrize(
    "verification",
    [
        Verification(tested_head="a"),
        Verification(verdict=Verdict.FAILED, tested_head="a"),
        passed("b"),
    ],
)
def test_only_a_pass_of_that_very_commit_makes_a_proof(verification):
    with pytest.raises(ValueError, match="does not show"):
        phases.Verified("a", verification)


@pytest.mark.parametrize(
    "proof", ["a", passed("a"), Mock(commit="a"), phases.Verified("a", passed("a", "another"))]
)
def test_nothing_is_published_without_a_proof_under_the_branchs_policy(proof):
    branch = Mock(policy_digest="policy")
    with pytest.raises(TypeError, match="only a commit that was verified"):
        phases.publish(branch, proof)
    assert not branch.mock_calls


def test_the_declarations_are_imported_without_any_phase():
    script = """
import sys
from executor import jobs
from executor.model.job_type import declared
assert [declared(name).name for name in jobs.NAMES] == list(jobs.NAMES)
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = ("executor.phases.", "executor.attempt", "executor.workspace", "psutil", "jinja2")
    assert not [name for name in loaded if name.startswith(heavy)]


def test_a_type_that_only_a_newer_version_knows_claims_no_traits():
    assert not declared("from_the_future").publishes
