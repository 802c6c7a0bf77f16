import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from executor.attempt.record import read_record
from tests.support.server import Server
from tests.support.waiting import until

LARGE = "head -c {}000000 /dev/urandom > large"


def used(host):
    return sum(path.lstat().st_size for path in host.home.repos.rglob("*"))


def test_a_checkpoint_takes_one_copy_of_a_large_file(host, disk, remote):
    job = host.finish(LARGE.format(35), repo=remote.url)
    assert job["state"] == "succeeded"
    assert job["attempts"][0]["evidence"]["checkpoint"]


def test_a_file_with_no_room_for_its_checkpoint_leaves_no_copy_and_stops_no_job(host, disk, remote):
    assert host.finish(LARGE.format(45), repo=remote.url)["state"] == "succeeded"
    assert used(host) < 46_000_000
    assert host.finish("true", repo=remote.url)["state"] == "succeeded"

    host.configure(min_free_disk="60MB")
    assert "gc --discard 1" in host.ctl("gc").stdout
    host.configure(min_free_disk="60MB", keep_jobs="1s")
    until(lambda: "gc --discard 1" not in host.ctl("gc").stdout)
    assert host.finish("true", repo=remote.url)["state"] == "succeeded"


def test_a_shortage_of_disk_names_what_a_command_left_and_deletes_none_of_it(host, remote):
    job = host.finish(LARGE.format(3), repo=remote.url)["id"]
    host.configure(min_free_disk="900TB")
    os.utime(host.home.path / "housekeeping.stamp", (0, 0))
    host.start()
    until(lambda: f"work is kept: job {job}." in host.supervisor_log)

    assert "succeeded, and left 2 MiB" in host.ctl("gc").stdout
    host.ctl("checkout", job, host.folder / "kept")
    assert (host.folder / "kept/large").stat().st_size == 3_000_000

    host.ctl("gc", "--discard", job)
    assert "was discarded" in host.ctl("checkout", job, host.folder / "gone", code=1).stderr


def test_a_full_disk_still_takes_a_report_and_gc_frees_it(host, disk, remote):
    failed = host.finish(f"{LARGE.format(12)}; false", repo=remote.url, branch="b", max_attempts=1)
    go = host.folder / "go"
    job = host.submit(f"echo waits; until [ -e {go} ]; do sleep 0.05; done")
    host.start()
    host.await_output(job, "waits")
    disk.fill()
    go.touch()
    assert host.wait(job)["state"] == "succeeded"

    host.close()
    disk.fill()
    host.ctl("gc", "--discard", failed["id"])
    assert used(host) < 1_000_000


def empty(*patterns, content=b""):
    def damage(root):
        paths = [path for pattern in patterns for path in root.glob(pattern) if path.is_file()]
        assert paths
        for path in paths:
            path.unlink()
            path.write_bytes(content)

    return damage


