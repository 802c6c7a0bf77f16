"""The jobs of a run, and how each must end."""

from pathlib import Path
from random import Random
from typing import Any

Job = dict[str, Any]

WORKER = str(Path(__file__).with_name("worker.sh"))
SHARES = {
    "plain": 68,
    "littering": 8,
    "failing": 4,
    "reading": 6,  # A command in a worktree.
    "editing": 9,
    "mending": 3,  # Its check fails the first time.
    "breaking": 2,  # Its check always fails.
}
PUBLISHING = ("editing", "mending", "breaking")
DOOMED = ("failing", "breaking")


def make_jobs(random: Random, count: int, journals: Path, remote: str) -> list[Job]:
    """Every role comes up, even in a short run."""
    roles = [*SHARES, *random.choices(list(SHARES), list(SHARES.values()), k=count)][:count]
    return [
        _job(f"{role}-{n}", random.choice((0, 0, 0.05, 0.2, 0.8)), journals, remote)
        for n, role in enumerate(roles)
    ]


def role_of(key: str) -> str:
    return key.partition("-")[0]


def _job(key: str, seconds: float, journals: Path, remote: str) -> Job:
    role = role_of(key)
    job: Job = {
        "key": key,
        "argv": [WORKER, str(journals), role, str(seconds)],
        "max_attempts": 2 if role in DOOMED else 20,
    }
    if role == "reading":
        job["repo"] = remote
    if role in PUBLISHING:
        env = {"WORKER": WORKER, "JOURNALS": str(journals)}
        job |= {
            "repo": remote,
            "branch": key,
            "resumable": True,
            "env": env,
            "checks": ['"$WORKER" "$JOURNALS" check'],
        }
    return job
