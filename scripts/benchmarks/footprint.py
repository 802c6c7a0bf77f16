"""How soon a job starts, and what the runner itself takes up."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.peer import Runner, await_condition, idle_executor, idle_rq
from benchmarks.rig import Row, benchmark

STARTS, PAUSE = 300, 0.02
AT_ONCE = 50
IDLE_SECONDS = 20


@benchmark
def latency() -> Iterator[Row]:
    """From the API call that submits a job to its worker's first output."""
    with idle_executor(2) as ours, idle_rq(2) as theirs, tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := Path(folder, "started"))
        with open(pipe, "r+b", buffering=0) as started:

            def start(runner: Runner) -> float:
                time.sleep(PAUSE)
                began = time.perf_counter()
                runner.submit(["/bin/sh", "-c", f"echo > {pipe}"])
                started.read(1)
                return 1000 * (time.perf_counter() - began)

            pairs = [(start(ours), start(theirs)) for _ in range(STARTS + 5)][5:]
    percentiles = [statistics.quantiles(column, n=100) for column in zip(*pairs, strict=True)]
    for rank in (50, 99):
        yield _row(f"Submit to worker start, p{rank}", *(p[rank - 1] for p in percentiles), "ms")


@benchmark
def memory() -> Iterator[Row]:
    """Proportional set size, so shared pages count once, of all but the workers: Redis too."""
    with idle_executor(AT_ONCE) as ours, idle_rq(AT_ONCE) as theirs:
        sizes = [_busy_size(runner) / AT_ONCE for runner in (ours, theirs)]
    yield _row(f"Memory for each running job, {AT_ONCE} at once", *sizes, "MiB")
    with idle_executor(2) as ours, idle_rq(2) as theirs:
        time.sleep(2)
        before = _cpu_seconds(ours)
        time.sleep(IDLE_SECONDS)
        yield Row("Idle CPU, 2 slots", f"{100 * (_cpu_seconds(ours) - before) / IDLE_SECONDS:.3f}%")
        yield _row("Idle memory, 2 slots", _size(ours), _size(theirs), "MiB")


def _row(work: str, ours: float, theirs: float, unit: str) -> Row:
    return Row(work, f"{ours:.1f} {unit}", f"{theirs:.1f} {unit}, RQ", f"{ours / theirs:.2f} of")


def _busy_size(runner: Runner) -> float:
    for _ in range(AT_ONCE):
        runner.submit(["sleep", "120"])
    await_condition(partial(_all_sleep, runner), pause=0.5)
    time.sleep(2)
    return _size(runner)


def _all_sleep(runner: Runner) -> bool:
    return sum(process.name() == "sleep" for process in runner.processes()) == AT_ONCE


def _size(runner: Runner) -> float:
    own = (process for process in runner.processes() if process.name() != "sleep")
    return sum(process.memory_full_info().pss for process in own) / 2**20


def _cpu_seconds(runner: Runner) -> float:
    tasks = (t for p in runner.processes() for t in Path(f"/proc/{p.pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
