"""Behind a proxy, no message is too large, and none holds up another."""

import json
import os
import threading

import pytest

from executor.attempt.record import Record
from executor.config.submissions import to_submissions
from tests.fleet.trial import printed
from tests.queue.cast import FakeHost, success
from tests.support.relay import Relay
from tests.support.server import Server
from tests.support.waiting import until

JOBS_IN_FILE = int(os.environ.get("JOBS_IN_FILE", "6000"))  # The limit is 1,000,000.


def leave_reports(fleet, host, results):
    """Gives the host a finished attempt for each result, as an outage leaves them."""
    desk = fleet.desk()
    job_ids = [desk.submit("true") for _ in results]
    host.home.create()
    host.home.host_id.write_text("id-a")
    with host.queue() as queue:
        claims = FakeHost(queue, "a").exchange(wanted=len(results)).claims
    for claim, result in zip(claims, results, strict=True):
        record = Record.blank(claim)
        record.outcome, record.finished = success(claim), True
        record.outcome.result = result
        record.save(host.home)
    return desk, job_ids


@pytest.mark.parametrize("limit", ["", "client_max_body_size 20k;"])
def test_a_long_log_passes_nginx_whole_and_disturbs_no_other_job(fleet, tmp_path, limit):
    nginx = fleet.behind_nginx(limit)
    desk, host = fleet.desk(), fleet.machine("a")
    bystander = desk.submit(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done", max_attempts=1)
    lines = 130_000 if limit else 500_000
    loud = desk.submit(f"seq {lines}", max_attempts=1)
    host.start()
    assert desk.wait(loud)["state"] == "succeeded"
    assert printed(lines).decode() in desk.ctl("logs", loud).stdout
    (tmp_path / "go").touch()
    assert desk.wait(bystander)["state"] == "succeeded"
    assert nginx.count(413) in (range(1, 12) if limit else [0])


def test_over_64_mib_of_reports_are_delivered_and_one_too_large_is_cut_down(fleet):
    fleet.behind_nginx()
    host = fleet.machine("a")
    noise = {"text": os.urandom(2**20).hex()}  # It takes several parts, even compressed.
    results = [{"text": "x" * 65 * 2**20}, noise, {"small": True}]
    desk, job_ids = leave_reports(fleet, host, results)
    host.once()
    shown = [desk.show(job_id) for job_id in job_ids]
    assert [job["state"] for job in shown] == ["succeeded"] * 3
    cut, *whole = (job["attempts"][0]["result"] for job in shown)
    assert whole == results[1:]
    [kept] = (host.home.path / "refused").iterdir()
    assert str(kept) in cut["cut_down"]
    assert json.loads(kept.read_bytes())["result"] == results[0]
    assert list(host.home.records.iterdir()) == []


@pytest.mark.parametrize("status", [403, 500])
def test_a_report_that_is_refused_in_every_form_is_set_aside_and_the_rest_go_on(fleet, status):
    def judge(_method, _path, send):
        reports = json.loads(send.args[0]).get("reports", [])
        refused = any(each["lease"]["job_id"] == 1 for each in reports)
        return (status, [], b"No.") if refused else send()

    with Relay(fleet.server.url, judge) as relay:
        host = fleet.machine("a", queue=relay.url)
        desk, (bad, good) = leave_reports(fleet, host, [{}, {}])
        host.once()
    assert (desk.show(bad)["state"], desk.show(good)["state"]) == ("running", "succeeded")
    assert [path.name for path in (host.home.path / "refused").iterdir()] == [f"{bad}.1.json"]


@pytest.mark.parametrize("part", ["logs", "reports"])
def test_heartbeats_and_other_reports_go_on_while_one_message_is_stuck(fleet, part):
    stuck, free, beats = threading.Event(), threading.Event(), []

    def judge(_method, _path, send):
        request = json.loads(send.args[0])
        if any(each["lease"]["job_id"] == 1 for each in request.get(part, [])):
            stuck.set()
            free.wait(60)
        elif stuck.is_set() and request.get("heartbeats"):
            beats.append(request)
        return send()

    with Relay(fleet.server.url, judge) as relay:
        desk, host = fleet.desk(), fleet.machine("a", queue=relay.url, lease=24)
        held_up = desk.submit("seq 100000" if part == "logs" else "true")
        host.start()
        try:
            until(lambda: len(beats) >= 3)
            assert desk.wait(desk.submit("echo short"))["state"] == "succeeded"
            assert desk.show(held_up)["state"] == "running"
        finally:
            free.set()
        assert desk.wait(held_up)["state"] == "succeeded"
        host.close()


def test_a_large_job_file_passes_nginx_and_is_queued_all_or_none(fleet, tmp_path):
    nginx = fleet.behind_nginx()
    desk, file = fleet.desk(), tmp_path / "jobs.jsonl"
    jobs = '{"argv":["true"]}\n' * JOBS_IN_FILE
    file.write_text(jobs + '{"argv":["true"],"after":["nothing"]}\n')
    assert f"line {JOBS_IN_FILE + 1}: after" in desk.ctl("submit", "--file", file, code=2).stderr
    file.write_text(jobs)
    job_ids = [*map(int, desk.ctl("submit", "--file", file).stdout.split())]
    assert job_ids == [*range(1, JOBS_IN_FILE + 1)]
    with desk.queue() as queue:
        assert queue.counts()["queued"] == len(queue.states(job_ids)) == JOBS_IN_FILE
    assert nginx.count(413) == 0


def test_an_upload_whose_answer_a_proxy_gave_up_on_is_queued_once(postgres, host, tmp_path):
    answers = iter([(504, [], b"")])

    def impatient(_method, path, send):
        answer = send()
        return next(answers, answer) if "submissions" in path else answer

    with (
        Server(tmp_path / "server", postgres.fresh_database()) as server,
        Relay(server.url, impatient) as relay,
    ):
        host.configure(queue=relay.url, token=server.token("submit"))
        noisy = [("test", {"argv": ["echo", os.urandom(50_000).hex()]}) for _ in range(20)]
        with host.queue() as queue:
            assert queue.submit(to_submissions(noisy, host.settings)) == [*range(1, 21)]
            assert (queue.counts()["queued"], next(answers, None)) == (20, None)


@pytest.mark.parametrize("status", [301, 403, 404])
def test_a_proxys_refusal_fails_a_command_at_once_and_kills_no_job(fleet, tmp_path, status):
    barred = tmp_path / "barred"
    target = " http://127.0.0.1:$server_port/" if status == 301 else ""
    fleet.behind_nginx(f"if (-f {barred}) {{ return {status}{target}; }}")
    desk, host = fleet.desk(), fleet.machine("a")
    job = desk.submit(f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    host.start()
    host.await_output(job, "begun")
    barred.touch()
    said = desk.ctl("wait", job, code=1).stderr
    assert f"answered {status}" in said and "Still trying" not in said
    until(lambda: host.status()["blocked"])
    barred.unlink()
    (tmp_path / "go").touch()
    assert [attempt["error_kind"] for attempt in desk.wait(job)["attempts"]] == [None]
