"""The sweep among many bystanders, and a worker that prints without end."""

import math
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import psutil

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, seconds
from executor.process.fork import call_in_child
from executor.process.scope import Scope
from executor.process.sweep import sweep as sweep_scope

BYSTANDERS = 1000
TORRENT = "yes 'a line of a build log, of about the usual length for one' | head -c {}"


@benchmark
def sweep() -> Iterator[Row]:
    with ExitStack() as stack:
        for _ in range(BYSTANDERS):
            stack.callback(stack.enter_context(subprocess.Popen(["sleep", "300"])).kill)
        ours, theirs = interleaved(5, partial(call_in_child, _clean_sweep), partial(seconds, _scan))
    beside = f"{1000 * theirs:.0f} ms, a psutil scan of environments"
    yield Row(
        f"A clean sweep among {BYSTANDERS:,} processes",
        f"{1e6 * ours:.0f} µs",
        beside,
        f"{theirs / ours:.0f}x",
    )


@benchmark
def output() -> Iterator[Row]:
    with fresh_host() as host:
        # By default only 64 MiB would be written, and `cat` writes all of it.
        host.env["EXECUTOR_MAX_LOG_SIZE"] = "2GB"
        yield from _output(host)


def _output(host: Host) -> Iterator[Row]:
    def through_cat() -> float:
        command = f"{TORRENT.format(10**9)} | cat > $(mktemp -p .)"
        return seconds(partial(host.run, "sh", "-c", command))

    with host.supervising():
        ours, theirs = interleaved(3, partial(_print, host, 10**9), through_cat)
        small, large = (_peak(host, size) for size in (10**8, 10**9))
    beside = f"{theirs:.2f} s, through cat to a file"
    yield Row("A worker that prints 1 GB", f"{ours:.2f} s", beside, f"{ours / theirs:.2f} of")
    yield Row("Its attempt's peak memory", f"{large:.1f} MiB", f"{small:.1f} MiB for 100 MB")


def _clean_sweep() -> float:
    """The first in its process, as an attempt's is."""
    return seconds(partial(sweep_scope, Scope(math.inf, 1)))


def _scan() -> None:
    list(psutil.process_iter(["environ"]))


def _submit(host: Host, size: int) -> int:
    return host.submit([{"argv": ["sh", "-c", TORRENT.format(size)]}])[0]


def _print(host: Host, size: int) -> float:
    return host.attempt_seconds(_submit(host, size))


def _peak(host: Host, size: int) -> float:
    """The worker waits at its end, so that the attempt can be read while it lives."""
    done = host.folder / f"printed-{size}"
    [job_id] = host.submit(
        [{"argv": ["sh", "-c", f"{TORRENT.format(size)}; echo $PPID > {done}; sleep 1"]}]
    )
    while not (done.exists() and done.read_text()):
        time.sleep(0.05)
    with open(f"/proc/{int(done.read_text())}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    host.require_success([job_id])
    return peak / 1024
