import subprocess
import sys

from tests.support.children import SLEEPER, ending, ready
from tests.support.processes import alive

# A test cannot suspend its host. On waking, only the clock that counts a suspend has jumped.
SUPERVISOR = """
import os, time
real = time.clock_gettime
time.clock_gettime = lambda clock: real(clock) + 3600 * (
    clock == time.CLOCK_BOOTTIME and os.path.exists("woken")
)
from executor.cli.host import main
main()
"""


def test_a_suspend_counts_against_the_lease_but_not_the_timeout_and_is_noted(host):
    host.configure(lease="30m", heartbeat="5m")
    jobs = [host.submit(SLEEPER, timeout="10m") for _ in range(2)]
    argv = [sys.executable, "-c", SUPERVISOR, "run"]
    host.supervisors.append(subprocess.Popen(argv, env=host.env, cwd=host.folder))
    workers = [ready(host, job_id) for job_id in jobs]
    (host.folder / "woken").touch()
    for job_id, worker in zip(jobs, workers, strict=True):
        assert ending(host.wait(job_id)) == ("failed", "killed", "lease_lost")
        assert "the host was suspended for 3600s" in host.log(job_id)
        assert not alive(worker)
