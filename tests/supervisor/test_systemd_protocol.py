import json
import os
import signal
import socket
import subprocess
from datetime import datetime

import pytest

from tests.support.host import BIN
from tests.support.waiting import until


class Manager:
    """The receiving end of sd_notify(3)."""

    def __init__(self, sock):
        self.sock, self.heard = sock, []

    def expect(self, message):
        while self.heard[-1:] != [message]:
            self.heard.append(self.sock.recv(4096).decode())


@pytest.fixture(params=["path", "abstract"])
def manager(request, host, tmp_path_factory):
    name = f"executor-test-{os.urandom(8).hex()}"
    path = str(tmp_path_factory.mktemp("n") / "s")
    bound, announced = (path, path) if request.param == "path" else (f"\0{name}", f"@{name}")
    host.env |= {"NOTIFY_SOCKET": announced, "WATCHDOG_USEC": "300000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(bound)
        sock.settimeout(30)
        yield Manager(sock)


def test_systemd_hears_of_readiness_and_a_drain_and_never_from_a_job(host, manager):
    host.configure(pass_env=["NOTIFY_SOCKET", "WATCHDOG_USEC"])
    job = host.submit(f"env; echo listed; until [ -e {host.folder}/go ]; do sleep 0.02; done")
    supervisor = host.start()
    manager.expect("STATUS=Running: 1 of 4 slots in use.")
    host.await_output(job, "listed")
    host.ctl("stop", "--no-wait")
    manager.expect("STATUS=Draining: 1 of 4 slots in use.")
    manager.expect("WATCHDOG=1")
    (host.folder / "go").touch()
    assert supervisor.wait(30) == 0
    assert manager.heard[0] == "READY=1" and "STOPPING=1" not in manager.heard
    assert "NOTIFY_SOCKET" not in host.log(job) and "WATCHDOG" not in host.log(job)


@pytest.mark.parametrize("manager", ["path"], indirect=True)
@pytest.mark.parametrize("variable", [{"WATCHDOG_PID": "1"}, {"WATCHDOG_USEC": "soon"}])
def test_a_watchdog_that_is_not_ours_is_not_fed(host, manager, variable):
    host.env |= variable
    host.once()
    manager.expect("STATUS=Running: 0 of 4 slots in use.")
    assert manager.heard == ["READY=1", "STATUS=Running: 0 of 4 slots in use."]


def test_a_notify_socket_that_is_gone_stops_no_job(host):
    host.env["NOTIFY_SOCKET"] = str(host.folder / "gone")
    assert host.finish("true")["state"] == "succeeded"


def journal_of(host):
    with (host.folder / "journal").open("w+") as stream:
        status = os.fstat(stream.fileno())
        env = host.env | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run([BIN / "executor", "run", "--once"], env=env, stderr=stream, check=True)
        stream.seek(0)
        return stream.read().splitlines()


def test_the_journal_gets_a_priority_and_no_time_even_from_a_one_shot_run(host):
    good, bad = host.submit("true"), host.submit("false", max_attempts=1)
    lines = journal_of(host)
    assert f"<6>job {good}: attempt 1 succeeded" in lines
    assert any(line.startswith(f"<4>job {bad}: attempt 1 ended with worker_") for line in lines)


def test_json_in_the_journal_keeps_its_priority(host):
    host.configure(log_format="json")
    last = journal_of(host)[-1]
    assert (last[:3], json.loads(last[3:])["message"]) == ("<6>", "stopped")


def test_json_logs_name_the_job_and_an_inherited_journal_variable_changes_nothing(host):
    host.configure(log_format="json")
    host.env["JOURNAL_STREAM"] = "1:1"
    job = host.submit("false", max_attempts=1)
    line = json.loads(host.once().stderr)
    assert datetime.fromisoformat(line.pop("time")).tzinfo
    assert "worker_failed" in line.pop("message")
    assert line == {"level": "warning", "job_id": job, "attempt": 1, "error_kind": "worker_failed"}


def test_limits_that_cannot_hold_are_warned_of_at_start_and_on_reload(host):
    host.configure(cgroup="off", memory_limit="1GB")
    supervisor = host.start()
    assert "the memory limits are not in force" in host.supervisor_log
    host.configure(cgroup="off", process_limit=10)
    supervisor.send_signal(signal.SIGHUP)
    until(lambda: "the pids limits are not in force" in host.supervisor_log)
