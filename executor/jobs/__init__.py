"""Job types. Each is one small file whose `run` composes the attempt's phases."""

import importlib
from functools import cache
from typing import cast

from executor.attempt.run import Step
from executor.model.job import Job, JobType

MODULES = {
    JobType.SMOKE: "smoke",
    JobType.COMMAND: "command",
    JobType.IMPLEMENT: "implement",
    JobType.RESUME: "resume",
    JobType.SPEC_REVIEW: "spec_review",
    JobType.REMEDIATE: "remediate",
    JobType.CI_FIX: "ci_fix",
    JobType.REBASE: "rebase",
    JobType.RECONCILE_OVERLAP: "reconcile_overlap",
    JobType.MERGE: "merge",
    JobType.CI_RERUN: "ci_rerun",
    JobType.GATE_QUALIFICATION: "gate_qualification",
    JobType.FOLLOW: "follow",
}


def steps_for(job: Job) -> Step:
    """Imported on first use, so a host that runs no git jobs forks without their weight."""
    name = "repo_command" if job.type is JobType.COMMAND and job.repo else MODULES[job.type]
    return _load(name)


@cache
def _load(name: str) -> Step:
    return cast(Step, importlib.import_module(f"{__name__}.{name}").run)