DAMAGE = {
    "refs": empty("**/refs/remotes/origin/main", "mirror.git/refs/executor/*/*"),
    "the checkpoint's ref": empty("mirror.git/refs/executor/checkpoints/*"),
    "packs": empty("published/*/objects/pack/*.pack"),
    "config and HEAD": empty("mirror.git/config", "published/*/HEAD", "**/info/alternates"),
    "garbled config": empty("mirror.git/config", content=b"[[ fsync = committed"),
    "what was fetched": lambda root: shutil.rmtree(root / "published"),
    "an idle worktree": empty("worktrees/1/git/index"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_mirror_is_repaired_and_keeps_its_checkpoints(host, remote, damage):
    script = "if [ -e draft ]; then touch more; else echo 1 > draft; false; fi"
    job = host.finish(script, repo=remote.url, branch="b", max_attempts=1, resumable=True)["id"]
    DAMAGE[damage](next(host.home.repos.iterdir()))

    host.ctl("retry", job)
    host.once()

    shown = host.show(job)
    assert shown["state"] == "succeeded", shown["error_message"]
    assert {each["error_kind"] for each in shown["attempts"][1:]} <= {None, "host_fault"}
    assert remote.changed("b") == {"draft", "more"}


def test_a_checkpoint_that_cannot_be_read_gives_way_to_the_one_before(host, remote):
    script = 'echo "try $EXECUTOR_ATTEMPT" > "f$EXECUTOR_ATTEMPT"; [ "$EXECUTOR_ATTEMPT" -gt 2 ]'
    job = host.finish(script, repo=remote.url, branch="b", max_attempts=2, resumable=True)["id"]
    (remote.clone / "f2").write_text("try 2\n")
    blob = remote.git("hash-object", remote.clone / "f2")
    empty(f"*/mirror.git/objects/{blob[:2]}/{blob[2:]}")(host.home.repos)

    host.ctl("retry", job)
    host.once()

    shown = host.show(job)
    assert shown["state"] == "succeeded", shown["error_message"]
    assert remote.changed("b") == {"f1", f"f{len(shown['attempts'])}"}


def test_deleted_folders_are_made_again_and_a_running_job_keeps_its_log(host):
    go = host.folder / "go"
    job = host.submit(f"echo early; until [ -e {go} ]; do sleep 0.05; done; echo late")
    host.start()
    host.await_output(job, "early")
    for folder in (host.home.logs, host.home.records):
        shutil.rmtree(folder)
    go.touch()
    until(lambda: not host.status()["running"])

    assert host.log(job) == "early\nlate\n"
    assert host.wait(job)["state"] == "succeeded"


@pytest.mark.parametrize("what", ["home", "queue", "content"])
def test_a_supervisor_whose_home_or_queue_is_gone_stops_and_says_so(host, what):
    host.configure(heartbeat="0.2s")
    supervisor = host.start()
    host.finish("true")
    if what == "home":
        shutil.rmtree(host.home.path)
    elif what == "queue":
        host.home.database.unlink()
    else:
        host.home.database.write_bytes(b"")

    assert supervisor.wait(30) == 2
    assert ("is empty" if what == "content" else "deleted") in host.supervisor_log


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_server_whose_queue_is_gone_stops_and_says_so(tmp_path, is_deleted):
    with Server(tmp_path) as server:
        database = server.settings.home / "queue.db"
        database.unlink() if is_deleted else database.write_bytes(b"")
        # Hosts must take it for an outage, and a stranger must not learn the path.
        with suppress(requests.ConnectionError):
            assert requests.get(f"{server.url}/healthz").status_code == 503

        assert server.process.wait(30) == 2
    assert ("deleted" if is_deleted else "is empty") in server.log.read_text()
    assert "Traceback" not in server.log.read_text()


def test_an_emptied_queue_is_not_taken_for_a_new_one(host):
    host.submit("true")
    host.home.database.write_bytes(b"")
    assert "Restore it from a backup" in host.ctl("list", code=2).stderr
    host.home.database.unlink()
    assert host.finish("true")["id"] == 1


def test_a_record_grows_in_step_with_the_checks(host):
    go = host.folder / "go"
    checks = [{"name": f"c{n}", "run": "seq 2000; false"} for n in range(200)]
    checks[-1]["run"] = f"touch {go}.asked; until [ -e {go} ]; do sleep 0.05; done"
    job = host.submit("true", checks=checks, max_attempts=1)
    host.start()
    until(go.with_suffix(".asked").exists, timeout=120)

    counters = Path(f"/proc/{host.attempt_pid(job)}/io").read_text().split()
    path = host.home.records / f"{job}.1.jsonl"
    until(lambda: read_record(path).outcome.evidence.verification.checks[-2].failed)
    results = read_record(path).outcome.evidence.verification.checks
    go.touch()

    assert int(counters[counters.index("wchar:") + 1]) < 200 * 60_000
    assert all(each.failed and "\n2000" in each.output_tail for each in results[:-1])
    assert host.wait(job)["error_kind"] == "check_failed"


def test_unsaved_work_is_rescued_from_a_worktree_whose_index_is_garbled(host, remote):
    script = "[ -e draft ] && exit; touch draft; echo waits; sleep 600"
    job = host.submit(script, repo=remote.url, branch="b", resumable=True)
    host.start()
    host.await_output(job, "waits")
    empty("*/worktrees/1/git/index", content=b"garbled" * 20)(host.home.repos)
    os.kill(host.attempt_pid(job), signal.SIGKILL)

    assert host.wait(job)["state"] == "succeeded"
    assert remote.changed("b") == {"draft"}
