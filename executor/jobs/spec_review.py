"""`spec_review`: the worker reads a specification beside the base, and gives a verdict."""

from typing import Literal

import msgspec

from executor.attempt.attempt import Attempt
from executor.phases.checkout import prepare
from executor.phases.checks import run_checks
from executor.phases.repository import open_repository
from executor.phases.worker.result import read_result


class Review(msgspec.Struct):
    verdict: Literal["approve", "revise", "reject"]
    summary: str = ""
    findings: list[str] = msgspec.field(default_factory=list)


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    prepare(attempt, repo, repo.base_head, None).work()
    attempt.outcome.result = msgspec.to_builtins(read_result(attempt, Review))
    run_checks(attempt)
