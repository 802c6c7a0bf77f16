import signal
import sqlite3
import time
from contextlib import closing

from executor.host.control import ask
from tests.support.children import SLEEPER, ending, gated, ready
from tests.support.processes import alive
from tests.support.waiting import until


def stored(host, job_id, column):
    with closing(sqlite3.connect(host.home.database)) as database:
        return database.execute(
            f"SELECT {column} FROM attempts WHERE job_id = ?", [job_id]
        ).fetchone()[0]


def await_renewal(host, job_id):
    before = stored(host, job_id, "expires_at")
    until(lambda: stored(host, job_id, "expires_at") != before, what="a renewal")


def give_up_on(host, job_id):
    with closing(sqlite3.connect(host.home.database)) as database, database:
        database.execute("UPDATE attempts SET status = 'expired' WHERE job_id = ?", [job_id])


def test_heartbeats_cover_the_checks_and_carry_the_phase_and_owner(host, tmp_path):
    host.configure(heartbeat=0.1)
    host.start()
    job_id = host.submit("true", checks=[gated(tmp_path / "go")])
    until(lambda: host.show(job_id)["attempts"] and stored(host, job_id, "phase") == "verify")
    assert stored(host, job_id, "pid") == host.attempt_pid(job_id)
    await_renewal(host, job_id)


def test_a_stale_claim_stops_its_worker(host):
    host.configure(heartbeat=0.1)
    host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    give_up_on(host, job_id)
    assert ending(host.wait(job_id)) == ("failed", "killed", "lease_lost")
    assert not alive(worker)


def test_a_claim_lost_between_heartbeats_is_found_out_before_the_push(host, remote, tmp_path):
    host.configure(heartbeat="1h", lease="10h")
    host.start()
    script = f"touch new; {gated(tmp_path / 'go')}"
    job_id = host.submit(script, repo=remote.url, branch="work", max_attempts=1)
    ready(host, job_id)
    give_up_on(host, job_id)
    (tmp_path / "go").touch()
    assert ending(host.wait(job_id)) == ("failed", "clean_exit", "lease_lost")
    assert remote.head("work") is None


def test_an_attempt_stops_its_worker_while_the_supervisor_is_frozen(host):
    host.configure(lease="6s", heartbeat="1s")
    supervisor = host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    supervisor.send_signal(signal.SIGSTOP)
    until(lambda: not alive(worker))
    supervisor.send_signal(signal.SIGCONT)
    assert ending(host.wait(job_id))[::2] == ("failed", "lease_lost")


def test_a_reload_leaves_a_running_attempt_its_lease_and_heartbeat(host):
    host.configure(lease="1h", heartbeat=0.1)
    host.start()
    job_id = host.submit(SLEEPER)
    ready(host, job_id)
    host.configure(lease="20m", heartbeat="5m")
    assert "error" not in ask(host.home, "reload")
    for _ in range(3):
        await_renewal(host, job_id)
    assert stored(host, job_id, "expires_at") > time.time() + 30 * 60


def test_a_reload_refuses_another_database(host):
    host.start()
    host.configure(database=f"postgresql:///other?host={host.folder}")
    assert ask(host.home, "reload").get("error") == "database: changing it takes a restart"


def test_a_dead_courier_is_replaced_and_costs_no_job(host, courier, tmp_path):
    host.configure(heartbeat="1h", lease="10h")
    host.start()
    job_id = host.submit(gated(tmp_path / "go"))
    ready(host, job_id)
    courier().kill()
    assert host.finish("true")["state"] == "succeeded"
    (tmp_path / "go").touch()
    assert ending(host.wait(job_id), 0) == ("succeeded", "clean_exit", None)


def test_a_frozen_courier_is_replaced_before_a_lease_runs_out(host, courier, tmp_path):
    host.configure(heartbeat=0.1, lease="15s")
    host.start()
    job_id = host.submit(gated(tmp_path / "go"))
    ready(host, job_id)
    frozen = courier()
    frozen.suspend()
    assert host.status()["state"] == "running"
    until(lambda: not frozen.is_running())
    await_renewal(host, job_id)
    (tmp_path / "go").touch()
    assert ending(host.wait(job_id), 0) == ("succeeded", "clean_exit", None)
