import html
import json
import os
import re
import shlex
from contextlib import closing

import pytest

from executor.config.submissions import received
from executor.model.errors import ErrorKind
from executor.model.evidence import AgentRun, Evidence, IssueSeen
from executor.model.exchange import Report
from executor.model.judgement import Judgement, Ruling
from executor.model.outcome import Account, Outcome, Status
from executor.monitoring.events import of_ending
from executor.queue.store.opening import open_store
from executor.server.dashboard.rendering import linked
from tests.dashboard.conftest import Visitor
from tests.dashboard.night import Night
from tests.queue.cast import FakeHost, failure, job, success
from tests.server.conftest import request
from tests.support.server import Server


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path):
    is_postgres = request.param == "postgres"
    url = request.getfixturevalue("postgres").fresh_database() if is_postgres else None
    with Server(tmp_path, url) as server, closing(open_store(server.settings)) as store:
        yield Visitor(server, server.token("submit")), store, server.settings


def test_the_pages_tell_the_same_on_either_database(site):
    visitor, store, settings = site
    jobs = [{"type": "smoke"}] * 59
    jobs.append({"repo": "https://example.invalid/shop.git", "prompt": "Écrire 100%"})
    store.submit(received([("", job) for job in jobs], settings))
    store.cancel([7])
    assert visitor.listed() == list(range(60, 10, -1))
    assert 'href="/jobs?before=11">Older' in visitor.get("/jobs").text
    assert visitor.listed(before=11) == visitor.listed(before=11, type="smoke") != []
    assert visitor.listed(state="cancelled") == [7]
    assert visitor.listed(state="cancelled", type="smoke") == [7]
    assert visitor.get("/?state=cancelled").headers["location"] == "/jobs?state=cancelled"
    for filters in ({"text": " éCRIRE"}, {"text": "%"}, {"repo": "Shop"}, {"type": "implement"}):
        assert visitor.listed(**filters) == [60]
    assert visitor.listed(text="prompt") == visitor.listed(text="\0") == []
    for path in ("/jobs?state=odd", "/jobs?before=-1", "/hosts?hours=0", "/?hours=x"):
        answer = visitor.get(path)
        assert (answer.status_code, "will not do for" in answer.text) == (400, True), path
    for path in ("/jobs/61", f"/jobs/{2**70}", "/jobs/abc", "/batch?name=x", "/batch", "/nothing"):
        assert visitor.get(path).status_code == 404, path
    refused = visitor.send_form("/jobs/1/retry", text="My long note").text
    assert "only a failed, cancelled or parked" in refused
    assert "My long note" in refused
    for odd in ("", "\0", "w" * 200_000):
        assert visitor.get("/batch", params={"name": odd[:500]}).status_code in (400, 404)
        for path in ("/batch/retry", "/batch/cancel", "/hosts/pause", "/hosts/drain", "/submit"):
            assert visitor.send_form(path, name=odd, host=odd, repo=odd).status_code == 400, path
        for path in ("1/answer", "1/say", "61/retry", "61/cancel", f"{2**70}/release"):
            assert visitor.send_form(f"/jobs/{path}", text=odd).status_code == 400, path

    first, second = (c.lease for c in store.exchange(request("alpha", "", wanted=2)).claims)
    run = AgentRun(name="a", kind="a", program="a", version=None, home="a", cost_usd=1.25)
    outcome = Outcome(error_kind=ErrorKind.AGENT_ERROR, evidence=Evidence(agent=run))
    reports = [Report(lease=lease, outcome=outcome) for lease in (first, second)]
    store.exchange(request("alpha", "", reports=reports))
    assert "$2.50 in 14 days" in visitor.get("/cost").text
    slots = visitor.get("/hosts").text.split('<svg role="img"')[1:]
    assert [slot.count('class="failed"') for slot in slots] == [1, 1]


