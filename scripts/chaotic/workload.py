"""This module makes the jobs of a run, and says how each must end."""

import json
from pathlib import Path
from random import Random
from typing import Any

Job = dict[str, Any]

WORKER = str(Path(__file__).with_name("worker.sh"))
SHARES = {
    "plain": 61,
    "single": 5,  # It may run only once, so a fault may fail it.
    "littering": 8,
    "failing": 4,
    "reading": 5,  # A command in a worktree.
    "editing": 7,
    "mending": 3,  # Its check fails the first time.
    "breaking": 2,  # Its check always fails.
    "serving": 4,  # An agent in the sandbox, with a service. It litters too.
    "retrying": 1,  # The same, and its check fails the first time.
}
AGENTS = ("serving", "retrying")
PUBLISHING = ("editing", "mending", "breaking", *AGENTS)
DOOMED = ("failing", "breaking")
SINGLE = "single"


def make_jobs(random: Random, count: int, journals: Path, remote: str) -> list[Job]:
    """Returns the jobs. Every role comes up, even in a short run."""
    roles = [*SHARES, *random.choices(list(SHARES), list(SHARES.values()), k=count)][:count]
    return [
        _job(f"{role}-{n}", random.choice((0, 0, 0.05, 0.2, 0.8)), journals, remote)
        for n, role in enumerate(roles)
    ]


def agent_settings(journals: Path, remote: str) -> str:
    """Returns the tables that the agents' jobs need.

    They name the remote in another way, so that the other jobs have no service.
    """
    return f"""
        [agents.scripted]
        argv = {json.dumps([WORKER, str(journals)])}

        [repos.served]
        url = "{remote.replace("127.0.0.1", "localhost")}"
        mounts = {json.dumps([WORKER])}
        writable_mounts = {json.dumps([str(journals)])}
        env = {{ SERVED = "1" }}

        [[repos.served.services]]
        name = "redis"
        run = '"$WORKER" "$JOURNALS" service'
        ready = "redis-cli ping"
    """


def role_of(key: str) -> str:
    return key.partition("-")[0]


def _job(key: str, seconds: float, journals: Path, remote: str) -> Job:
    role = role_of(key)
    job: Job = {"key": key, "max_attempts": 1 if role == SINGLE else 2 if role in DOOMED else 20}
    if role in PUBLISHING:
        seconds *= 2  # Some then last until a checkpoint is made beside them.
        job |= {
            "branch": key,
            "env": {"WORKER": WORKER, "JOURNALS": str(journals)},
            "checks": ['"$WORKER" "$JOURNALS" check'],
        }
    if role in AGENTS:
        prompt = f"Play {role} for {seconds} seconds."
        return job | {"repo": "served", "agent": "scripted", "prompt": prompt}
    if role in PUBLISHING:
        job |= {"repo": remote, "resumable": True}
    if role == "reading":
        job["repo"] = remote
    return job | {"argv": [WORKER, str(journals), role, str(seconds)]}
