"""What people read still shows a job whose report holds odd names."""

import pytest

from executor.model.evidence import Phase
from executor.model.exchange import Heartbeat
from tests.dashboard.conftest import Visitor
from tests.jobs.test_integrating import NEVER, diverge, reconcile, succeeded
from tests.queue.cast import FakeHost
from tests.queue.test_odd_names import future_outcome


@pytest.mark.parametrize("over_http", [False, True])
def test_a_protected_path_that_is_not_utf8_is_reported(
    host, server, make_host, make_remote, over_http
):
    remote = make_remote({"README": "hello\n", ".executor.toml": 'protected = ["ci/"]\n'})
    diverge(remote, "clash", ours={"ci/caf\udce9": "ours"}, theirs={"ci/caf\udce9": "theirs"})
    tables, worker = f'[repos.app]\nurl = "{remote.url}"\n', host
    if over_http:
        worker = make_host()
        worker.configure(tables, queue=server.url, token=server.token("host"))
    job_id = reconcile(host, remote, "clash", NEVER)

    worker.once()

    assert "ci/caf?" in succeeded(host, job_id)["result"]["protected"]
    assert len(host.show(job_id)["attempts"]) == 1
    assert "ci/caf?" in host.ctl("show", job_id).stdout
    with Visitor(server, server.token("read")) as visitor:
        assert visitor.get(f"/jobs/{job_id}").status_code == 200


def test_an_unknown_error_kind_and_phase_are_shown_as_they_are(host, server):
    job_id = host.submit("true")
    with host.queue() as queue, Visitor(server, server.token("read")) as visitor:
        newer = FakeHost(queue, "newer")
        claim = newer.claim()
        newer.exchange(heartbeats=[Heartbeat(lease=claim.lease, phase=Phase("dream"))])
        assert "Phase: dream" in visitor.get("/jobs").text
        newer.report(claim, future_outcome())

        assert all("moon_phase" in visitor.get(page).text for page in ("/", f"/jobs/{job_id}"))
        assert visitor.get("/hosts").status_code == 200
    for command in (["show", job_id], ["list"], ["summary"]):
        assert "moon_phase" in host.ctl(*command).stdout
    assert host.show(job_id)["attempts"][0]["evidence"]["phases"] == {"dream": 1.5}
