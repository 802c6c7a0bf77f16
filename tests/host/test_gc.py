import json
import os
import shutil
import subprocess
import time

import psutil

from executor.host.gc.mirror import MOST_OWN_PACKS, StoredMirror
from executor.process.tree import is_running
from tests.support.remote import git
from tests.support.waiting import until

AT_ONCE = {"keep_jobs": 0.001, "keep_logs": 0.001, "keep_worktrees": 0.001}


def gc(host, *args):
    return json.loads(host.ctl("gc", "--json", *args).stdout)


def job_ids(host):
    with host.queue() as queue:
        return [record.id for record in queue.jobs()]


def mirror_of(host):
    return StoredMirror(next(host.home.repos.iterdir()))


def last_round_was(host, seconds_ago):
    os.utime(host.home.path / "housekeeping.stamp", (time.time() - seconds_ago,) * 2)


def test_unpublished_work_outlasts_all_else_and_goes_only_when_discarded(host, remote):
    remote.commit({"pushed": "1"}, branch="lost")
    work = {"repo": remote.url, "max_attempts": 1}
    lost = host.submit("echo 1 > draft; exit 1", type="resume", branch="lost", **work)
    host.submit("echo 2 > half; exit 1", type="implement", branch="mended", **work)
    host.submit("echo 3 > rest", type="resume", branch="mended", **work)
    host.once()
    assert {"half", "rest"} <= remote.files("mended")
    host.configure(**AT_ONCE)
    mirror = mirror_of(host)
    checkpoint = git(mirror.path, "rev-parse", f"--glob=refs/executor/checkpoints/{lost}-*")

    foreseen = gc(host, "--dry-run")
    assert len(job_ids(host)) == 3
    done = gc(host)
    for kind in ("jobs", "logs", "worktrees", "refs"):
        assert done["freed"][kind] == foreseen["freed"][kind]
    assert [kept["job_id"] for kept in done["kept"]] == job_ids(host) == [lost]
    assert git(mirror.path, "show", f"{checkpoint}:draft") == "1"
    assert not [*host.home.logs.iterdir(), *mirror.worktrees.glob("*/tree")]

    assert gc(host, "--discard", lost)["kept"] == []
    assert git(mirror.path, "cat-file", "-t", checkpoint, check=False) == ""
    host.finish("echo 4 > anew", type="resume", branch="lost", **work)
    assert remote.changed("lost") == {"pushed", "anew"}


def test_a_running_job_keeps_its_files_and_its_mirror_is_not_pruned(host, remote):
    host.configure(**AT_ONCE)
    host.start()
    go = host.folder / "go"
    script = f"echo 1 > new; echo ready; until [ -e '{go}' ]; do sleep 0.05; done"
    job = host.submit(script, type="implement", repo=remote.url)
    host.await_output(job, "ready")
    (host.home.scratch / "99.1").mkdir()
    done = gc(host)
    assert set(done["freed"]) - {"mirrors repacked"} == {"scratch folders"}
    assert "may be using the mirror" in done["kept"][0]["why"]
    go.touch()
    assert host.wait(job)["state"] == "succeeded"


def test_no_attempt_starts_work_during_pruning_and_a_worktree_survives_it(host, remote):
    remote.commit({"gone": "1"}, branch="gone")
    host.start()
    pruned = host.finish("cat gone", repo=remote.url, base="gone")["id"]
    mirror, head = mirror_of(host), remote.head("gone")
    remote.git("branch", "-D", "gone")
    for repository in (mirror.fetched, mirror.path):
        git(repository, "update-ref", "-d", "refs/remotes/origin/gone")
    assert mirror.delete_refs(list(mirror.job_refs()))
    with mirror.blocking_new_attempts() as lock:
        held_up = host.submit("cat README", repo=remote.url, timeout="1s")
        with host.queue() as queue:
            until(lambda: any(attempt.outcome for attempt in queue.get(held_up).attempts))
            queue.cancel([held_up])
        assert host.wait(held_up)["state"] == "cancelled"
        mirror.prune(lock, host.home.free_bytes)
    assert host.show(pruned)["state"] == "succeeded"
    assert "hello" not in host.log(held_up)
    assert git(mirror.path, "cat-file", "-t", head, check=False) == ""
    assert host.finish("cat README; test ! -e gone", repo=remote.url)["state"] == "succeeded"


