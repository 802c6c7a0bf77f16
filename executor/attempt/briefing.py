"""What a worker is told of its repository: the task from its template, and the house rules."""

from collections.abc import Mapping
from functools import partial

from executor.agents.prompts import render
from executor.attempt.context import Attempt
from executor.attempt.repository import Repository
from executor.config.policy import POLICY_FILE
from executor.process.clock import now

INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")


def describe_task(attempt: Attempt, repo: Repository, material: Mapping[str, object]) -> str:
    job, previous = attempt.job, attempt.claim.previous
    earlier = previous.outcome.evidence.verification.checks if previous and previous.outcome else []
    values = {
        "job": job,
        "branch": job.branch,
        "base": repo.base,
        "base_head": repo.base_head,
        "checks": [*repo.policy.checks, *job.checks],
        "failed_checks": [check.name for check in earlier if check.failed],
        "protected": [POLICY_FILE, *repo.policy.protected],
        "time_budget": max(1, round(repo.worker_deadline - now())),
        "result_file": str(attempt.scratch.result),
    }
    return render(job.type, values | dict(material), partial(_read, repo))


def instructions(repo: Repository) -> str | None:
    """As on the base, where no worker has had a say. One file is often a link to the other."""
    found = filter(None, (_read(repo, name) for name in INSTRUCTION_FILES))
    return "\n\n".join(dict.fromkeys(found)) or None


def _read(repo: Repository, path: str) -> str | None:
    content = repo.mirror.read_file(repo.base_head, path)
    return None if content is None else content.decode("utf-8-sig", errors="replace")
