"""The client does the same on the embedded queue and over HTTP."""

import json
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import executor
from tests.support.host import sh
from tests.support.waiting import until


def test_a_job_is_what_the_command_would_have_queued_and_shows_as_it_would(client, desk):
    options = ["--repo", "shop", "--branch", "b", "--timeout", "90s", "--env", "A=1"]
    theirs = int(desk.ctl("submit", *options, "--", "/bin/true").stdout)
    ours = client.submit(
        repo="shop",
        branch="b",
        timeout=timedelta(seconds=90),
        env={"A": "1"},
        argv=(Path("/bin/true"),),
        base=None,
    )

    assert client.get(ours).job == client.get(theirs).job
    assert "executor run" in client.get(theirs).waiting_for
    shown = json.loads(desk.ctl("show", theirs, "--json").stdout)
    assert executor.job_view(client.get(theirs)) == shown


def test_many_jobs_are_queued_all_or_none(client, tmp_path):
    good = {"key": "first", "argv": ["true"]}
    with pytest.raises(executor.InputError, match=r"job 2: timeot: .* did you mean 'timeout'"):
        client.submit_many([good, {"argv": ["true"], "timeot": 5}])
    with pytest.raises(executor.InputError, match="job 2: after"):
        client.submit_many([good, {"argv": ["true"], "after": ("absent",)}])
    assert client.list() == client.submit_many([]) == client.wait_many([]) == []

    first, second = client.submit_many(iter([good, {"argv": ["true"], "after": ("first",)}]))
    (file := tmp_path / "jobs.json").write_text(json.dumps(good))

    assert client.submit_file(file) == [first]
    assert [record.job.after for record in client.list()] == [[], [first]]
    assert [record.id for record in client.list(state="queued", limit=1)] == [second]
    assert client.counts() == dict.fromkeys(executor.JobState, 0) | {"queued": 2}


def test_a_bad_argument_is_an_input_error_that_names_it(client):
    job = client.submit(argv=["true"])
    for words, call in {
        "there is no job 99": lambda: client.wait(99),
        "job id": lambda: client.get("1"),
        "job id: must be a whole number, not a list": lambda: client.cancel([job]),
        "state": lambda: client.list(state="done"),
        "limit": lambda: client.list(limit=-1),
        "timeout": lambda: client.wait(job, timeout="soon"),
        "timeout: must be longer": lambda: client.retry(job, timeout=0),
        "note": lambda: client.retry(job, note=" "),
        "^attempt: job 1 has no attempt 2": lambda: client.logs(job, attempt=2),
        "argv: must be a list": lambda: client.submit(argv="true"),
        "saved no work": lambda: client.diff(job),
    }.items():
        with pytest.raises(executor.InputError, match=words):
            call()


def test_a_wait_that_times_out_names_the_unfinished_jobs_and_leaves_them(client):
    done, waiting = client.submit_many([{"argv": ["true"]}] * 2)
    assert client.cancel(done) == {done: "cancelled"}

    with pytest.raises(executor.WaitTimeout) as raised:
        client.wait_many([done, waiting], timeout=0.05)

    assert pickle.loads(pickle.dumps(raised.value)).unfinished == [waiting]
    assert (client.get(waiting).state, client.is_served()) == ("queued", False)


def test_a_failed_job_is_returned_and_a_retry_gets_its_own_log(client, host, tmp_path):
    host.start()
    job = client.submit(argv=sh(f"echo run $EXECUTOR_ATTEMPT; test -e {tmp_path}/mended"))
    assert client.wait(job).error_kind is executor.ErrorKind.WORKER_FAILED

    (tmp_path / "mended").touch()
    client.retry(job, timeout="5m")
    record = client.wait(job)

    assert (record.state, record.job.timeout) == ("succeeded", 300)
    assert b"run 2\n" in b"".join(client.logs(job))
    assert b"run 1\n" in b"".join(client.logs(job, attempt=1, follow=True))


def test_a_followed_log_arrives_while_the_job_runs_and_ends_with_it(client, host):
    supervisor = host.start()
    job = client.submit(argv=sh("echo begun; exec sleep 600"))
    parts = client.logs(job, follow=True)
    assert any(b"begun" in part for part in parts)
    [record] = client.hosts()
    assert (record.running, client.is_served()) == ([job], True)

    client.cancel(job)

    assert b"begun" not in b"".join(parts)
    assert client.get(job).state == "cancelled"
    client.drain(record.name)
    assert supervisor.wait(60) == 0


