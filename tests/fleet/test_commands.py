import json
import subprocess
from contextlib import contextmanager

from tests.support.host import BIN, sh
from tests.support.waiting import until


@contextmanager
def running(desk, *args):
    """A command, and a function that gives its output so far."""
    path = desk.folder / f"{args[0]}.out"
    with path.open("w") as out:
        argv = [BIN / "executor-ctl", *map(str, args)]
        process = subprocess.Popen(argv, env=desk.env, stdout=out, stderr=out)
    try:
        yield process, path.read_text
    finally:
        process.kill()
        process.wait()


def hosts(desk):
    return {host["name"]: host for host in json.loads(desk.ctl("hosts", "--json").stdout)}


def test_job_commands_work_from_a_machine_that_shares_nothing_with_the_host(fleet):
    desk, host = fleet.desk(), fleet.machine("a")
    host.start()
    job = desk.submit("echo begun; exec sleep 600")
    with running(desk, "logs", "-f", job) as (logs, output):
        until(lambda: "begun" in output())
        desk.ctl("cancel", job)
        assert logs.wait(60) == 0
    assert "cancelled" in desk.ctl("wait", job, code=1).stderr
    assert "cancelled" in desk.ctl("watch", job).stdout

    done = desk.run("executor", "exec", "--", *sh("seq 1000000"))
    assert "".join(f"{n}\n" for n in range(1, 1_000_001)) in done.stdout
    assert desk.ctl("logs", job + 1).stdout == done.stdout == host.log(job + 1)
    assert not desk.home.database.exists()


def test_followers_sit_out_a_restart_of_the_server(fleet, tmp_path):
    desk, host = fleet.desk(), fleet.machine("a")
    host.start()
    script = f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo ended"
    with running(desk, "submit", "--wait", "--", *sh(script)) as (wait, waited):
        job = until(lambda: [word for word in waited().split() if word.isdigit()])[0]
        with running(desk, "logs", "-f", job) as (logs, output):
            until(lambda: "begun\n" in output())
            fleet.server.kill()
            until(lambda: "Still trying" in output() and "Still trying" in waited())
            (tmp_path / "go").touch()
            fleet.server.start()
            assert (logs.wait(60), wait.wait(60)) == (0, 0)
            assert (output().count("begun\n"), output().count("ended\n")) == (1, 1)


def test_labels_choose_the_host_and_a_drain_lets_it_finish_its_work(fleet, tmp_path):
    desk, plain, gpu = fleet.desk(), fleet.machine("plain"), fleet.machine("big", labels=["gpu"])
    job = desk.submit(f"echo on; until [ -e {tmp_path}/go ]; do sleep 0.05; done", requires=["gpu"])
    plain.start()
    assert desk.wait(desk.submit("true"))["attempts"][0]["host"] == "plain"
    assert desk.show(job)["state"] == "queued"
    supervisor = gpu.start()
    gpu.await_output(job, "on\n")
    assert hosts(desk)["big"]["running"] == [job]
    assert "label:gpu" in desk.ctl("hosts").stdout
    assert "nobody" in desk.ctl("drain", "nobody", code=2).stderr

    with running(desk, "drain", "big") as (drain, _):
        until(lambda: gpu.status()["state"] == "draining")
        later = desk.submit("true", requires=["gpu"])
        assert drain.poll() is None
        (tmp_path / "go").touch()
        assert (drain.wait(60), supervisor.wait(60)) == (0, 0)
    assert (desk.show(job)["state"], desk.show(later)["state"]) == ("succeeded", "queued")
    assert {n: h["state"] for n, h in hosts(desk).items()} == {"big": "stopped", "plain": "running"}
    gpu.start()
    assert desk.wait(later)["state"] == "succeeded"
