"""A batch of one job for each repository, at a usual size and at ten times that."""

from collections.abc import Iterator
from functools import partial

from benchmarks.rig import Host, Row, benchmark, interleaved, seconds
from benchmarks.scale import TRUE, Timings, compare

OTHER_JOBS = 100_000
ROUNDS = 3


@benchmark
def batches() -> Iterator[Row]:
    """Each in a queue that already has 100,000 other jobs, start-up included."""
    yield from compare("repositories", 200, _batch)


def _batch(host: Host, count: int) -> Timings:
    def ctl(*words: object) -> float:
        return interleaved(ROUNDS, partial(seconds, partial(host.run, "executor-ctl", *words)))[0]

    def once(*words: object) -> float:
        return seconds(partial(host.run, "executor-ctl", *words))

    host.submit([TRUE | {"not_before": "300d"}] * OTHER_JOBS)
    repos = "".join(f'[repos.r{n}]\nurl = "r{n}.git"\n' for n in range(count))
    (host.folder / "executor.toml").write_text(repos)
    job = ("--all-repos", "--batch", "b", "--branch", "b", "--", "true")
    timings = {
        "submit --dry-run": ctl("submit", "--dry-run", *job),
        "submit --all-repos": once("submit", *job),
        "list --batch": ctl("list", "--batch", "b"),
        "list --repo": ctl("list", "--repo", "r0"),
        "batch NAME": ctl("batch", "b"),
        "batch": ctl("batch"),
        "cancel --batch": once("cancel", "--batch", "b"),
        "retry --batch": once("retry", "--batch", "b"),
    }
    # Waiting is timed on jobs that need no repository, and have all been run.
    host.run("executor-ctl", "cancel", "--batch", "b")
    host.submit([{"type": "smoke", "batch": "ran"}] * count)
    host.run("executor", "run", "--once")
    return timings | {"wait --batch": ctl("wait", "--batch", "ran")}
