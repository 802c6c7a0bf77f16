import subprocess
from collections import Counter

from tests.support.children import ending
from tests.support.host import BIN
from tests.support.processes import own_children
from tests.support.waiting import until


def test_overlapping_runs_from_cron_are_quiet_and_run_each_job_once(host, remote, tmp_path):
    script = f"echo $EXECUTOR_JOB_ID >>{tmp_path}/ran; touch new"
    jobs = [host.submit(script) for _ in range(20)]
    jobs.append(host.submit(script, repo=remote.url, branch="work"))
    bare = [f"HOME={host.user_home}", "PATH=/usr/bin:/bin", f"EXECUTOR_HOME={host.home.path}"]
    argv = ["env", "-i", *bare, BIN / "executor", "run", "--once"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    runs = [subprocess.Popen(argv, cwd="/", **streams) for _ in range(4)]
    assert [(*run.communicate(), run.returncode) for run in runs] == [(b"", b"", 0)] * 4
    assert Counter(map(int, (tmp_path / "ran").read_text().split())) == Counter(jobs)
    assert {host.show(job_id)["state"] for job_id in jobs} == {"succeeded"}


def test_sigterm_while_a_worktree_is_prepared_starts_no_worker(host, make_remote, tmp_path):
    hang = f"[ -e {tmp_path}/go ] || {{ touch {tmp_path}/$0; sleep 600; }}"
    in_setup = make_remote({".executor.toml": f"setup = ['''sh -c '{hang}' setup ''']\n"})
    (hook := tmp_path / "pack").write_text(f"#!/bin/sh\nsh -c '{hang}' fetch\nexec \"$@\"\n")
    hook.chmod(0o755)
    supervisor = host.start()
    script = f"touch {tmp_path}/launched new"
    jobs = [host.submit(script, repo=in_setup.url, branch="work", max_attempts=1)]
    until((tmp_path / "setup").exists)
    (host.user_home / ".gitconfig").write_text(f"[uploadpack]\npackObjectsHook = {hook}\n")
    jobs.append(host.submit(script, repo=make_remote().url, branch="work", max_attempts=1))
    until((tmp_path / "fetch").exists)
    supervisor.terminate()
    assert supervisor.wait() == 0
    assert own_children() == []
    assert not (tmp_path / "launched").exists()
    assert {ending(host.show(job_id)) for job_id in jobs} == {
        ("queued", "not_launched", "shutdown")
    }
    (tmp_path / "go").touch()
    host.once()
    assert {host.show(job_id)["state"] for job_id in jobs} == {"succeeded"}


def test_a_host_claims_only_what_it_can_run_and_says_why(host, remote):
    plain, labelled = host.submit("true"), host.submit("true", requires=["gpu"])
    needs_git = host.submit("true", repo=remote.url)

    def claimed():
        return [job_id for job_id in (plain, labelled, needs_git) if host.show(job_id)["attempts"]]

    host.configure(min_free_disk=2**50)
    assert "min_free_disk" in host.once().stderr
    assert claimed() == []
    host.configure()
    assert "wait for git" in host.once(env=host.env | {"PATH": str(BIN)}).stderr
    assert claimed() == [plain]
    host.configure(labels=["gpu"])
    host.once()
    assert claimed() == [plain, labelled, needs_git]
