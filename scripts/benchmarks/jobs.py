"""Whole jobs, through the installed commands."""

import json
import statistics
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, make_repository, seconds

JOBS, FILES = 1000, 20_000


@benchmark
def throughput() -> Iterator[Row]:
    """Jobs a second that run /bin/true."""
    for slots in (2, 8):
        rate = statistics.median(_jobs_a_second(slots) for _ in range(3))
        yield Row(f"Jobs a second, {slots} slots", f"{rate:.0f}")


@benchmark
def warm_implement() -> Iterator[Row]:
    """A whole implement job, from its claim to its accepted report, in a warm worktree."""
    with fresh_host() as host:
        make_repository(host.folder / "big.git", FILES)
        with host.supervising():
            _implement(host)
            ours, theirs = interleaved(5, partial(_implement, host), partial(_worktree_cycle, host))
    beside = f"{theirs:.2f} s, git worktree add + remove"
    yield Row(
        f"Warm implement job, {FILES:,} files", f"{ours:.2f} s", beside, f"{theirs / ours:.1f}x"
    )


def _jobs_a_second(slots: int) -> float:
    with fresh_host() as host:
        ids = host.submit([{"argv": ["/bin/true"]}] * JOBS)
        took = seconds(lambda: host.run("executor", "run", "--once", "--slots", slots))
        host.require_success(ids)
    return JOBS / took


def _implement(host: Host) -> float:
    edit = "echo $EXECUTOR_JOB_ID >> src/p0/m0/f0.py"
    job = {"type": "implement", "repo": "big.git", "argv": ["sh", "-c", edit], "checks": ["true"]}
    [job_id] = host.submit([job])
    host.require_success([job_id])
    [attempt] = json.loads(host.run("executor-ctl", "show", job_id, "--json"))["attempts"]
    began, ended = (datetime.fromisoformat(attempt[at]) for at in ("started_at", "finished_at"))
    return (ended - began).total_seconds()


def _worktree_cycle(host: Host) -> float:
    worktree = partial(host.run, "git", "-C", "big.git", "worktree")
    return seconds(lambda: (worktree("add", "-q", "--detach", "../w"), worktree("remove", "../w")))
