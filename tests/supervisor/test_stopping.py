import signal
import sqlite3
from contextlib import closing

import pytest

from executor.host.control import ask
from tests.support.children import SLEEPER, STUBBORN, ending, gated, ready
from tests.support.processes import alive
from tests.support.waiting import until


def test_cancel_and_shutdown_together_give_one_sigterm_and_then_sigkill(host):
    host.configure(heartbeat="1h", lease="10h")
    supervisor = host.start()
    job_id = host.submit(STUBBORN)
    worker = ready(host, job_id)
    host.ctl("cancel", job_id)
    host.await_output(job_id, "TERM")
    supervisor.terminate()
    assert supervisor.wait() == 0
    job = host.show(job_id)
    assert ending(job) == ("cancelled", "killed", "cancelled")
    assert job["attempts"][0]["exit_code"] == -signal.SIGKILL
    assert host.log(job_id).count("TERM") == 1
    assert not alive(worker)


def test_a_worker_that_exits_0_when_told_to_stop_has_not_succeeded(host):
    supervisor = host.start()
    obliging = "trap 'exit 0' TERM; echo ready $$; while :; do sleep 0.02 || :; done"
    stopped = host.submit(obliging)
    assert ending(host.finish(obliging, timeout="1s"))[::2] == ("failed", "timeout")
    ready(host, stopped)
    supervisor.terminate()
    supervisor.wait()
    assert ending(host.show(stopped)) == ("failed", "killed", "shutdown")


def test_stop_drains_and_returns_once_the_supervisor_has_gone(host, spawn, tmp_path):
    supervisor = host.start()
    running = host.submit(gated(tmp_path / "go"))
    ready(host, running)
    stop = spawn("executor-ctl", "stop")
    until(lambda: host.status()["state"] == "draining")
    later = host.submit("true")
    assert stop.poll() is None
    (tmp_path / "go").touch()
    assert stop.wait() == 0
    assert supervisor.poll() == 0
    assert host.show(running)["state"] == "succeeded"
    assert host.show(later)["attempts"] == []
    assert str(host.home.path) in host.ctl("stop").stdout


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "--now", "--timeout=0.2"])
def test_terminating_ends_the_worker_and_reports_it(host, how):
    supervisor = host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    if how.startswith("SIG"):
        supervisor.send_signal(signal.Signals[how])
    else:
        host.ctl("stop", how)
    assert supervisor.wait() == 0
    assert ending(host.show(job_id)) == ("failed", "killed", "shutdown")
    assert not alive(worker)


def test_a_shutdown_costs_a_resumable_job_no_attempt(host, remote):
    supervisor = host.start()
    script = f"[ $EXECUTOR_ATTEMPT = 1 ] || exit 0; touch half-done; {SLEEPER}"
    job_id = host.submit(script, repo=remote.url, branch="work", max_attempts=1, resumable=True)
    ready(host, job_id)
    supervisor.terminate()
    supervisor.wait()
    assert ending(host.show(job_id)) == ("queued", "killed", "shutdown")
    host.once()
    assert remote.changed("work") == {"half-done"}


@pytest.mark.parametrize(
    ("now", "expected"),
    [(True, ("queued", "not_launched", "shutdown")), (False, ("succeeded", "clean_exit", None))],
)
def test_a_claim_in_flight_at_a_stop_is_run_or_handed_back(host, now, expected):
    job_id = host.submit("true")
    with closing(sqlite3.connect(host.home.database)) as database:
        database.execute("BEGIN IMMEDIATE")
        supervisor = host.start()
        ask(host.home, "stop", now=now)
    assert supervisor.wait() == 0
    assert ending(host.show(job_id)) == expected