def test_unpublished_work_is_given_as_a_patch(client, host):
    job = client.submit(
        repo="shop", branch="b", argv=sh("echo new > file"), checks=["false"], max_attempts=1
    )
    client.hold(job)
    assert client.get(job).held
    client.release(job)
    assert not client.get(job).held
    host.once()

    patch = client.diff(job)

    assert ("+new\n" in patch.text, patch.is_cut) == (True, False)
    assert patch.commit == client.get(job).attempts[-1].outcome.evidence.checkpoint


def test_a_checkout_takes_only_an_empty_folder(client, host, tmp_path):
    job = client.submit(repo="shop", branch="b", argv=sh("echo new > file"))
    host.once()

    client.checkout(job, tmp_path / "work")
    with pytest.raises(executor.InputError, match="is not empty"):
        client.checkout(job, tmp_path / "work")

    assert (tmp_path / "work/file").read_text() == "new\n"


def test_threads_share_a_client_and_one_that_waits_holds_up_no_other(client):
    job = client.submit(argv=["true"])
    with ThreadPoolExecutor(5) as pool:
        waited = pool.submit(client.wait, job, timeout=60)
        ids = set(pool.map(lambda _: client.submit(argv=["true"]), range(40)))
        client.cancel(job)
        assert (len(ids), waited.result().state) == (40, "cancelled")


def test_a_forked_child_loses_no_job_when_its_parent_closes_the_client(client, desk):
    context = multiprocessing.get_context("fork")
    child_has_written, parent_has_closed = context.Event(), context.Event()

    def child():
        client.submit(argv=["true"])
        child_has_written.set()
        parent_has_closed.wait(60)
        client.submit(argv=["true"])

    client.submit(argv=["true"])
    process = context.Process(target=child)
    process.start()
    assert child_has_written.wait(60)
    client.submit(argv=["true"])
    client.close()
    parent_has_closed.set()
    process.join(60)

    assert process.exitcode == 0
    assert len(json.loads(desk.ctl("list", "--json").stdout)) == 4


def test_a_closed_client_is_refused(client):
    client.close()
    with pytest.raises(executor.InputError, match="closed"):
        client.counts()


def connect_to(host, **settings):
    host.configure(**settings)
    return executor.connect(config=os.fspath(host.config), home=os.fspath(host.home.path))


def test_a_wait_sits_out_a_restart_of_the_server(server, host):
    host.configure(queue=server.url, token=server.token("submit"))
    outages = []
    with executor.Client(host.settings, outages.append) as client, ThreadPoolExecutor() as pool:
        job = client.submit(argv=["true"])
        server.kill()
        with pytest.raises(executor.QueueError):
            client.wait(job, timeout=0)
        waited = pool.submit(client.wait, job)
        until(lambda: outages)
        server.start()
        client.cancel(job)
        assert waited.result().state == "cancelled"


def test_a_refused_token_is_not_taken_for_an_outage(server, host):
    with (
        connect_to(host, queue=server.url, token="made-up") as client,
        pytest.raises(executor.TokenRefused),
    ):
        client.wait(1)


def test_connect_refuses_settings_that_cannot_work(server, host):
    with pytest.raises(executor.InputError, match="slots"):
        connect_to(host, slots=-1)
    with pytest.raises(executor.TokenRefused, match="needs a token"):
        connect_to(host, queue=server.url)


def test_a_wait_goes_as_far_as_until_and_a_repair_is_bound_to_its_pull_request(host, gitea):
    host.configure(gitea.table(has_ci=False))
    host.start()
    with executor.connect(config=host.config, home=host.home.path) as client:
        job = client.submit(
            repo="app", branch="work", argv=sh("echo 1 > a"), checks=["true"], until="merged"
        )
        opened = client.wait(job, timeout=120, follow=False)
        with pytest.raises(executor.WaitTimeout) as raised:
            client.wait(job, timeout=0)
        assert (opened.id, raised.value.unfinished) == (job, opened.children)

        fix = client.submit(type="ci_fix", repo="app", pr=1, argv=["true"], requires=["absent"])
        bound = client.get(fix).job
        assert (bound.branch, bound.expected_head) == ("work", gitea.head("work"))
        client.cancel(fix)

        gitea.review(1, "APPROVED")
        follow = client.wait(job, timeout=120)

    assert (follow.parent, follow.state, follow.pr_url) == (job, "succeeded", opened.pr_url)
    assert gitea.pull(1)["merged"]
