"""The ways in which a job ends, each tried on every kind of leftover."""

import os
import signal
import time

from tests.support.children import CHAIN_LIFETIME, LEFTOVERS, Leftovers, ending, ready
from tests.support.waiting import until

# With the classification and the error kind that each must be reported as.
ENDINGS = {
    "exit": ("clean_exit", None),
    "timeout": ("timeout", "timeout"),
    "cancel": ("killed", "cancelled"),
    "SIGTERM": ("killed", "shutdown"),
    "SIGKILL of the supervisor": ("killed", "shutdown"),
    "SIGKILL of the attempt": ("lost", "attempt_lost"),
}

# The two sleepers that left the worker's group. Others may die with it, before the sweep counts.
LEAST_KILLED = 2


def assert_nothing_survives(host, how, folder, **job):
    sandboxed = host.settings.sandbox == "all"
    leftovers = Leftovers(folder)
    host.env["PATH"] += f":{folder}"  # So that a sandbox shows it.
    supervisor = host.start()
    chain_ends_by_itself = time.monotonic() + CHAIN_LIFETIME
    script = leftovers.script + ("true" if how == "exit" else "sleep 600")
    job_id = host.submit(script, timeout="4s" if how == "timeout" else "1h", **job)
    ready(host, job_id)
    if how not in ("exit", "timeout"):
        assert leftovers.surviving() == list(LEFTOVERS)
    match how:
        case "cancel":
            host.ctl("cancel", job_id)
        case "SIGTERM":
            supervisor.terminate()
            supervisor.wait()
        case "SIGKILL of the supervisor":
            supervisor.kill()
            supervisor.wait()
            until(lambda: not leftovers.surviving(), what="a sweep with no supervisor")
            host.once()
        case "SIGKILL of the attempt":
            os.kill(host.attempt_pid(job_id), signal.SIGKILL)
    ended = host.wait(job_id)
    assert leftovers.surviving() == []
    assert time.monotonic() < chain_ends_by_itself
    assert ending(ended)[1:] == ENDINGS[how]
    cleanup = ended["attempts"][0]["evidence"]["cleanup"]
    assert (cleanup["verdict"], cleanup["survivors"]) == ("confirmed", 0)
    assert ended["attempts"][0]["evidence"]["sandboxed"] == sandboxed
    # The kernel ends a sandbox with its attempt, and nobody is left to count.
    if not (sandboxed and how == "SIGKILL of the attempt"):
        assert cleanup["killed"] >= LEAST_KILLED
