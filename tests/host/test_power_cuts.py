import os
import subprocess

import pytest

from tests.support.host import BIN
from tests.support.processes import end_leftovers
from tests.support.remote import git
from tests.support.waiting import until

ASIDE = "refs/set-aside/before-reboot"


def cut_and_run(host, disk):
    disk.cut_power(*(each.pid for each in host.supervisors))
    while host.supervisors:
        host.supervisors.pop().wait()
    end_leftovers()
    done = subprocess.run(disk.booted(BIN / "executor", "run", "--once"), env=host.env)
    assert done.returncode == 0


def twice(first, second):
    """A script that does one thing and waits, and the other when it is run again."""
    return f'if [ "$EXECUTOR_ATTEMPT" = 1 ]; then {first}; echo waits; sleep 600; else {second}; fi'


@pytest.mark.parametrize("sandbox", ["off", "all"])
def test_a_cut_costs_what_came_after_the_checkpoint_and_trusts_no_file(host, disk, remote, sandbox):
    host.configure(min_free_disk="10MB", sandbox=sandbox)
    first = "echo 1 > a; git add a; git commit -qm A; echo 2 > b; echo ready; "
    first += "until [ -e go ]; do sleep 0.05; done; echo new > README; echo 3 > c; sync c"
    second = f'grep "went down" "$EXECUTOR_PROMPT_FILE"; git show {ASIDE}:c > from-aside'
    job = host.submit(twice(first, second), repo=remote.url, branch="b", resumable=True)
    host.start()
    host.await_output(job, "ready")
    assert "+++ b/b" in host.ctl("diff", job).stdout
    next(host.home.repos.glob("*/worktrees/*/tree")).joinpath("go").touch()
    host.await_output(job, "waits")

    cut_and_run(host, disk)

    assert host.show(job)["state"] == "succeeded", host.show(job)
    published = {name: remote.read("b", name) for name in remote.files("b")}
    assert published == {"README": "hello", "a": "1", "b": "2", "from-aside": "3"}


def test_a_cut_in_a_repositorys_first_job_publishes_no_emptied_file(host, disk, remote):
    script = twice("echo new > README; touch mark; sync mark", "touch done")
    job = host.submit(script, repo=remote.url, branch="b", resumable=True)
    host.start()
    host.await_output(job, "waits")

    cut_and_run(host, disk)

    assert host.show(job)["state"] == "succeeded", host.show(job)
    assert remote.changed("b") == {"done"}


def test_what_the_queue_was_told_outlasts_a_cut_and_no_warm_worktree_does(host, disk, remote):
    host.start()
    script = 'echo 1 > draft; head -c 2M /dev/urandom > big; echo x >"$EXECUTOR_ARTIFACTS/a"; false'
    failed = host.finish(script, repo=remote.url, branch="b", max_attempts=1)["id"]
    host.ctl("pause")
    later = host.submit("grep hello README", repo=remote.url)

    cut_and_run(host, disk)

    assert [each["error_kind"] for each in host.show(later)["attempts"]] == [None]
    host.ctl("checkout", failed, host.folder / "clone")
    assert (host.folder / "clone/big").stat().st_size == 2 * 2**20
    assert (host.home.artifacts / f"{failed}.1/a").read_text() == "x\n"


def test_a_cut_during_the_push_leaves_the_job_knowing_its_own_commit(host, disk, remote):
    pushed = host.folder / "pushed"
    remote.hook("post-receive", f"touch {pushed}; sleep 600")
    job = host.submit("touch new", repo=remote.url, branch="b")
    host.start()
    until(pushed.exists)
    os.unlink(remote.path / "hooks/post-receive")

    cut_and_run(host, disk)

    assert host.show(job)["state"] == "succeeded", host.show(job)


def test_checkpoints_come_by_themselves_and_change_nothing_of_the_workers(host, remote):
    host.configure(checkpoint_interval="0.1s")
    go, state = host.folder / "go", "find . -printf '%p %i %C@\\n' | sort"
    script = f"""
        echo 1 > stashed; git add stashed; git stash -q; echo KEY=1 > .env; git init -q inner
        touch inner/file; mkfifo pipe; {state} > {go}.before; echo 2 >> README
        until [ -e {go} ]; do sleep 0.05; done
        {state} | diff - {go}.before | grep '^[<>]' | grep -v README && exit 1; rm -r inner"""
    job = host.submit(script, repo=remote.url, branch="b", max_attempts=1)
    host.start()

    def saved():
        show = "git --git-dir=$(echo */mirror.git) log -1 -p -m --glob=refs/executor/checkpoints"
        done = subprocess.run(show, shell=True, cwd=host.home.path / "repos", capture_output=True)
        return b"+2" in done.stdout and done.stdout

    until(host.home.repos.exists)
    checkpoint = until(saved)
    go.touch()

    assert b"Set-aside: stash" in checkpoint
    assert b"KEY=1" not in checkpoint
    assert host.wait(job)["state"] == "succeeded", host.log(job)


def test_diff_reads_a_running_jobs_submodules_and_large_files(host, make_remote):
    inner = make_remote()
    modules = f'[submodule "lib"]\n\tpath = lib\n\turl = {inner.url}\n'
    outer = make_remote({".gitattributes": "*.bin filter=lfs -text\n", ".gitmodules": modules})
    git(outer.clone, "update-index", "--add", "--cacheinfo", f"160000,{inner.head('main')},lib")
    git(outer.clone, "commit", "-qm", "Add lib")
    git(outer.clone, "push", "-q", outer.url, "HEAD:main")
    go = host.folder / "go"
    script = f"""
        echo 1 > new.bin; echo 2 > lib/README; echo waits; until [ -e {go} ]; do sleep 0.05; done
        git -C lib checkout README"""
    job = host.submit(script, repo=outer.url, branch="b", max_attempts=1)
    host.start()
    host.await_output(job, "waits")

    patch = host.ctl("diff", job).stdout
    go.touch()

    assert "+oid sha256:" in patch
    assert "+Subproject commit" in patch
    assert host.wait(job)["state"] == "succeeded"
    assert outer.changed("b") == {"new.bin"}
