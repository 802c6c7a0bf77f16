"""What a supervisor holds on to as jobs pass through it."""

import json
import time
from collections.abc import Iterator

import psutil

from benchmarks.rig import Host, Row, benchmark, fresh_host
from executor.supervisor.prefork import SURPLUS_LASTS

BATCH, BATCHES = 1000, 10


@benchmark
def endurance() -> Iterator[Row]:
    """Memory and descriptors of one supervisor and its courier, after 1,000 jobs and 10,000."""
    with fresh_host() as host, host.supervising("--slots", 4) as supervisor:
        samples = [_after_a_batch(host, supervisor.pid) for _ in range(BATCHES)]
    for name, first, last in zip(("Supervisor", "Courier"), samples[0], samples[-1], strict=True):
        yield Row(f"{name} after {BATCH * BATCHES:,} jobs", last, f"{first} after {BATCH:,}")


def _after_a_batch(host: Host, pid: int) -> list[str]:
    host.require_success(host.submit([{"argv": ["/bin/true"]}] * BATCH))
    time.sleep(2 * SURPLUS_LASTS)  # Until it has let go of the children that it forked ahead.
    courier = json.loads(host.run("executor-ctl", "status", "--json"))["supervisor"]["courier_pid"]
    return [
        f"{process.memory_info().rss / 2**20:.1f} MiB, {process.num_fds()} fds"
        for process in map(psutil.Process, (pid, courier))
    ]
