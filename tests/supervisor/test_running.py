import json
import sys

from executor.config.home import Home
from tests.support.children import SLEEPER, gated, ready


def test_once_is_quiet_keeps_to_max_jobs_and_tells_of_failures(host):
    jobs = [host.submit(script) for script in ("true", "true", "exit 9")]
    done = host.once("--max-jobs", 2)
    assert (done.stdout, done.stderr) == ("", "")
    assert [host.show(job_id)["state"] for job_id in jobs] == ["succeeded", "succeeded", "queued"]
    assert "status 9" in host.once().stderr


def test_a_second_supervisor_leaves_the_first_alone(host):
    first = host.start()
    done = host.once()
    assert (done.stdout, done.stderr) == ("", "")
    assert f"pid {first.pid}" in host.run("executor", "run", code=1).stderr
    assert host.status()["pid"] == first.pid
    assert host.finish("true")["state"] == "succeeded"


def test_a_submit_wakes_an_idle_supervisor(host):
    host.configure(heartbeat="1h", lease="10h")
    host.start()
    for _ in range(2):
        host.ctl("submit", "--wait", "--", "true", timeout=60)


def test_status_shows_the_slots_and_no_more_run_than_there_are(host):
    assert json.loads(host.ctl("status", "--json", code=3).stdout)["supervisor"] is None
    first, _ = host.submit(SLEEPER), host.submit(SLEEPER)
    supervisor = host.start("--slots", 1)
    ready(host, first)
    status = json.loads(host.ctl("status", "--json").stdout)
    assert status["supervisor"]["pid"] == supervisor.pid
    assert [slot["job_id"] for slot in status["supervisor"]["running"]] == [first]
    assert (status["queue"]["running"], status["queue"]["queued"]) == (1, 1)
    assert "1 of 1 in use" in host.ctl("status").stdout


def test_logs_wait_and_retry_follow_a_live_job(host, spawn, tmp_path):
    host.configure(heartbeat="1h", lease="10h")
    host.start()
    script = f"{gated(tmp_path / 'go')}; echo try $EXECUTOR_ATTEMPT; [ $EXECUTOR_ATTEMPT = 3 ]"
    job_id = host.submit(script, max_attempts=2)
    worker = ready(host, job_id)
    logs = spawn("executor-ctl", "logs", "-f", job_id)
    assert logs.stdout.readline() == f"ready {worker}\n"
    host.ctl("wait", job_id, "--timeout", 0.05, code=124)
    (tmp_path / "go").touch()
    host.ctl("wait", job_id, code=1)
    assert [line for line in logs.stdout if line.startswith("try")] == ["try 1\n", "try 2\n"]
    assert logs.wait() == 0
    host.ctl("retry", job_id)
    host.ctl("wait", job_id)


def test_a_home_may_be_far_longer_than_a_socket_address(host):
    host.home = Home(host.folder.joinpath(*["long name " * 10] * 3, "home"))
    host.env["EXECUTOR_HOME"] = str(host.home.path)
    supervisor = host.start()
    assert host.run("executor", "exec", "--", "echo", "hello").stdout == "hello\n"
    host.ctl("stop")
    assert supervisor.poll() == 0


def test_plain_commands_leave_the_supervisor_lean(host):
    host.configure('[repos.app]\nurl = "/srv/app.git"\nchecks = [{run = "true"}]\n')
    job_id = host.submit("true", checks=["true"])
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from executor.cli.host import main; main()"
    )
    modules = set(host.run(sys.executable, "-c", code, "run", "--once").stdout.split())
    assert host.show(job_id)["state"] == "succeeded"
    assert "executor.jobs.command" in modules
    assert not modules & {"pydantic", "pydantic_core", "filelock", "rich", "sqlite3", "hashlib"}
    assert not modules & {"click", "dill", "psutil", "executor.sandbox.view"}