def test_repacking_merges_the_mirrors_own_packs_and_copies_no_borrowed_one(host, remote):
    host.finish("touch work", repo=remote.url)
    mirror, blobs = mirror_of(host), []
    for number in range(MOST_OWN_PACKS + 1):
        (file := host.folder / "blob").write_text(str(number))
        blobs.append(git(mirror.path, "hash-object", "-w", file))
        pack = ["git", "-C", mirror.path, "pack-objects", "-q", "objects/pack/pack"]
        subprocess.run(pack, input=blobs[-1], text=True, capture_output=True, check=True)
    mirror.repack()
    [index] = mirror.path.glob("objects/pack/*.idx")
    held = git(mirror.path, "verify-pack", "-v", index)
    assert all(blob in held for blob in blobs)
    assert remote.head("main") not in held


def test_a_slow_repack_delays_no_job_and_ends_with_a_killed_courier(host, remote):
    host.finish("true", repo=remote.url)
    shim, pid_file = host.folder / "bin" / "git", host.folder / "repack.pid"
    shim.parent.mkdir()
    shim.write_text(
        f"#!/bin/sh\n[ $1 = repack ] && echo $$ > '{pid_file}' && exec sleep 600\n"
        f'exec {shutil.which("git")} "$@"\n'
    )
    shim.chmod(0o755)
    last_round_was(host, 3700)
    host.start(env=host.env | {"PATH": f"{shim.parent}:{host.env['PATH']}"})
    until(lambda: pid_file.exists() and pid_file.read_text())
    assert host.finish("true", repo=remote.url)["state"] == "succeeded"
    repack = psutil.Process(int(pid_file.read_text()))
    housekeeper = repack.parent()
    housekeeper.parent().kill()
    until(lambda: not is_running(repack.pid) and not is_running(housekeeper.pid))


def test_the_work_of_a_queue_that_was_replaced_is_kept(host, remote):
    host.finish("echo 1 > draft; exit 1", type="implement", repo=remote.url, max_attempts=1)
    for path in host.home.path.glob("queue.db*"):
        path.unlink()
    assert [kept["job_id"] for kept in gc(host)["kept"]] == [1]
    assert mirror_of(host).job_refs()
    gc(host, "--discard", 1)
    assert not mirror_of(host).job_refs()


def test_once_keeps_house_quietly_when_an_hour_has_passed(host):
    host.configure(**AT_ONCE)
    job = host.finish("echo hello")["id"]
    last_round_was(host, 1800)
    host.once()
    assert job_ids(host) == [job]

    def cleared():
        last_round_was(host, 3700)
        done = host.once()
        assert done.stdout + done.stderr == ""
        return not job_ids(host)

    until(cleared)


def test_at_the_floor_claims_pause_status_says_why_and_housekeeping_comes_early(host):
    host.finish("true")
    last_round_was(host, 600)
    stale = host.home.scratch / "99.1"
    stale.mkdir()
    host.configure(min_free_disk=2**50)
    job = host.submit("true")
    host.start()
    until(lambda: not stale.exists())
    assert "lower min_free_disk" in host.ctl("status").stdout
    assert host.show(job)["state"] == "queued"
    host.configure()
    host.ctl("reload")
    assert host.wait(job)["state"] == "succeeded"


def test_pause_holds_claims_and_bad_settings_are_not_reloaded(host):
    assert "No supervisor" in host.ctl("pause", code=3).stderr
    host.start()
    assert "paused" in host.ctl("pause").stdout
    job = host.submit("true")
    host.configure(slots=0)
    assert "old settings stay" in host.ctl("reload", code=2).stderr
    host.configure()
    assert (host.status()["slots"], host.show(job)["state"]) == (4, "queued")
    host.ctl("unpause")
    assert host.wait(job)["state"] == "succeeded"
