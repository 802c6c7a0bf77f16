"""A job's world is an ordinary clone on this host."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from executor.config.home import Home
from tests.support.programs import require
from tests.support.waiting import until

UNDOTTED = 'case "$PWD $(pwd -P)" in */.*) exit 1;; esac'


@pytest.fixture(params=["off", "all"])
def sandbox(request):
    if request.param == "all":
        require("bwrap")
    return request.param


def move_home(host, path):
    if host.home.path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        host.home.path.rename(path)
    host.home, host.env["EXECUTOR_HOME"] = Home(path), str(path)


@pytest.fixture
def dotted(host):
    move_home(host, host.user_home / ".local/state/executor")
    return host


def succeeds(host, script, **job):
    done = host.finish(script, max_attempts=1, **job)
    assert done["state"] == "succeeded", (done["error_message"], host.log(done["id"]))
    return host.log(done["id"])


def crash_in_work(host, remote):
    """Returns a job whose attempt and supervisor were killed with work unsaved."""
    script = "test $EXECUTOR_ATTEMPT = 1 || exit 0; echo 1 > draft; echo written; sleep 60"
    job = host.submit(script, repo=remote.url, type="implement", branch="b", resumable=True)
    supervisor = host.start()
    host.await_output(job, "written\n")
    attempt = host.attempt_pid(job)
    supervisor.send_signal(signal.SIGSTOP)
    os.kill(attempt, signal.SIGKILL)
    supervisor.kill()
    supervisor.wait()
    return job


def test_no_job_runs_below_a_dot_folder_and_only_its_user_may_enter(dotted, remote, sandbox):
    dotted.configure(sandbox=sandbox)
    succeeds(dotted, UNDOTTED)
    succeeds(dotted, f"{UNDOTTED}; touch new", repo=remote.url, type="implement", checks=[UNDOTTED])
    assert dotted.home.work.parent == dotted.user_home / "executor-work"
    assert dotted.home.work.stat().st_mode & 0o777 == 0o700


def test_a_mount_of_the_users_home_shows_no_other_worktree(dotted, remote):
    require("bwrap")
    succeeds(dotted, "true", repo=remote.url)
    other = next(dotted.home.work.glob("*/1/tree/README"))
    dotted.configure(f"[repos.a]\nurl = '{remote.url}'\nmounts = ['~']\n", sandbox="all")
    succeeds(dotted, f"test -e README; test ! -e '{other}'", repo="a")


def test_no_work_folder_is_chosen_where_others_can_write(tmp_path):
    (home := tmp_path / ".executor").mkdir()
    tmp_path.chmod(0o1777)
    assert Home(home).work is None


def test_kept_paths_stay_warm_in_the_work_folder_until_gc_removes_them(dotted, make_remote):
    policy = "setup = ['mkdir -p deps; echo x >> deps/runs']\nkeep = ['deps/']\n"
    remote = make_remote({".executor.toml": policy})
    succeeds(dotted, "true", repo=remote.url)
    succeeds(dotted, "test $(wc -l < deps/runs) = 2", repo=remote.url)
    dotted.ctl("gc")
    assert len([*dotted.home.work.glob("*/1/tree/deps")]) == 1
    dotted.configure(keep_worktrees=0.001)
    assert not json.loads(dotted.ctl("gc", "--json").stdout)["errors"]
    assert {path.parent.name for path in dotted.home.work.glob("*/*")} <= {"jobs.spare"}


def test_unsaved_work_in_a_worktree_inside_the_home_is_rescued(host, remote):
    job = crash_in_work(host, remote)
    move_home(host, host.user_home / ".local/state/executor")
    host.start()
    assert host.wait(job)["state"] == "succeeded"
    assert remote.changed("b") == {"draft"}


def test_a_removed_work_folder_is_not_saved_as_the_deletion_of_every_file(dotted, remote):
    job = crash_in_work(dotted, remote)
    shutil.rmtree(dotted.home.work.parent)
    dotted.start()
    until(lambda: dotted.show(job)["attempts"][1:], what="a second attempt")
    dotted.ctl("cancel", job, code=None)
    dotted.wait(job)
    assert not remote.head("b")


def test_a_copied_home_leaves_the_originals_worktrees_alone(dotted, remote):
    succeeds(dotted, "touch mine", repo=remote.url)
    mine = next(dotted.home.work.glob("*/1/tree/mine"))
    subprocess.run(["cp", "-a", dotted.home.path, copy := dotted.user_home / ".copy"], check=True)
    dotted.home, dotted.env["EXECUTOR_HOME"] = Home(copy), str(copy)
    succeeds(dotted, "true", repo=remote.url)
    assert mine.exists()


def test_the_base_origins_head_and_tags_resolve_and_are_not_taken_for_work(host, remote, sandbox):
    remote.commit({"next": "1"}, branch="next")
    remote.commit({"later": "1"})
    remote.git("tag", "-a", "-m", "one", "v1", "next")
    host.configure(sandbox=sandbox)
    resolves = (
        "git merge-base main HEAD && git merge-base next HEAD && git describe && "
        "test $(git rev-parse --abbrev-ref origin/HEAD) = origin/main"
    )
    job = {"repo": remote.url, "type": "implement", "base": "next", "checks": [resolves]}
    first = "test $EXECUTOR_ATTEMPT = 2 || { touch new; exit 1; }"
    none_aside = 'test -z "$(git for-each-ref refs/set-aside)"'
    done = host.finish(f"{first}; {none_aside}; {resolves}", resumable=True, max_attempts=2, **job)
    assert done["state"] == "succeeded", done["error_message"]


def test_ci_is_set_for_setup_and_checks_and_a_repositorys_env_for_all(host, remote, sandbox):
    host.configure(
        f"[repos.a]\nurl = '{remote.url}'\nenv = {{A = 'repo', B = 'repo'}}\n"
        "setup = ['test $CI$A$B = truerepojob']\nchecks = ['test $CI$A$B = truerepojob']\n",
        sandbox=sandbox,
    )
    succeeds(
        host, "test $CI$A$B = repojob; touch new", repo="a", type="implement", env={"B": "job"}
    )


@pytest.mark.parametrize("hang", ["sleep 600", "trap '' TERM; sleep 600"])
def test_a_hung_check_is_named_and_reads_as_timed_out(host, hang):
    checks = ["exit 3", {"name": "watch", "run": hang}]
    done = host.finish("true", checks=checks, timeout=3, max_attempts=1)
    verification = done["attempts"][0]["evidence"]["verification"]
    assert (verification["verdict"], verification["checks"][1]["timed_out"]) == ("failed", True)
    assert "status 3. The check `watch` ran out of time" in done["error_message"]
    assert "not run" not in host.ctl("show", done["id"]).stdout


def test_a_slow_check_may_use_nearly_all_of_the_jobs_time(host):
    succeeds(host, "true", checks=["sleep 4.6"], timeout=5)
