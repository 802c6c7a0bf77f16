"""Each piece of work at one size and at ten times that. One run each, start-up included."""

import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, make_repository, seconds

TRUE = {"argv": ["/bin/true"]}
EDIT = {"argv": ["sh", "-c", "echo $EXECUTOR_JOB_ID >> src/p0/m0/f0.py"], "checks": ["true"]}
COMMITTER = "committer b <b@example.invalid> {} +0000\ndata 0\n"

Timings = dict[str, float]


@benchmark
def scale_queue() -> Iterator[Row]:
    yield from compare("slots", 20, _slots)
    yield from compare("queued jobs", 10_000, _queued)


@benchmark
def scale_repository() -> Iterator[Row]:
    yield from compare("branches", 500, partial(_repository, _add_branches))
    yield from compare("commits", 10_000, partial(_repository, _on_main))


@benchmark
def scale_files() -> Iterator[Row]:
    yield from compare("files", 20_000, _files)


def compare(what: str, size: int, measure: Callable[[Host, int], Timings]) -> Iterator[Row]:
    results = []
    for count in (size, 10 * size):
        with fresh_host() as host:
            results.append(measure(host, count))
    small, large = results
    for work, took in large.items():
        beside, growth = f"{small[work]:.3f} s with {size:,}", f"{took / small[work]:.1f}x"
        yield Row(f"{work}, {10 * size:,} {what}", f"{took:.3f} s", beside, growth)


def _slots(host: Host, slots: int) -> Timings:
    """Jobs that last, so that the slots fill."""
    ids = host.submit([{"argv": ["sleep", "0.5"]}] * (3 * slots))
    took = seconds(partial(host.run, "executor", "run", "--once", "--slots", slots))
    host.require_success(ids)
    return {"Three 0.5 s jobs a slot, less their 1.5 s": took - 1.5}


def _queued(host: Host, count: int) -> Timings:
    def ctl(*words: object) -> float:
        return seconds(partial(host.run, "executor-ctl", *words))

    return {
        "submit --file": seconds(partial(host.submit, [TRUE] * count)),
        "200 jobs": seconds(partial(host.run, "executor", "run", "--once", "--max-jobs", 200)),
        **{command: ctl(command) for command in ("list", "summary", "top", "gc")},
        "show": ctl("show", count),
        "list --limit 0 --json": ctl("list", "--limit", 0, "--json"),
        "cancel of a tenth": ctl("cancel", *range(count - count // 10, count)),
        "retry of a tenth": ctl("retry", *range(count - count // 10, count)),
    }


def _files(host: Host, count: int) -> Timings:
    make_repository(host.folder / "r.git", count, lines=3)
    with host.supervising():
        cold = _job(host, type="implement", **EDIT)
        [warm] = interleaved(3, partial(_job, host, type="implement", **EDIT))
    return {"Cold implement": cold, "Warm implement": warm}


def _repository(grow: Callable[[int], str], host: Host, count: int) -> Timings:
    make_repository(path := host.folder / "r.git", 100)
    _import(path, grow(count))
    with host.supervising():
        timings = {
            "Cold implement": _job(host, type="implement", branch="first", **EDIT),
            "Warm implement": _job(host, type="implement", branch="second", **EDIT),
            "command": _job(host, **TRUE),
            "resume": _job(host, type="resume", branch="first", **EDIT),
            "gate_qualification": _job(host, type="gate_qualification", checks=["true"]),
        }
        moved = _import(path, _on_main(1))
        timings["rebase"] = _job(host, type="rebase", branch="first", checks=["true"])
        merge = {"branch": "second", "merge_commit": moved, "checks": ["true"]}
        timings["reconcile_overlap"] = _job(host, type="reconcile_overlap", **merge)
    return timings


def _job(host: Host, **job: Any) -> float:
    return host.attempt_seconds(host.submit([{"repo": "r.git", **job}])[0])


def _add_branches(count: int) -> str:
    commit = "commit refs/heads/topic/{}\n" + COMMITTER + "from refs/heads/main^0\n"
    return "".join(commit.format(n, n + 1) for n in range(count))


def _on_main(count: int) -> str:
    change = "commit refs/heads/main\n" + COMMITTER + "{}M 644 inline log\ndata <<.\n{} of {}\n.\n"
    first = int(time.time()) - count
    starts = ["from refs/heads/main^0\n", *[""] * (count - 1)]
    return "".join(change.format(first + n, start, n, count) for n, start in enumerate(starts))


def _import(repository: Path, stream: str) -> str:
    """Gives the new head of main. Refs are packed, as a forge keeps them."""
    git = partial(subprocess.run, cwd=repository, check=True, capture_output=True, text=True)
    git(["git", "fast-import", "--quiet"], input=stream)
    git(["git", "pack-refs", "--all"])
    return git(["git", "rev-parse", "main"]).stdout.strip()
