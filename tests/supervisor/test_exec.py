import os
import signal

from tests.support.children import SLEEPER, STUBBORN, ending, gated
from tests.support.host import sh
from tests.support.processes import alive
from tests.support.waiting import until


def await_worker(process):
    return int(process.stdout.readline().removeprefix("ready "))


def test_exec_alone_runs_only_its_own_job_and_leaves_no_supervisor(host):
    other = host.submit("true")
    done = host.run("executor", "exec", "--", *sh("echo out; exit 5"), code=1)
    assert done.stdout == "out\n"
    assert "status 5" in done.stderr
    assert host.show(other)["attempts"] == []
    assert host.status() is None


def test_exec_uses_a_running_supervisor_and_leaves_it_running(host):
    supervisor = host.start()
    done = host.run("executor", "exec", "--", *sh("grep PPid /proc/$PPID/status"))
    assert int(done.stdout.split()[1]) == supervisor.pid
    assert host.status()["state"] == "running"


def test_two_at_once_share_a_supervisor_that_outlasts_the_first(host, spawn, tmp_path):
    gates = [tmp_path / "first", tmp_path / "second"]
    both = [spawn("executor", "exec", "--", *sh(gated(gate))) for gate in gates]
    for process in both:
        await_worker(process)
    assert len(host.status()["running"]) == 2
    for gate, process in zip(gates, both, strict=True):
        gate.touch()
        assert process.wait() == 0
    assert host.status() is None


def test_ctrl_c_cancels_the_job(host, spawn):
    process = spawn("executor", "exec", "--", *sh(SLEEPER))
    worker = await_worker(process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert ending(host.show(1)) == ("cancelled", "killed", "cancelled")
    assert not alive(worker)


def test_a_second_ctrl_c_does_not_wait_out_the_grace(host, spawn):
    host.configure(grace="1m")
    host.start()
    process = spawn("executor", "exec", "--", *sh(STUBBORN))
    worker = await_worker(process)
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "TERM\n"
    next(line for line in process.stderr if "Cancelling" in line)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert alive(worker)
    os.kill(worker, signal.SIGKILL)
    assert host.wait(1)["state"] == "cancelled"


def test_the_job_of_a_killed_exec_goes_on_and_holds_up_no_other(host, spawn, tmp_path):
    process = spawn("executor", "exec", "--", *sh(gated(tmp_path / "go")))
    await_worker(process)
    supervisor = host.status()["pid"]
    process.kill()
    host.run("executor", "exec", "--", "true", timeout=30)
    (tmp_path / "go").touch()
    until(lambda: not alive(supervisor))
    assert host.show(1)["state"] == "succeeded"
