"""A supervisor becomes the installed version in place, and no upgrade reaches a running job."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import psutil
import pytest

from executor.attempt.record import Record
from executor.host import control
from executor.model.errors import AttemptError, ErrorKind
from executor.model.exchange import Lease
from executor.supervisor import handover
from executor.supervisor.slot import Instant, Slot
from tests.release.machines import RELEASE, require_release
from tests.supervisor.installs import Install
from tests.support import agents
from tests.support.model_steps import Say, Shell
from tests.support.processes import alive
from tests.support.server import Server
from tests.support.waiting import until

# The full trial has 20, and holds each claim to 2 seconds, which a busy machine cannot promise.
RESTARTS = int(os.environ.get("RESTARTS", "0"))
GATED = "trap 'echo signalled' TERM HUP INT; echo ready; until [ -e {} ]; do sleep 0.1; done"


@pytest.fixture
def install(host):
    return Install(host)


def gated(host, **job):
    """Start a job that runs until `go` is there."""
    job_id = host.submit(GATED.format(host.folder / "go"), **job)
    host.await_output(job_id, "ready")
    return job_id


def ends_undisturbed(host, *jobs):
    (host.folder / "go").touch()
    for job in jobs:
        view = host.wait(job)
        assert (view["state"], len(view["attempts"])) == ("succeeded", 1), view["error_message"]
        assert "signalled\n" not in host.log(job)


def query(host, statement):
    with closing(sqlite3.connect(host.home.database)) as database:
        return database.execute(statement).fetchall()


def builds(host):
    return {each.name for each in host.home.builds.iterdir()} - {"current"}


def test_eight_jobs_outlast_upgrades_and_claims_go_on(host, install, claude):
    host.config.write_text(host.config.read_text().replace("slots = 4", "slots = 9"))
    supervisor = install.start()
    waits = "touch waiting; until [ -e go ]; do sleep 0.1; done; rm go waiting"
    steps = [Shell(waits), Shell("git push origin HEAD"), Shell("echo 1 > new"), Say("Done.")]
    agent = claude.submit(*steps, timeout="20m")
    jobs = [gated(host) for _ in range(7)]
    until(lambda: '"cwd"' in host.log(agent.id) and (agent.worktree() / "waiting").exists())
    pids = {each["pid"] for each in host.status()["running"]}
    probes, done = [], threading.Event()

    def probe():
        while not done.wait(0.1 if RESTARTS else 1):
            began, job = time.monotonic(), host.submit("true")
            until(lambda: host.show(job)["attempts"])  # noqa: B023
            probes.append((time.monotonic() - began, job))

    (prober := threading.Thread(target=probe)).start()
    try:
        for number in range(2, 2 + (RESTARTS or 2)):
            install.install(number)
            assert f"version {number}." in install.ctl("restart").stdout
    finally:
        done.set()
        prober.join()

    status = host.status()
    assert status["pid"] == control.supervisor_pid(host.home) == supervisor.pid
    assert len(pids) == 8 and pids <= {each["pid"] for each in status["running"]}
    host.ctl("gc")
    assert len(builds(host)) <= 2 + len(status["running"]) - len(pids)
    install.ruin()
    (agent.worktree() / "go").touch()
    ends_undisturbed(host, *jobs, agent.id, *(job for _, job in probes))
    agent.ended("succeeded")
    assert [*agent.published()] == ["new"] and "executor-guard" in agent.tool_results()[1]
    print(f"{len(probes)} claims, of which the slowest took {max(probes)[0]:.2f}s")
    assert max(probes)[0] < 2 or not RESTARTS


def test_adopted_attempts_can_be_cancelled_timed_out_and_recovered(host, install):
    host.configure(heartbeat="0.2s")
    install.start()
    cancelled, killed = gated(host), host.submit("setsid sleep 600 & echo pid $!; wait")
    late = gated(host, timeout="15s" if os.getloadavg()[0] > 2 else "4s", max_attempts=1)
    host.await_output(killed, "pid ")
    host.ctl("pause")
    before, run = host.status(), query(host, "SELECT run FROM hosts")
    install.install("2")

    install.ctl("restart")

    assert (host.status()["state"], host.status()["started_at"]) == ("paused", before["started_at"])
    host.ctl("cancel", cancelled)
    os.kill(host.attempt_pid(killed), signal.SIGKILL)
    assert host.wait(cancelled)["state"] == "cancelled"
    assert until(lambda: host.show(killed)["attempts"][0]["error_kind"]) == "attempt_lost"
    assert not alive(int(host.log(killed).split("pid ")[1].split()[0]))
    assert host.wait(late)["error_kind"] == "timeout"
    assert query(host, "SELECT run, version FROM hosts") == [(run[0][0], "2")]
    assert len(builds(host)) == 2
    until(lambda: not any(host.home.records.iterdir()))
    host.ctl("gc")
    assert len(builds(host)) == len(list(host.home.path.glob("bin/*"))) == 1


def test_a_version_that_cannot_take_over_leaves_the_old_one_and_says_why(host, install):
    supervisor = install.start()
    job = gated(host)

    def refusal():
        said = host.ctl("restart", code=2).stderr
        assert "the old version stays" in said and host.status()["version"] == "1"
        return said

    install.add_migration("ALTER TABLE nowhere ADD COLUMN more TEXT")
    assert "no such table: nowhere" in refusal()
    install.edit("phases/publish.py", "\nfrom ", "\nimport a_missing_library\nfrom ")
    assert "a_missing_library" in refusal()
    host.configure(queue="http://127.0.0.1:1", token="made-up-token")
    assert "queue: it cannot change" in refusal()
    host.configure(slots=0)
    assert "slots" in refusal()
    host.configure()
    install.edit("process/messages.py", r"VERSION = \d+", "VERSION = 99")
    assert "too far apart" in refusal()
    install.ruin()
    assert "No such file" in refusal()
    ends_undisturbed(host, job)
    assert supervisor.poll() is None


def test_a_command_that_migrates_the_queue_brings_on_the_restart(host, install):
    supervisor = install.start()
    job = gated(host)
    install.install("2")
    install.add_migration("CREATE TABLE more (id INTEGER)")

    install.ctl("submit", "--wait", "--", "true")

    assert (host.status()["version"], host.status()["pid"]) == ("2", supervisor.pid)
    (host.folder / "go").touch()
    install.ctl("wait", job)
    assert query(host, f"SELECT count(*) FROM attempts WHERE job_id = {job}") == [(1,)]


def test_a_job_that_is_claimed_after_the_files_are_gone_runs_on_the_old_version(
    host, install, make_remote
):
    policy = 'checks = ["true"]\n[[services]]\nname = "a"\nrun = "sleep 600"\nready = "true"\n'
    remote = make_remote({".executor.toml": policy})
    asks = """echo '{"tool_name": "Bash", "tool_input": {"command": "ls"}}' | executor-guard"""
    host.configure(agents.agent_table("any", argv=["sh", "-ec", f"cat > prompt; {asks}"]))
    install.start()
    install.ruin()

    job = host.finish(repo=remote.url, agent="any", prompt="Do the work.", max_attempts=1)

    assert job["state"] == "succeeded", job["error_message"]
    assert job["attempts"][0]["evidence"]["sandboxed"]


def test_a_single_run_leaves_a_job_whose_code_was_replaced_for_the_next_run(host, install, remote):
    host.configure(slots=1)
    first = host.submit(GATED.format(host.folder / "go"))
    second = host.submit("touch new", repo=remote.url, branch="work", max_attempts=1)
    supervisor = install.start("--once")
    host.await_output(first, "ready")
    assert not host.home.builds.exists()
    install.install("2")

    ends_undisturbed(host, first)

    supervisor.wait(60)
    assert "another version was installed" in host.supervisor_log
    assert host.show(second)["state"] == "queued"
    host.once()
    assert host.show(second)["state"] == "succeeded"


def test_a_signal_during_the_exec_is_obeyed_by_the_new_version(host, install):
    supervisor = install.start()
    job = gated(host)
    kills = "import os, sys\nif '--take-over' in sys.argv[-1]: os.kill(os.getpid(), 15)\n"
    install.edit("__init__.py", "__version__ =", f"{kills}__version__ =")

    install.ctl("restart")

    assert supervisor.wait(60) == 0
    assert host.show(job)["attempts"][0]["error_message"] == "The supervisor got SIGTERM."


def test_a_drain_and_an_undelivered_report_outlast_a_restart(host, install):
    supervisor = install.start()
    reported, running = host.submit(GATED.format(host.folder / "first")), gated(host)
    host.await_output(reported, "ready")
    host.ctl("stop", "--no-wait")
    install.edit("supervisor/successor.py", r"    _try_queue\(settings\)\n", "")
    courier = psutil.Process(host.status()["courier_pid"])
    courier.suspend()
    (host.folder / "first").touch()
    until(lambda: len(host.status()["running"]) == 1)

    with closing(control.connect(host.home)) as line:
        line.send({"command": "restart"})
        until(
            lambda: len(builds(host)) == 2 and len(psutil.Process(supervisor.pid).children()) == 2
        )
        assert "restarting" not in host.supervisor_log  # The exchange is still in flight.
        courier.kill()
        assert line.await_message(60)["state"] == "draining"

    ends_undisturbed(host, reported, running)
    assert supervisor.wait(60) == 0


def test_systemd_goes_on_hearing_from_the_same_process(host):
    name = f"executor-test-{os.urandom(8).hex()}"
    host.env |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "60000000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(30)
        supervisor = host.start()
        host.ctl("restart")
        heard = []
        while heard.count("READY=1") < 2 or heard[-1] != "WATCHDOG=1":
            heard.append(manager.recv(4096).decode())
    assert psutil.Process(supervisor.pid).name() == "executor"


def test_a_slot_is_handed_over_with_every_attribute(host):
    lease = Lease(job_id=1, number=2, token="t")
    record = Record(lease=lease, submitted_at=1.0, repo="odd\udcff", boot_id="b")
    slot = Slot(record, host.settings, 5.0, 6.0, needs=frozenset(["git"]))
    slot.started(7)
    slot.renew(8.0, held=True)
    slot.terminate(AttemptError(ErrorKind.CANCELLED))
    slot.step(Instant(9.0, 9.0))

    with (host.folder / "handover").open("w+") as file:
        handover.write(file.fileno(), handover.SavedSlot.of(slot, None, None))
        again = handover.read(file.fileno(), handover.SavedSlot).slot(host.settings)

    assert str(vars(again).pop("reason")) == str(vars(slot).pop("reason"))
    assert vars(again) == vars(slot)
    not_handed_over = {"lease", "settings", "state", "actions"}
    names = {name.lstrip("_") for name in vars(slot)} - not_handed_over
    assert names == set(handover.Followed.__struct_fields__)


def test_a_released_supervisor_is_told_apart_and_the_released_program_cannot_take_over(
    host, install
):
    require_release()
    released = subprocess.Popen([RELEASE / "executor", "run"], env=host.env)
    host.supervisors.append(released)
    until(host.status)
    assert "of version 0.1.0" in host.ctl("restart", code=2).stderr
    host.ctl("stop")
    host.ctl("restart", code=3)

    install.start()
    shutil.copy(RELEASE / "executor", install.root / "bin/executor")

    assert "too old" in host.ctl("restart", code=2).stderr


def test_a_recovery_that_is_under_way_is_adopted(host, install, remote):
    shim, git = host.folder / "tools/git", shutil.which("git")
    held, reached = host.folder / "held", host.folder / "reached"
    shim.parent.mkdir()
    waits = f"while [ -e {held} ]; do touch {reached}; sleep 0.05; done"
    shim.write_text(f'#!/bin/sh\n[ "$1" = --version ] || {waits}\nexec {git} "$@"\n')
    shim.chmod(0o755)
    host.env["PATH"] = f"{shim.parent}:{host.env['PATH']}"
    install.start()
    script = "echo kept > edit; echo ready; sleep 600"
    job = host.submit(script, repo=remote.url, branch="work", max_attempts=1)
    host.await_output(job, "ready")
    held.touch()
    os.kill(host.attempt_pid(job), signal.SIGKILL)
    until(reached.exists)
    recovery = host.attempt_pid(job)

    install.ctl("restart")

    assert host.attempt_pid(job) == recovery
    held.unlink()
    assert host.wait(job)["error_kind"] == "attempt_lost"
    assert "+kept" in host.ctl("diff", job).stdout


def test_a_host_does_not_become_a_version_that_its_server_is_too_old_for(host, install, tmp_path):
    with Server(tmp_path / "server") as server:
        host.configure(queue=server.url, token=server.token("host"))
        install.start()
        install.edit("model/exchange.py", r"PROTOCOL = \d+", "PROTOCOL = 99")
        assert "upgrade the server first" in host.ctl("restart", code=2).stderr
        install.install("2")
        assert "version 2." in host.ctl("restart").stdout
        host.ctl("stop")


def test_jobs_that_need_a_python_that_is_gone_wait_for_the_restart(host, install, remote):
    install.start()
    (host.home.builds / "current/bin/python").unlink()
    job = host.submit("touch new", repo=remote.url, branch="work", max_attempts=1)
    until(lambda: "was removed" in str(host.status()["blocked"]))
    install.install("2")

    install.ctl("restart")

    assert host.wait(job)["state"] == "succeeded"


def test_a_deleted_build_is_made_again_with_no_persons_help(host, install, remote):
    supervisor = install.start()
    for branch in ("before-any-restart", "after-one"):
        until(lambda: not host.status()["blocked"])
        shutil.rmtree(host.home.builds)

        job = host.submit("touch new", repo=remote.url, branch=branch, max_attempts=1)

        assert host.wait(job)["state"] == "succeeded"
    assert supervisor.poll() is None
