import os
import signal
import sqlite3
from contextlib import closing, suppress

import psutil
from msgspec.structs import asdict

from executor.attempt.record import read_record
from tests.support.children import (
    DEAF,
    LEFTOVERS,
    SLEEPER,
    Leftovers,
    daemon,
    ending,
    gated,
    python,
    ready,
)
from tests.support.processes import alive
from tests.support.waiting import until

ONLY_AT_FIRST = "[ $EXECUTOR_ATTEMPT = 1 ] || exit 0\n"


def kill_together(supervisor, *forks):
    """Frozen first, so that neither can act on the other's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in (*forks, supervisor.pid):
            os.kill(pid, number)
    supervisor.wait()
    until(lambda: not any(map(alive, forks)))


def record_of(host, job_id):
    return read_record(host.home.records / f"{job_id}.1.jsonl")


def test_a_job_killed_with_its_supervisor_mid_edit_continues_with_every_edit(host, make_remote):
    host.configure(lease="10h")
    remote = make_remote({"edited": "old\n", "deleted": "old\n"})
    script = """
        if [ $EXECUTOR_ATTEMPT = 2 ]; then echo two >continued; git add -A; exit; fi
        echo one >committed; git add -A; git commit -qm 'First part'
        echo one >staged; git add staged
        echo one >edited; echo one >untracked; rm deleted
        touch "$(git rev-parse --git-dir)/index.lock"
    """
    supervisor = host.start()
    job_id = host.submit(
        script + SLEEPER, repo=remote.url, branch="work", max_attempts=1, resumable=True
    )
    worker = ready(host, job_id)
    kill_together(supervisor, host.attempt_pid(job_id))
    assert alive(worker)
    host.once()
    assert not alive(worker)
    job = host.show(job_id)
    assert ending(job, 0) == ("succeeded", "lost", "shutdown")
    assert job["attempts"][0]["evidence"]["cleanup"]["verdict"] == "unconfirmed"
    written = {"committed": "one", "staged": "one", "edited": "one", "untracked": "one"}
    written["continued"] = "two"
    assert {name: remote.read("work", name) for name in remote.files("work")} == written
    assert "First part" in remote.git("log", "--format=%s", "work")


def test_recovery_ends_leftovers_that_no_record_names_before_any_claim(host, tmp_path):
    host.configure(grace=0.2)
    kinds = LEFTOVERS | {"no environment and no parent": "env -i sleep 600 &"}
    leftovers = Leftovers(tmp_path / "leftovers", kinds)
    script = f"{gated(tmp_path / 'go')}; exec >/dev/null\n{leftovers.script}"
    supervisor = host.start()
    job_id = host.submit(f"{script}touch {tmp_path}/started; sleep 600")
    ready(host, job_id)
    kill_together(supervisor, host.attempt_pid(job_id))
    (tmp_path / "go").touch()
    until((tmp_path / "started").exists)
    assert leftovers.surviving() == list(kinds)
    later = host.submit(f'for lock in {tmp_path}/leftovers/*; do flock -n "$lock" true; done')
    host.once()
    assert leftovers.surviving() == []
    assert host.show(later)["state"] == "succeeded"


def test_recovery_spares_a_recycled_pid_and_another_homes_job(make_host):
    ours, theirs = make_host(), make_host()
    theirs.start()
    their_worker = ready(theirs, theirs.submit(SLEEPER))
    supervisor = ours.start()
    job_id = ours.submit(SLEEPER)
    worker = ready(ours, job_id)
    kill_together(supervisor, ours.attempt_pid(job_id))
    record = record_of(ours, job_id)
    record.attempt = record.attempt._replace(pid=their_worker)
    record.processes = [record.attempt]
    record.save(ours.home)
    ours.once()
    assert not alive(worker)
    assert alive(their_worker)


def test_a_recovery_that_is_cut_short_leaves_no_second_one_running(host, remote):
    host.configure(grace="1h")
    supervisor = host.start()
    script = f"{ONLY_AT_FIRST}touch edit; {daemon(DEAF)}; sleep 600"
    job_id = host.submit(script, repo=remote.url, branch="work", resumable=True)
    ready(host, job_id)
    kill_together(supervisor, host.attempt_pid(job_id))
    second = host.start()
    recovery = until(lambda: host.attempt_pid(job_id))
    second.kill()
    until(lambda: not alive(recovery), 10, "the recovery to end with its supervisor")
    host.configure(grace=0.1)
    host.once()
    assert remote.changed("work") == {"edit"}


def test_a_job_whose_recovery_keeps_dying_is_not_run_beside_its_old_worker(host, tmp_path):
    host.configure(grace="1h")
    supervisor = host.start()
    leftovers = Leftovers(tmp_path / "leftovers", {"deaf": daemon(DEAF)})
    job_id = host.submit(f"{ONLY_AT_FIRST}{leftovers.script}sleep 600", max_attempts=2)
    ready(host, job_id)
    kill_together(supervisor, host.attempt_pid(job_id))
    host.start()

    def kill_recovery():
        for slot in host.status()["running"]:
            if slot["attempt"] == 1 and slot["pid"]:
                with suppress(ProcessLookupError):
                    os.kill(slot["pid"], signal.SIGKILL)
        return host.show(job_id)["attempts"][0]["finished_at"]

    until(kill_recovery)
    until(lambda: not leftovers.surviving(), 10, "the old worker to die")


def test_a_frozen_attempt_of_a_dead_supervisor_is_woken_to_report_for_itself(host):
    supervisor = host.start()
    job_id = host.submit(SLEEPER)
    worker = ready(host, job_id)
    os.kill(host.attempt_pid(job_id), signal.SIGSTOP)
    supervisor.kill()
    supervisor.wait()
    host.once()
    assert not alive(worker)
    assert ending(host.show(job_id)) == ("failed", "killed", "shutdown")


def test_a_report_outlasts_an_outage_and_a_crash_and_may_be_sent_twice(host, tmp_path):
    supervisor = host.start()
    job_id = host.submit(gated(tmp_path / "go"))
    ready(host, job_id)
    path = host.home.records / f"{job_id}.1.jsonl"
    with closing(sqlite3.connect(host.home.database)) as database:
        database.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        until(lambda: record_of(host, job_id).finished and not host.status()["running"])
        supervisor.send_signal(signal.SIGSTOP)
        kill_together(supervisor, *(c.pid for c in psutil.Process(supervisor.pid).children()))
    report = path.read_bytes()
    assert host.show(job_id)["state"] == "running"
    host.once()
    accepted = host.show(job_id)
    assert (ending(accepted), len(accepted["attempts"])) == (("succeeded", "clean_exit", None), 1)
    path.write_bytes(report + b'\n{"lease": {"job_')
    host.once()
    assert host.show(job_id) == accepted
    assert not path.exists()


def test_a_job_is_not_started_again_while_its_lost_attempt_still_runs(host, tmp_path):
    host.configure(heartbeat=0.1)
    host.start()
    (lock := tmp_path / "lock").touch()
    script = f"exec 9<{lock}; flock -n 9; {ONLY_AT_FIRST}trap '' TERM; {SLEEPER}"
    job_id = host.submit(script, max_attempts=2)
    ready(host, job_id)
    with closing(sqlite3.connect(host.home.database)) as database, database:
        database.execute("UPDATE attempts SET status = 'expired'")
        database.execute("UPDATE jobs SET state = 'queued', gate = 'open'")
    assert ending(host.wait(job_id)) == ("succeeded", "clean_exit", None)


def test_evidence_has_the_memory_and_cpu_time_of_all_processes_however_it_ends(host):
    host.start()
    work = "held = b'x' * 60_000_000\nwhile time.process_time() < 0.3: pass"
    job_id = host.submit(f"{daemon(work)} >/dev/null; {daemon(work)}; sleep 600")
    ready(host, job_id)

    def measured(usage):
        return 120e6 < (usage["peak_memory"] or 0) < 250e6 and 0.5 < usage["cpu_seconds"] < 10

    until(lambda: measured(asdict(record_of(host, job_id).outcome.evidence.usage)))
    os.kill(host.attempt_pid(job_id), signal.SIGKILL)
    assert measured(host.wait(job_id)["attempts"][0]["evidence"]["usage"])
    job = host.finish(python("held = b'x' * 130_000_000\nwhile time.process_time() < 0.6: pass"))
    assert measured(job["attempts"][0]["evidence"]["usage"])
