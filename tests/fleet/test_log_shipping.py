from executor.config.home import Home
from executor.model.exchange import Host, Lease, Reply, Report, Request
from executor.model.outcome import Outcome
from executor.queue.store.logs import LARGEST_READ
from executor.supervisor.courier.log_shipping import LogShipper

SHORT, LONG = (Lease(job_id=n, number=1, token=f"token{n}") for n in (1, 2))


def test_a_report_waits_for_its_log_as_a_heartbeat_and_holds_up_no_other(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    home.log(1, 1).write_bytes(b"short")
    home.log(2, 1).write_bytes(bytes(LARGEST_READ) + b"end")
    shipper = LogShipper(home)

    def load(*leases):
        reports = [Report(lease=lease, outcome=Outcome()) for lease in leases]
        host = Host(id="a", name="a", boot_id="boot")
        return shipper.load(
            Request(host=host, lease_seconds=60, retry_delay=0, reports=reports, heartbeats=[])
        )

    first = load(SHORT, LONG)
    assert [report.lease for report in first.reports] == [SHORT]
    assert [beat.lease for beat in first.heartbeats] == [LONG]
    shipper.heard(first, Reply(log_sizes={SHORT.token: 5, LONG.token: LARGEST_READ}))
    second = load(LONG)
    assert [report.lease for report in second.reports] == [LONG]
    assert [piece.data for piece in second.logs] == [b"end"]