def test_a_search_finds_what_the_list_shows_as_it_stands_now(site):
    visitor, store, _ = site
    night = Night(store)
    red = night.failed("Lint", ErrorKind.CHECK_FAILED, "ÜBEL.", argv=["sh", "-c", "echo it's"])
    ticket = night.queued("Round", ticket="#1")
    night.running("From the forge", ticket="#9")
    titled = night.claim.lease.job_id
    assert visitor.listed(text="1") == visitor.listed(text="#1") == [red, ticket]
    for text in ("check_failed", "check_failed: übel", shlex.join(store.get(red).job.argv), "it's"):
        assert visitor.listed(text=text) == [red], text
    assert visitor.listed(text="overflow") == []

    issue = IssueSeen(number=9, title="Prices overflow", url="https://forge.invalid/issues/9")
    night.host.report(night.claim, failure(issue=issue))
    store.retry([red])
    assert visitor.listed(text="overflow", state="failed") == [titled]
    assert visitor.listed(text="check_failed") == []
    assert store.forget([titled], 0) == [titled]
    tiles = re.findall(r"<b>(\d+)</b>", visitor.get("/jobs?repo=shop").text)
    assert tiles == ["2", "2", "0", "0", "0", "0", "0"]


def test_a_crowded_night_hides_neither_its_failures_nor_the_work_to_review(site):
    visitor, store, _ = site
    night = Night(store)
    ready = [night.published("Good", (1, 1, 0), 0.1, "Done.", batch="all") for _ in range(8)]

    def crowd(end):
        store.submit([job(max_attempts=1, batch="all")] * 110)
        while claims := night.host.exchange(wanted=110).claims:
            night.host.exchange(reports=[Report(lease=c.lease, outcome=end(c)) for c in claims])

    crowd(success)
    store.submit([job(requires=["gpu"])] * 60)
    shown = visitor.listed("/")
    assert (shown[:8], len(shown)) == (ready, 50)
    assert visitor.listed("/batch", name="all")[:8] == ready

    crowd(lambda _: failure())
    assert visitor.listed("/")[35:40] == ready[-5:]
    assert "More than 35 jobs need you" in visitor.get("/").text


def test_a_schedule_that_fails_all_night_hides_no_other_failure(server, store, host):
    night = Night(store)
    early = night.failed("Migrate", ErrorKind.CHECK_FAILED, "It is red.")
    runs = store.submit([job(max_attempts=1, batch="schedule:poll")] * 60)
    for _ in runs:
        night.host.report(night.host.claim(), failure())
    told = [each["id"] for each in json.loads(host.ctl("summary", "--json").stdout)["jobs"]]
    assert Visitor(server, server.token("read")).listed("/") == told == [early, *runs[-49:]]


def test_a_flag_on_work_that_was_retried_or_cancelled_needs_nobody(server, store):
    night, visitor = Night(store), Visitor(server, server.token("read"))
    job_id = night.running("Half of it")
    outcome = failure(ErrorKind.CHECK_FAILED)
    outcome.account = Account(status=Status.PARTIAL, summary="I did half.")
    night.host.report(night.claim, outcome)
    assert "1 job needs you" in visitor.get("/").text
    for act in (store.retry, store.cancel):
        act([job_id])
        assert "Nothing needs you" in visitor.get("/").text


def test_the_first_page_and_the_commands_tell_one_story(server, store, host):
    ids = Night(store).all()
    page = html.unescape(Visitor(server, server.token("read")).get("/").text)
    told = json.loads(host.ctl("summary", "--json").stdout)["jobs"]
    assert [str(each["id"]) for each in told] == re.findall(r' id="job-(\d+)"', page)
    assert [each["result"] for each in told] == re.findall(r'badge \w+">(.*?)<', page)
    assert all(each["what"] in page for each in told)

    assert host.ctl("summary", "--batch", "bump").stdout.splitlines() == [
        *("In all: 1 succeeded.", "", "Done"),
        f"{ids['unchanged']}  no change  docs  Bump the linter",
    ]
    listed = host.ctl("list").stdout
    assert re.search(r"billing +PAY-88 Retry failed webhooks +4 files \+118 -9", listed)
    assert re.search(r"shop +Translate the checkout page", host.ctl("top").stdout)


