"""A fleet is upgraded one machine at a time, so the release and today's program must meet."""

import shutil

import pytest

from tests.release.crashes import finish_unheard, gate
from tests.release.machines import (
    RELEASE,
    RELEASE_VERSION,
    TODAY,
    Machine,
    Server,
    require_release,
    sh,
)
from tests.support.remote import Remote
from tests.support.waiting import until

UPGRADE_FIRST = "upgrade the server first"
HOST_SETTINGS = 'name = "build-1"\nslots = 2\nheartbeat = 0.2\nlease = "1h"\ngrace = "1s"\n'


@pytest.fixture
def server(tmp_path, no_process_left):
    """Give a server that is not started yet, on a machine that has the release."""
    require_release()
    with Server(Machine(tmp_path / "server", RELEASE)) as server:
        yield server


def test_a_released_host_and_desk_get_jobs_done_through_todays_server(server, tmp_path):
    server.machine.trust("desk", "todays-desk")
    server.upgrade()
    host = server.client(tmp_path / "host", RELEASE, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", RELEASE, "submit")
    ids = desk.submit(
        good={"argv": sh("echo hello")},
        bad={"argv": sh('[ "$EXECUTOR_ATTEMPT" = 2 ] || exit 3'), "after": ["good"]},
        endless={"argv": sh("echo started; exec sleep 600")},
    )

    with host.supervising() as supervisor:
        desk.wait(ids["bad"])
        desk.ctl("retry", ids["bad"])
        until(lambda: desk.json("logs", ids["endless"])["text"] == "started\n", what="a live log")
        desk.ctl("cancel", ids["endless"])
        desk.wait(*ids.values())
        [listed] = desk.json("hosts")
        desk.ctl("drain", "build-1")
        assert supervisor.wait(60) == 0

    good, bad, endless = desk.json("list")
    assert [job["state"] for job in (good, bad, endless)] == ["succeeded", "succeeded", "cancelled"]
    assert [attempt["exit_code"] for attempt in bad["attempts"]] == [3, 0]
    assert desk.json("logs", ids["good"])["text"] == "hello\n"
    assert (listed["name"], listed["version"]) == ("build-1", RELEASE_VERSION)
    assert host.records() == []


def test_a_released_host_follows_a_pull_request_to_its_merge_through_todays_server(
    server, gitea, tmp_path
):
    server.machine.trust("desk", "todays-desk")
    server.upgrade()
    table = gitea.table(approvals=0)
    host = server.client(tmp_path / "host", RELEASE, "host", HOST_SETTINGS + table)
    desk = server.client(tmp_path / "desk", RELEASE, "submit", table)
    job = {"repo": "app", "branch": "work", "checks": ["test -s a"], "until": "merged"}
    [opener] = desk.submit(opener={"argv": sh("echo 1 > a"), **job}).values()

    with host.supervising():
        desk.wait(opener)
        [follow_id] = desk.show(opener)["children"]
        until(lambda: len(desk.show(follow_id)["attempts"]) > 2, 60, "the follow to wake twice")
        head = gitea.head("work")
        gitea.status(head, "success")
        desk.wait(follow_id)
        host.ctl("stop")

    follow = desk.show(follow_id)
    assert follow["state"] == "succeeded", follow["error_message"]
    # The host gets its memory back from the server, or each wake would start the wait afresh.
    first, second = (attempt["result"] for attempt in follow["attempts"][:2])
    assert first["since"] == second["since"]
    assert [desk.show(child)["type"] for child in follow["children"]] == ["merge"]
    assert gitea.git("rev-parse", "main^2") == head
    assert "+++ b/a\n" in desk.json("diff", opener)["diff"]
    assert host.records() == []


def test_released_peers_read_a_job_that_failed_with_a_newer_kind(server, tmp_path):
    server.machine.trust("desk", "todays-desk")
    server.upgrade()
    remote = Remote(tmp_path / "remote", {".gitattributes": "vault filter=git-crypt\n"})
    settings = f'{HOST_SETTINGS}[repos.app]\nurl = "{remote.url}"\n'
    new, old = (
        server.client(tmp_path / n, p, "host", settings)
        for n, p in (("new", TODAY), ("old", RELEASE))
    )
    desk = server.client(tmp_path / "desk", RELEASE, "submit", settings)
    script = 'if [ "$EXECUTOR_ATTEMPT" = 1 ]; then echo 1 > vault; else rm -f vault; touch a; fi'
    job = {"repo": "app", "argv": sh(script), "max_attempts": 1}
    [job_id] = desk.submit(job=job | {"branch": "b"}).values()
    new.trust("desk")
    new.run("executor", "run", "--once")

    told = desk.show(job_id)
    assert (new.show(job_id)["error_kind"], told["error_kind"]) == ("unstorable", "worker_failed")
    assert told["error_message"].startswith("unstorable: ")

    desk.ctl("retry", job_id)
    [fenced] = (
        server.client(tmp_path / "todays-desk", TODAY, "submit", settings)
        .submit(fenced=job | {"branch": "c", "allowed_paths": ["docs/"]})
        .values()
    )
    old.run("executor", "run", "--once")
    assert desk.show(job_id)["state"] == "succeeded"
    assert desk.show(fenced)["attempts"] == []


def test_a_released_host_gets_no_command_that_it_should_have_sandboxed(server, tmp_path):
    remote = Remote(tmp_path / "remote")
    settings = f'{HOST_SETTINGS}[repos.app]\nurl = "{remote.url}"\n'
    settings += '[agents.mine]\nargv = ["sh", "-c", "touch a; git add a; git commit -m Add"]\n'
    server.start()
    old = server.client(tmp_path / "old", RELEASE, "host", settings)
    new = server.client(tmp_path / "new", TODAY, "host", settings)
    desk, guest = (server.client(tmp_path / n, RELEASE, "submit", settings) for n in ("desk", "g"))
    ids = desk.submit(earlier={"argv": ["true"]})
    server.machine.trust("desk")
    new.trust("desk")
    server.upgrade()
    ids |= guest.submit(guest={"argv": ["true"]})
    # The released host runs the agent, whose own commit then bears no trailer.
    work = {"repo": "app", "branch": "work", "agent": "mine", "prompt": "go"}
    on_it = {"repo": "app", "argv": ["true"], "after": ["work"]}
    trusted = desk.submit(plain={"argv": ["true"]}, work=work, on_it=on_it | {"base": "work"})
    ids["on_it"] = trusted.pop("on_it")

    old.run("executor", "run", "--once")
    assert [desk.show(id)["state"] for id in trusted.values()] == ["succeeded"] * 2
    assert [desk.show(id)["attempts"] for id in ids.values()] == [[]] * 3
    with old.supervising():
        until(lambda: "newer than 0.1.0" in new.show(ids["guest"])["waiting_for"], 60, "the cause")

    new.run("executor", "run", "--once")
    attempts = [desk.show(id)["attempts"][0] for id in ids.values()]
    assert [(a["error_kind"], a["evidence"]["sandboxed"]) for a in attempts] == [(None, True)] * 3


def test_todays_desk_refuses_to_have_a_field_dropped_by_the_released_server(server, tmp_path):
    server.start()
    desk = server.client(tmp_path / "desk", TODAY, "submit")
    job = ["--repo", "/app", "--branch", "b", "--allowed-path", "docs/", "--", "true"]

    said = desk.ctl("submit", *job, code=2).stderr

    assert "allowed_paths" in said
    assert UPGRADE_FIRST in said
    assert desk.json("summary")["jobs"] == []


def test_the_released_server_gives_todays_host_no_claim(server, tmp_path):
    server.start()
    host = server.client(tmp_path / "host", TODAY, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", RELEASE, "submit")
    [job_id] = desk.submit(job={"argv": sh("echo hello")}).values()

    done = host.run("executor", "run", "--once", code=1)

    job = desk.show(job_id)
    assert UPGRADE_FIRST in done.stderr
    assert (job["state"], job["attempts"]) == ("queued", [])


def test_todays_host_waits_out_a_server_that_is_rolled_back(server, tmp_path):
    """The released server stands at the same address, on a copy of the queue from before."""
    host = server.client(tmp_path / "host", TODAY, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", TODAY, "submit")
    host.trust("desk")
    todays = server.machine
    released = Machine(tmp_path / "released", RELEASE)
    shutil.copytree(todays.home, released.home, ignore=shutil.ignore_patterns("*.bell"))
    server.upgrade()
    [job_id] = desk.submit(job={"argv": sh(gate(tmp_path))}).values()

    with host.supervising():
        until((tmp_path / "reached").exists, 60, "the job")
        server.stop()
        server.machine = released
        server.start()
        (tmp_path / "open").touch()
        until(lambda: UPGRADE_FIRST in host.ctl("status", code=None).stdout, 60, "the cause")
        until(lambda: not host.json("status", code=None)["supervisor"]["running"], 60, "the end")
        assert host.records()
        server.machine = todays
        server.upgrade()
        desk.wait(job_id)

    job = desk.show(job_id)
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1)


def test_todays_desk_works_with_the_released_server(server, tmp_path):
    server.start()
    host = server.client(tmp_path / "host", RELEASE, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", TODAY, "submit")
    ids = desk.submit(good={"argv": sh("echo hello")}, dropped={"argv": sh("true")})
    desk.ctl("cancel", ids["dropped"])

    host.run("executor", "run", "--once")

    desk.ctl("retry", ids["dropped"])
    assert [job["state"] for job in desk.json("list")] == ["succeeded", "queued"]
    assert desk.json("logs", ids["good"])["text"] == "hello\n"
    assert [each["name"] for each in desk.json("hosts")] == ["build-1"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_released_server_left_running_takes_no_report_from_an_upgraded_queue(
    server, tmp_path, request, database
):
    if database == "postgresql":
        url = request.getfixturevalue("postgres").fresh_database()
        server.machine.settings.write_text(f'database = "{url}"\n')
    server.start()
    host = server.client(tmp_path / "host", RELEASE, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", RELEASE, "submit")
    [job_id] = desk.submit(job={"argv": sh(gate(tmp_path))}).values()
    with host.supervising() as supervisor:
        finish_unheard(host, supervisor, job_id, tmp_path)
    server.machine.program = TODAY
    server.machine.run("executor", "token", "list")  # This migrates the queue.

    refused = host.run("executor", "run", "--once", code=2)

    assert "a newer executor wrote this queue" in refused.stderr
    server.upgrade()
    host.run("executor", "run", "--once")
    job = desk.show(job_id)
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1)


def test_a_host_that_is_upgraded_before_its_server_loses_no_report(server, tmp_path):
    server.start()
    host = server.client(tmp_path / "host", RELEASE, "host", HOST_SETTINGS)
    desk = server.client(tmp_path / "desk", RELEASE, "submit")
    ids = desk.submit(
        unheard={"argv": sh(f"echo unheard >> '{tmp_path}/runs'; {gate(tmp_path)}; echo done")},
        later={"argv": sh(f"echo later >> '{tmp_path}/runs'"), "after": ["unheard"]},
    )
    with host.supervising() as supervisor:
        finish_unheard(host, supervisor, ids["unheard"], tmp_path)
    assert desk.show(ids["unheard"])["state"] == "running"

    host.program = TODAY
    host.trust("(unknown)")
    assert UPGRADE_FIRST in host.run("executor", "run", "--once", code=1).stderr
    assert desk.show(ids["unheard"])["state"] == "running"
    server.upgrade()
    host.run("executor", "run", "--once")

    ends = [(job["state"], len(job["attempts"])) for job in desk.json("list")]
    assert ends == [("succeeded", 1), ("succeeded", 1)]
    assert (tmp_path / "runs").read_text() == "unheard\nlater\n"
    assert desk.json("logs", ids["unheard"])["text"] == "done\n"
    assert host.records() == []
