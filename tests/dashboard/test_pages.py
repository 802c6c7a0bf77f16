import html
import re
from contextlib import closing

import pytest

from executor.config.submissions import received
from executor.model.errors import ErrorKind
from executor.model.evidence import AgentRun, Evidence
from executor.model.exchange import LogPiece, Report
from executor.model.judgement import Judgement, Ruling
from executor.model.outcome import Outcome
from executor.monitoring.events import of_ending
from executor.queue.store.opening import open_store
from executor.server.dashboard.job_pages import LOG_BYTES
from executor.server.dashboard.rendering import linked
from tests.dashboard.conftest import Visitor
from tests.queue.cast import FakeHost, job, success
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
    assert 'href="/?before=11">Older' in visitor.get("/").text
    assert visitor.listed(before=11) == visitor.listed(before=11, type="smoke") != []
    assert (
        visitor.listed(state="cancelled") == visitor.listed(state="cancelled", type="smoke") == [7]
    )
    for filters in ({"text": " éCRIRE"}, {"text": "%"}, {"repo": "Shop"}, {"type": "implement"}):
        assert visitor.listed(**filters) == [60]
    assert visitor.listed(text="prompt") == visitor.listed(text="\0") == []
    for path in ("/?state=odd", "/?before=-1", "/jobs/x", "/hosts?hours=0", "/jobs/1?until=x"):
        assert visitor.get(path).status_code == 400, path
    for path in ("/jobs/61", f"/jobs/{2**70}", "/jobs/1?attempt=9", "/nothing"):
        assert visitor.get(path).status_code == 404, path
    assert "only a failed, cancelled or parked" in visitor.send_form("/jobs/1/retry").text

    first, second = (c.lease for c in store.exchange(request("alpha", "", wanted=2)).claims)
    log = "".join(f"ligne n° {number}\n" for number in range(10_000))
    run = AgentRun(name="a", kind="a", program="a", version=None, home="a", cost_usd=1.25)
    outcome = Outcome(error_kind=ErrorKind.AGENT_ERROR, evidence=Evidence(agent=run))
    reports = [Report(lease=lease, outcome=outcome) for lease in (first, second)]
    pieces = [LogPiece(lease=first, offset=0, data=log.encode())]
    store.exchange(request("alpha", "", logs=pieces, reports=reports))
    assert "$2.50 in 14 days" in visitor.get("/cost").text
    slots = visitor.get("/hosts").text.split("<svg>")[1:]
    assert [slot.count('class="failed"') for slot in slots] == [1, 1]

    parts, earlier = [], [f"/jobs/{first.job_id}"]
    while earlier:
        page = visitor.get(html.unescape(earlier[0])).text
        parts.insert(0, re.search(r'<pre class="log".*?>(.*?)</pre>', page, re.S)[1])
        earlier = re.findall(r'href="([^"]*)#log">Earlier', page)
    assert "".join(parts) == log
    assert max(map(len, parts)) <= LOG_BYTES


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


def test_a_diff_hides_nothing_behind_control_characters(server, host, remote):
    worker = r"printf '\ta = \033]; hidden()\r-b\342\200\256\n' > code"
    job = host.submit(worker, type="implement", repo=remote.url, branch="odd")
    host.once()
    page = Visitor(server, server.token("read")).get(f"/jobs/{job}").text
    assert '"added">+\t' + r"a = \x1b]; hidden()\r-b\u202e</span>" in page


def test_attention_is_shown_as_text_in_the_list_the_page_and_the_event(site):
    visitor, store, _ = site
    [job_id] = store.submit([job("spec_review", repo="app", argv=["true"])])
    host = FakeHost(store, "a")
    outcome = success(claim := host.claim())
    outcome.judgement = Judgement(Ruling.REJECT, "<b>No</b>")
    host.report(claim, outcome)

    for path in ("/", f"/jobs/{job_id}"):
        assert "verdict is reject: &lt;b&gt;No" in visitor.get(path).text
    text = "The review's verdict is reject: <b>No</b>"
    assert of_ending(store.get(job_id))["attention"] == [{"kind": "not_approved", "text": text}]