def test_a_form_from_an_old_page_does_not_act_on_what_its_sender_has_not_seen(site):
    visitor, store, _ = site
    night = Night(store)
    for verb, kind in (("retry", ErrorKind.TIMEOUT), ("release", ErrorKind.HELD)):
        job_id = night.failed("Work", kind, "It stopped.")
        form = rf'(?s)action="(/jobs/{job_id}/{verb})".*?name="attempt" value="(\d+)"'
        path, seen = re.search(form, visitor.get("/").text).groups()
        store.retry([job_id])
        night.host.report(night.host.claim(), failure(kind))
        before = store.get(job_id)
        assert "has run again" in visitor.send_form(path, attempt=seen).text
        assert store.get(job_id) == before
    store.cancel([job_id])
    assert "it is cancelled" in visitor.send_form(path, attempt=2).text


def test_a_command_in_a_repository_is_published_as_the_form_says(server, store, remote):
    visitor = Visitor(server, server.token("submit"))
    for fields in ({"repo": remote.url}, {"repo": remote.url, "until": "ran"}, {}):
        assert visitor.send_form("/submit", command="./codemod", **fields).status_code == 303
    queued = [(each.job.type, each.job.max_attempts) for each in store.jobs()]
    assert queued == [("implement", 1), ("command", 1), ("command", 1)]
    agent = {"repo": remote.url, "prompt": "Tidy", "until": "ran"}
    assert "command: give one" in visitor.send_form("/submit", **agent).text


def test_a_schedules_button_names_the_one_run_that_it_retries(server, store):
    visitor, night = Visitor(server, server.token("submit")), Night(store)
    runs = [night.failed("Bump", ErrorKind.TIMEOUT, "Slow.", batch="schedule:bump") for _ in "ab"]
    assert "Retry the last run" in visitor.get("/batch?name=schedule:bump").text
    visitor.send_form("/batch/retry", name="schedule:bump")
    assert [store.get(each).state for each in runs] == ["failed", "queued"]


def test_a_killed_supervisor_is_not_taken_for_a_busy_one(server, host):
    supervisor = host.start()
    assert host.finish("true")["state"] == "succeeded"
    supervisor.kill()
    supervisor.wait()
    waiting = host.submit("true")
    reason = json.loads(host.ctl("show", waiting, "--json").stdout)["waiting_for"]
    visitor = Visitor(server, server.token("read"))
    assert "executor run" in reason
    assert all(reason in visitor.get(path).text for path in ("/", "/jobs"))


def test_a_server_takes_no_ring_from_the_supervisor_beside_it(server, store):
    visitor, bell = Visitor(server, server.token("read")), store.doorbell()
    for _ in range(5):
        store.submit([job()])
        visitor.get("/healthz")  # By its answer, the server has read whatever had rung for it.
        assert os.read(bell, 100) == b"\0"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[1;31mred\x1b(B\x1b[m\x07 \x1b]0;title\x07end\x1b[3", "red end"),
        ("\x1b]8;;file:///etc\x1b\\name\x1b]8;;\x1b\\", "name"),
        ("data:text/html,<b> javascript:x", "data:text/html,&lt;b&gt; javascript:x"),
        ('http://a/b"c', '<a href="http://a/b" rel="noreferrer">http://a/b</a>&#34;c'),
    ],
)
def test_a_workers_text_loses_its_codes_and_links_only_to_the_web(text, shown):
    assert linked(text) == shown


def test_attention_is_shown_as_text_in_the_list_the_page_and_the_event(site):
    visitor, store, _ = site
    [job_id] = store.submit([job("spec_review", repo="app", argv=["true"])])
    host = FakeHost(store, "a")
    outcome = success(claim := host.claim())
    outcome.judgement = Judgement(Ruling.REJECT, "<b>No</b>")
    host.report(claim, outcome)

    for path in ("/", "/jobs", f"/jobs/{job_id}"):
        assert re.search(r"(?s)verdict is reject.*&lt;b&gt;No", visitor.get(path).text), path
    text = "The review's verdict is reject: <b>No</b>"
    assert of_ending(store.get(job_id))["attention"] == [{"kind": "not_approved", "text": text}]
