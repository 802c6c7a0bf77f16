"""The supervisor's loop goes on whatever stalls around it, and ends at once if it cannot."""

import fcntl
import os
import resource
import signal
import subprocess

import pytest

from executor.host.control import ask, supervisor_pid
from tests.support.children import SLEEPER, ending, gated, ready
from tests.support.processes import alive
from tests.support.waiting import until

BUG_IN_THE_LOOP = """
import os
from executor.supervisor.loop import Loop
run_once = Loop.run_once
def buggy(*args):
    if os.path.exists({trigger!r}):
        raise {error}("a bug in the loop")
    run_once(*args)
Loop.run_once = buggy
"""


@pytest.mark.parametrize("error", ["RuntimeError", "OSError", "SystemExit"])
def test_a_bug_in_the_loop_is_logged_and_ends_the_supervisor_at_once(host, inject, tmp_path, error):
    host.configure(heartbeat=0.1)
    inject(BUG_IN_THE_LOOP.format(trigger=str(tmp_path / "bug"), error=error))
    supervisor = host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    attempt, courier = host.attempt_pid(job_id), host.status()["courier_pid"]

    (tmp_path / "bug").touch()

    assert supervisor.wait(10) == 1
    assert f"{error}: a bug in the loop" in host.supervisor_log
    assert supervisor_pid(host.home) is None
    until(lambda: not any(map(alive, (worker, attempt, courier))))
    (tmp_path / "bug").unlink()
    host.once()
    assert ending(host.show(job_id), 0)[1:] == ("killed", "shutdown")


def stall_settings(host):
    """Make the settings file a named pipe. Give a function that waits until it is being read."""
    host.config.unlink()
    os.mkfifo(host.config)

    def open_for_writing():
        try:
            return open(os.open(host.config, os.O_WRONLY | os.O_NONBLOCK), "w")
        except OSError:
            return None

    return lambda: until(open_for_writing, what="a reader of the settings")


def test_jobs_go_on_while_a_reload_waits_for_the_settings_file(host, tmp_path):
    host.configure(heartbeat=0.1)
    supervisor = host.start()
    first = host.submit(gated(tmp_path / "go"))
    second = host.submit("true", after=[first])
    ready(host, first)
    with host.queue() as queue:
        await_reader = stall_settings(host)
        supervisor.send_signal(signal.SIGHUP)
        with await_reader() as settings:
            assert host.status()["slots"] == 4
            (tmp_path / "go").touch()
            until(lambda: queue.states([second])[second] == "succeeded")
            settings.write("slots = 7\n")
    until(lambda: host.status()["slots"] == 7)


def test_a_stalled_reload_holds_up_neither_the_next_one_nor_the_exit(host):
    supervisor = host.start()
    await_reader = stall_settings(host)
    supervisor.send_signal(signal.SIGHUP)
    with await_reader():
        host.config.unlink()
        host.configure(slots=7)
        host.ctl("reload")
        assert host.status()["slots"] == 7
    await_reader = stall_settings(host)
    supervisor.send_signal(signal.SIGHUP)
    with await_reader():
        supervisor.terminate()
        assert supervisor.wait(10) == 0


def test_a_reload_that_stalls_for_too_long_fails_and_keeps_the_old_settings(host, inject):
    inject("from executor.supervisor import reload; reload.RELOAD_TIMEOUT = 0.2")
    host.start()
    stall_settings(host)

    assert "could not be read within" in ask(host.home, "reload")["error"]
    assert host.status()["slots"] == 4


def limit_descriptors(soft, hard=None):
    hard = hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_reload_raises_the_limit_on_descriptors_for_its_new_slots(host):
    host.configure(slots=2)
    host.start(preexec_fn=limit_descriptors(256))
    ids = [host.submit(argv=["sleep", "600"]) for _ in range(90)]

    host.configure(slots=90)
    host.ctl("reload")

    until(lambda: sum(bool(slot["pid"]) for slot in host.status()["running"]) == 90)
    assert [len(host.show(job_id)["attempts"]) for job_id in ids] == [1] * 90


def test_slots_that_the_hard_limit_on_descriptors_cannot_serve_are_left_unused(host):
    ids = [host.submit("true") for _ in range(40)]

    done = host.once("--slots", 40, preexec_fn=limit_descriptors(100, 100))

    assert "ulimit -Hn" in done.stderr
    assert [len(host.show(job_id)["attempts"]) for job_id in ids] == [1] * 40


def test_a_log_that_nobody_reads_loses_lines_and_says_so_but_stops_no_job(host):
    supervisor = host.start(stderr=subprocess.PIPE)
    with supervisor.stderr as log:
        fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
        ids = [host.submit("true") for _ in range(60)]
        assert {host.wait(job_id, 20)["state"] for job_id in ids} == {"succeeded"}
        log.read1()
        supervisor.terminate()
        assert b"lines of this log were dropped" in log.read()
