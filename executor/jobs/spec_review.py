"""`spec_review`: the worker reads a specification beside the base, and gives a verdict."""

from typing import Literal

import msgspec

from executor.attempt.checkout import prepare
from executor.attempt.checks import run_checks
from executor.attempt.context import Attempt
from executor.attempt.repository import open_repository
from executor.attempt.result import read_result


class Review(msgspec.Struct):
    verdict: Literal["approve", "revise", "reject"]
    summary: str = ""
    findings: list[str] = msgspec.field(default_factory=list)


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    prepare(attempt, repo, repo.base_head, None).work()
    attempt.outcome.result = msgspec.to_builtins(read_result(attempt, Review))
    run_checks(attempt)
