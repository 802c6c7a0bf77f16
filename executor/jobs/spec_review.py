"""A `spec_review` job has a worker read a specification beside the base, and give a verdict."""

from __future__ import annotations

from typing import Literal

import msgspec

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.judgement import Judgement, Ruling


class Verdict(msgspec.Struct):
    """Holds what the worker writes to its result file."""

    verdict: Literal["approve", "revise", "reject"]
    summary: str = ""
    findings: list[str] = []


def run(attempt: phases.Attempt) -> Ending:
    phases.check_out(phases.open_branch(attempt), continuing=False).work()
    given = phases.read_result(attempt, Verdict)
    judgement = Judgement(Ruling(given.verdict), attempt.secrets.redact(given.summary))
    return Done(msgspec.to_builtins(given), judgement)


TYPE = JobType(
    name="spec_review",
    run=run,
    start=Start.BASE,
    worker=Worker.ANY,
    proof=Proof.WORKER,
)
