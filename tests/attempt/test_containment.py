import os
import signal
import subprocess

import psutil

from executor.attempt.record import read_record
from tests.support.children import DAEMONS, SLEEPER, ending, gated, ready
from tests.support.processes import alive
from tests.support.waiting import until


def test_daemons_that_hold_the_pipes_are_swept_and_a_stranger_is_not(host):
    host.configure(slots=8, grace=0.3)
    jobs = {name: host.submit(script) for name, script in DAEMONS.items()}
    stranger = subprocess.Popen(["sleep", "600"])
    host.once()
    assert stranger.poll() is None
    stranger.kill()
    stranger.wait()
    for name, job_id in jobs.items():
        job = host.show(job_id)
        cleanup = job["attempts"][0]["evidence"]["cleanup"]
        assert (job["state"], cleanup["verdict"]) == ("succeeded", "confirmed"), name
        assert cleanup["killed"] >= 1, name
        assert not alive(ready(host, job_id)), name


def test_the_sweep_comes_before_the_checks_and_again_after_them(host):
    checks = ["! kill -0 $(cut -d' ' -f2 daemon)", DAEMONS["plain"]]
    job = host.finish(DAEMONS["plain"] + " >daemon", checks=checks)
    assert job["state"] == "succeeded"
    assert job["attempts"][0]["evidence"]["cleanup"]["killed"] >= 2
    assert not alive(ready(host, job["id"]))


def test_a_job_that_signals_its_whole_group_harms_only_itself(host, tmp_path):
    supervisor = host.start()
    neighbour = host.submit(gated(tmp_path / "go"))
    ready(host, neighbour)
    for number in (signal.SIGTERM, signal.SIGKILL):
        job = host.finish(f"kill -{number:d} 0")
        assert ending(job) == ("failed", "crashed", "worker_failed")
        assert job["attempts"][0]["exit_code"] == -number
    (tmp_path / "go").touch()
    assert host.wait(neighbour)["state"] == "succeeded"
    assert supervisor.poll() is None


def test_each_attempt_has_its_own_token_on_disk_before_its_worker_starts(host):
    script = (
        'grep -qF "$EXECUTOR_OWNERSHIP_TOKEN" "$RECORDS/$EXECUTOR_JOB_ID.$EXECUTOR_ATTEMPT.jsonl";'
        'echo "token $EXECUTOR_OWNERSHIP_TOKEN"; false'
    )
    job_id = host.finish(script, env={"RECORDS": str(host.home.records)}, max_attempts=2)["id"]
    first, second = (host.log(job_id, number).split()[1] for number in (1, 2))
    assert first != second
    assert len(first) == len(second) == 32
    assert not list(host.home.records.iterdir())


def test_the_record_names_the_worker_and_a_killed_attempt_takes_it_along(host):
    host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    record = host.home.records / f"{job_id}.1.jsonl"
    until(lambda: worker in [process.pid for process in read_record(record).processes])
    os.kill(host.attempt_pid(job_id), signal.SIGKILL)
    assert ending(host.wait(job_id)) == ("failed", "lost", "attempt_lost")
    assert not alive(worker)


def test_a_flood_of_output_and_an_unread_prompt_cost_the_attempt_no_memory(host):
    host.configure(max_log_size=100_000)
    supervisor = host.start()
    script = "echo first; head -c300000000 /dev/zero; echo; grep VmHWM /proc/$PPID/status"
    job = host.finish(script, type="command", prompt="p" * 1_000_000)
    log = host.log(job["id"])
    assert job["state"] == "succeeded"
    assert log.startswith("first\n")
    assert "bytes are left out here" in log
    assert len(log) <= 100_000
    peak = int(log.split()[-2]) * 1024
    assert peak < psutil.Process(supervisor.pid).memory_info().rss + 50_000_000
