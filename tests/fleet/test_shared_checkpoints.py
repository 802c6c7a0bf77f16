from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import until

JOB = {"type": "implement", "repo": "app", "branch": "work", "prompt": "Work.", "resumable": True}
COMMIT = "git add -A; git commit -qm Step"


@pytest.fixture(autouse=True)
def sharing(fleet, remote):
    fleet.tables = f'[repos.app]\nurl = "{remote.url}"\nshare_checkpoints = true\n'


def shared(remote):
    return remote.git("for-each-ref", "--format=%(objectname)", "refs/executor")


def pull_the_plug(supervisor):
    root = psutil.Process(supervisor.pid)
    processes = [root, *root.children(recursive=True)]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                act(process)
    supervisor.wait()


def by_attempt(*scripts):
    cases = "".join(f"{n}) {script};; " for n, script in enumerate(scripts, 1))
    return f"case $EXECUTOR_ATTEMPT in {cases}esac"


def test_a_dead_hosts_commits_are_continued_and_it_continues_its_successors(fleet, remote):
    desk, first, second = fleet.desk(), fleet.machine("a", lease=6), fleet.machine("b")
    script = by_attempt(
        f"touch one; {COMMIT}; touch unsent; exec sleep 600",
        f"test -e one; touch two; {COMMIT}; touch loose; echo working; exec sleep 600",
        "touch three",
    )
    job = desk.submit(script, max_attempts=3, **JOB)
    supervisor = first.start()
    until(lambda: shared(remote))
    pull_the_plug(supervisor)
    supervisor = second.start()
    second.await_output(job, "working", attempt=2)
    supervisor.terminate()
    supervisor.wait(60)
    first.start()
    shown = desk.wait(job)
    assert shown["state"] == "succeeded", shown["error_message"]
    assert [attempt["host"] for attempt in shown["attempts"]] == ["a", "b", "a"]
    assert remote.changed("work") == {"one", "two", "loose", "three"}
    assert not shared(remote)


def test_after_a_timeout_another_host_has_the_uncommitted_edits_too(fleet, remote):
    desk, first, second = fleet.desk(), fleet.machine("a"), fleet.machine("b")
    script = by_attempt(f"touch one; {COMMIT}; touch loose; exec sleep 600", "touch two")
    job = desk.submit(script, timeout=5, max_attempts=1, **JOB)
    first.once(code=None)
    assert desk.show(job)["error_kind"] == "timeout"
    desk.ctl("retry", job, "--timeout", 60)
    second.once()
    assert desk.show(job)["state"] == "succeeded"
    assert remote.changed("work") == {"one", "loose", "two"}
    assert not shared(remote)


def test_work_that_holds_a_known_secret_stays_on_its_host(fleet, remote):
    desk, host = fleet.desk(), fleet.machine("a")
    script = f"grep ^token {host.config} > leak; {COMMIT}; git rm -q leak; {COMMIT}; exec sleep 600"
    job = desk.submit(script, **JOB)
    host.start()
    host.await_output(job, "A secret is in leak")
    desk.ctl("cancel", job)
    assert desk.wait(job)["attempts"][0]["evidence"]["checkpoint"]
    assert remote.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_commit_that_the_remote_refused_is_sent_again(fleet, remote, tmp_path):
    desk, host = fleet.desk(), fleet.machine("a")
    remote.hook("pre-receive", f"[ -e {tmp_path}/tried ] || ! touch {tmp_path}/tried")
    job = desk.submit(f"touch one; {COMMIT}; exec sleep 600", **JOB)
    host.start()
    assert "one" in remote.files(until(lambda: shared(remote)))
    assert "left as it is" in host.log(job)
