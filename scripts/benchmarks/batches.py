"""Batches and schedules, each at a usual size and at ten times that."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, seconds
from benchmarks.scale import TRUE, Timings, compare

OTHER_JOBS = 100_000
ROUNDS = 3
STARTS = 15


@benchmark
def batches() -> Iterator[Row]:
    """Each in a queue that already has 100,000 other jobs, start-up included."""
    yield from compare("repositories", 200, _batch)


@benchmark
def schedules() -> Iterator[Row]:
    """What schedules add to a command's start, and how soon after its time a run begins."""
    with fresh_host() as none, fresh_host() as few, fresh_host() as many:
        _schedule(few, 10, "30 2 1 1 *")
        _schedule(many, 100, "30 2 1 1 *")
        for command in ("executor-ctl list", "executor-ctl schedules", "executor run --once"):
            runs = (partial(host.run, *command.split()) for host in (none, few, many))
            bare, *loaded = interleaved(STARTS, *(partial(seconds, run) for run in runs))
            for count, took in zip((10, 100), loaded, strict=True):
                beside, ratio = f"{bare:.3f} s with none", f"{took / bare:.2f}x"
                yield Row(f"{command}, {count} schedules", f"{took:.3f} s", beside, ratio)
    yield Row("From a due time to its attempt", f"{_lateness():.3f} s")


def _schedule(host: Host, count: int, cron: str) -> None:
    rest = f'cron = "{cron}"\ntimezone = "Europe/Berlin"\njob = {{ argv = ["/bin/true"] }}\n'
    tables = (f'[[schedules]]\nname = "s{number}"\n{rest}' for number in range(count))
    (host.folder / "executor.toml").write_text("".join(tables))


def _lateness() -> float:
    """Waits for the first full minute that leaves a supervisor the time to start."""
    due = (time.time() + 65) // 60 * 60
    with fresh_host() as host:
        _schedule(host, 1, "* * * * *")
        with host.supervising():
            time.sleep(due + 2 - time.time())
            [schedule] = json.loads(host.run("executor-ctl", "schedules", "--json"))
    [attempt] = schedule["last_run"]["attempts"]
    return datetime.fromisoformat(attempt["started_at"]).timestamp() - due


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
