"""Crashes a released supervisor at a chosen moment, so that it leaves records in `running/`.

This module reads the release's record format, which is fixed. It must not be used on records that
today's program wrote.
"""

import json
import signal
from contextlib import contextmanager, suppress

import psutil

from tests.support.processes import alive
from tests.support.waiting import until


def gate(folder):
    """Give shell code that creates `reached` in the folder, then waits for `open` there."""
    return f"touch '{folder}/reached'; until [ -e '{folder}/open' ]; do sleep 0.02; done"


def is_finished(host, job_id):
    """Say whether the record of the job's first attempt ends with a report."""
    last_line = (host.home / f"running/{job_id}.1.jsonl").read_bytes().rpartition(b"\n")[2]
    with suppress(json.JSONDecodeError):  # The line is still being written.
        return json.loads(last_line)["finished"]
    return False


@contextmanager
def frozen_then_killed(supervisor):
    """Freeze the supervisor for the block, then kill it with its courier and its attempts.

    All of them are frozen before any is killed, so that none can act on another's death. Workers
    are spared, as in a real crash.
    """
    parent = psutil.Process(supervisor.pid)
    parent.suspend()
    try:
        until(lambda: parent.status() == psutil.STATUS_STOPPED, what="the supervisor to freeze")
        yield
    finally:
        victims = [*parent.children(), parent]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    victim.send_signal(number)
        supervisor.wait(60)
        until(lambda: not any(alive(victim.pid) for victim in victims), what="the crash")


def finish_unheard(host, supervisor, job_id, folder):
    """Let a job that waits at `gate(folder)` finish, and crash before its report is sent."""
    until((folder / "reached").exists, 60, f"job {job_id} to reach its gate")
    with frozen_then_killed(supervisor):
        (folder / "open").touch()
        until(lambda: is_finished(host, job_id), 60, f"the report of job {job_id}")
