"""A program stops and ends in the sandbox just as it does outside."""

import os
import signal

import pytest

from tests.support.children import DEAF, SLEEPER, STUBBORN, Leftovers, daemon, ending, ready
from tests.support.programs import require
from tests.support.waiting import until

SAY_TERM = "os.write(1, b'TERM\\n')"
TIDY = f"lambda *_: ({SAY_TERM}, time.sleep(0.3), os.write(1, b'tidied\\n'), os._exit(3))"
TIDY_DAEMON = daemon(f"signal.signal(signal.SIGTERM, {TIDY})")
STUBBORN_DAEMON = daemon(f"signal.signal(signal.SIGTERM, lambda *_: {SAY_TERM})")
both = pytest.mark.parametrize("sandbox", ["off", "all"])


@pytest.fixture(autouse=True)
def bubblewrap():
    require("bwrap")


def observed(host, job_id):
    """The exit code, the count of leftovers, and how many SIGTERMs were heard."""
    (attempt,) = host.wait(job_id)["attempts"]
    evidence = attempt["evidence"]
    assert evidence["sandboxed"] == (host.settings.sandbox == "all")
    assert evidence["cleanup"]["verdict"] == "confirmed"
    return attempt["exit_code"], evidence["cleanup"]["killed"], host.log(job_id).count("TERM\n")


def cancelled(host, script):
    job_id = host.submit(script)
    host.await_output(job_id, "ready")
    until(lambda: host.log(job_id).count("ready") == script.count("ready"))
    host.ctl("cancel", job_id)
    return job_id


@both
def test_the_exit_status_and_the_count_of_leftovers_are_the_true_ones(host, sandbox):
    host.configure(sandbox=sandbox, grace=0.2)
    expected = {
        "exit 1": (1, 0),
        "exit 137": (137, 0),
        "kill -KILL $$": (-9, 0),
        "kill -PIPE $$": (-13, 0),
        "kill -INT $$": (-2, 0),
        "sleep 600 & sleep 600 & setsid sleep 600 & exit 2": (2, 3),
        daemon(DEAF): (0, 1),
    }
    ids = {script: host.submit(script, max_attempts=1) for script in expected}
    absent = host.submit(argv=["no-such-program"], max_attempts=1)
    host.once()
    assert {script: observed(host, id)[:2] for script, id in ids.items()} == expected
    assert ending(host.show(absent))[1:] == ("not_launched", "launch_failed")


@both
def test_a_program_and_its_leftovers_have_their_grace_after_a_sigterm(host, sandbox):
    host.configure(sandbox=sandbox, grace="1h")
    host.start()
    left = host.submit(TIDY_DAEMON)
    trap = "trap 'echo TERM; sleep 0.3; echo tidied; exit 3' TERM"
    stopped = cancelled(
        host, f"{TIDY_DAEMON}; {trap}; echo ready; while :; do sleep 0.1 || :; done"
    )
    assert observed(host, left) == (0, 1, 1)
    assert observed(host, stopped) == (3, 1, 2)
    assert [host.log(id).count("tidied") for id in (left, stopped)] == [1, 2]


@both
def test_what_ignores_its_one_sigterm_is_killed(host, sandbox):
    host.configure(sandbox=sandbox, grace="2s")
    host.start()
    left = host.submit(STUBBORN_DAEMON)
    stubborn = cancelled(host, f"{daemon(DEAF)}; {STUBBORN}")
    willing = cancelled(host, f"{STUBBORN_DAEMON}; {SLEEPER}")
    assert observed(host, left) == (0, 1, 1)
    assert observed(host, stubborn) == (-9, 1, 1)
    assert observed(host, willing) == (-15, 1, 1)


def test_a_sandbox_ends_with_a_supervisor_and_an_attempt_that_are_killed_together(host, tmp_path):
    host.configure(sandbox="all", grace="1h")
    leftovers = Leftovers(tmp_path / "leftovers")
    host.env["PATH"] += f":{tmp_path}/leftovers"
    supervisor = host.start()
    job_id = host.submit(f"{leftovers.script}sleep 600")
    ready(host, job_id)
    assert leftovers.surviving()
    pids = host.attempt_pid(job_id), supervisor.pid
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    supervisor.wait()
    until(lambda: not leftovers.surviving(), what="the sandbox to end with nobody to sweep it")
    host.once()
    job = host.show(job_id)
    assert ending(job, 0)[1:] == ("lost", "shutdown")
    assert job["attempts"][0]["evidence"]["cleanup"]["verdict"] == "confirmed"
