import json
import os
import select
import subprocess
import sys

import pytest

from executor.config.settings import Settings
from executor.config.submissions import to_submissions
from executor.model.errors import InputError
from executor.model.exchange import Answer
from executor.model.job import Job, Submission
from tests.server.conftest import ask, request, smoke
from tests.support.postgres import find_programs, shared_server
from tests.support.programs import unavailable
from tests.support.server import Server
from tests.support.waiting import until


def test_a_posted_job_reads_back_as_show_prints_it(server, tmp_path):
    token = server.token("submit")
    jobs = [{"argv": ["true"], "timeout": "2m", "key": "a"}, {"type": "smoke", "after": ["a"]}]
    first, second = (
        each["id"] for each in ask(server, "POST", "/v1/jobs", token, json=jobs).json()
    )
    argv = [sys.executable, "-m", "executor.cli.ctl", "--config", os.devnull, "--home", tmp_path]
    env = os.environ | {"EXECUTOR_QUEUE": server.url, "EXECUTOR_TOKEN": token}
    shown = json.loads(subprocess.check_output([*argv, "show", str(second), "--json"], env=env))
    assert ask(server, "GET", f"/v1/jobs/{second}", token).json() == shown
    assert shown["after"] == [first]


def test_the_server_validates_whatever_a_client_claims_to_have_validated(server, connect):
    token = server.token("submit")
    job = Job(type="command", argv=["true"], repo="--upload-pack=x")
    with pytest.raises(InputError, match="line 7: repo: would read as an option"):
        connect(server.url, token).submit([Submission(job=job, place="line 7")])
    for field in ("prompt_file", "promt"):
        refused = ask(server, "POST", "/v1/jobs", token, json={"repo": "app", field: "notes"})
        assert refused.status_code == 400
        assert f"{field}: unknown field" in refused.json()["error"]


def test_names_and_paths_are_left_for_the_hosts_to_resolve(server, connect, tmp_path):
    settings = Settings(home=tmp_path, queue=server.url)
    written = [{"repo": "app"}, {"repo": "other", "agent": "mine"}, {"repo": "/no/such/folder"}]
    queue = connect(server.url, server.token("submit"))
    ids = queue.submit(to_submissions([("", job | {"prompt": "p"}) for job in written], settings))
    assert [(job.repo, job.agent) for job in (queue.get(id).job for id in ids)] == [
        ("app", "codex"),
        ("other", "mine"),
        ("/no/such/folder", "claude"),
    ]


def test_a_lease_expires_though_no_host_asks(server, connect):
    job_id, host = smoke(server, "lapse"), connect(server.url, server.token("host"))
    assert host.exchange(
        request("lapse", "lapse", wanted=1, only=[job_id], lease_seconds=0.1)
    ).claims
    until(lambda: host.get(job_id).attempts[0].finished_at)


def test_work_a_cancel_and_a_drain_each_wake_a_host_on_another_server(tmp_path, connect):
    if not find_programs():
        unavailable("PostgreSQL")
    database = shared_server().fresh_database()
    with Server(tmp_path / "a", database) as one, Server(tmp_path / "b", database) as two:
        host, operator = connect(one.url, one.token("host")), connect(two.url, two.token("submit"))
        asking = request("alpha", "wake", wanted=1)
        host.exchange(asking)
        bell = host.doorbell()

        def woken():
            assert select.select([bell], [], [], 30)[0]
            os.read(bell, 8)
            return host.exchange(asking)

        job_id = smoke(two, "wake")
        until(lambda: woken().claims)
        operator.cancel([job_id])
        until(lambda: Answer.STOP in woken().answers.values())
        operator.drain("alpha")
        until(lambda: woken().drain)
        assert one.stop() == 0
