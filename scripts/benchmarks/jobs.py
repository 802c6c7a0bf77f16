"""Whole jobs, through the installed commands."""

from collections.abc import Iterator
from functools import partial

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, make_repository, seconds

FILES = 20_000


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


def _implement(host: Host) -> float:
    edit = "echo $EXECUTOR_JOB_ID >> src/p0/m0/f0.py"
    job = {"type": "implement", "repo": "big.git", "argv": ["sh", "-c", edit], "checks": ["true"]}
    return host.attempt_seconds(host.submit([job])[0])


def _worktree_cycle(host: Host) -> float:
    worktree = partial(host.run, "git", "-C", "big.git", "worktree")
    return seconds(lambda: (worktree("add", "-q", "--detach", "../w"), worktree("remove", "../w")))
