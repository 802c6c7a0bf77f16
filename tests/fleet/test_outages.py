import pytest

from tests.support.processes import alive
from tests.support.waiting import until

FAULTS = ["refuse", "swallow"]


def reports_owed(host):
    return list(host.home.records.iterdir())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_host_cut_off_stops_its_worker_in_time_and_later_brings_only_its_verdict(
    fleet, remote, tmp_path, fault
):
    fleet.tables = f'[repos.app]\nurl = "{remote.url}"\nshare_checkpoints = true\n'
    desk, first, second = fleet.desk(), fleet.machine("a", lease=8), fleet.machine("b")
    remote.hook("post-receive", f"cat >> {tmp_path}/pushes")
    pid = tmp_path / "pid"
    script = f"""
        if [ "$EXECUTOR_ATTEMPT" = 1 ]; then
            trap '' TERM; echo $$ > {pid}; echo working
            until [ -e {tmp_path}/cut ]; do sleep 0.05; done
            echo a > by; git add by; git commit -qm Late; exec sleep 600
        fi
        if [ -e /proc/$(cat {pid}) ]; then echo overlap > by; else echo b > by; fi"""
    job = desk.submit(
        script, type="implement", repo="app", branch="work", prompt="Work.", resumable=True
    )
    first.start()
    first.await_output(job, "working")
    first.wire.fault = fault
    (tmp_path / "cut").touch()
    second.start()
    assert desk.wait(job)["state"] == "succeeded"
    assert remote.read("work", "by") == "b"
    assert desk.show(job)["attempts"][0]["evidence"]["cleanup"]["verdict"] == "unconfirmed"

    first.wire.fault = None
    until(lambda: not reports_owed(first))
    shown = desk.show(job)
    late = shown["attempts"][0]
    assert (shown["state"], late["error_kind"]) == ("succeeded", "lease_lost")
    assert late["evidence"]["cleanup"]["verdict"] == "confirmed"
    assert (tmp_path / "pushes").read_text().split()[1:] == [remote.head("work"), "refs/heads/work"]
    assert "working" in desk.ctl("logs", job, "--attempt", 1).stdout


@pytest.mark.parametrize("fault", FAULTS)
def test_a_result_finished_in_a_short_outage_is_delivered(fleet, tmp_path, fault):
    desk, host = fleet.desk(), fleet.machine("a", lease=24)
    job = desk.submit(f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo ended")
    host.start()
    host.await_output(job, "begun")
    host.wire.fault = fault
    (tmp_path / "go").touch()
    until(lambda: (status := host.status())["blocked"] and not status["running"])
    assert desk.show(job)["state"] == "running"
    host.wire.fault = None
    shown = desk.wait(job)
    assert (shown["state"], len(shown["attempts"])) == ("succeeded", 1)
    assert "begun\nended\n" in desk.ctl("logs", job).stdout


def test_a_revoked_token_ends_the_supervisor_in_good_order_and_its_reports_are_kept(fleet):
    desk, host = fleet.desk(), fleet.machine("a")
    script = '[ "$EXECUTOR_ATTEMPT" = 1 ] || exit 0; echo "pid $$ ."; exec sleep 600'
    job = desk.submit(script, max_attempts=2)
    supervisor = host.start()
    host.await_output(job, " .\n")
    worker = int(host.log(job).rpartition("pid ")[2].split()[0])
    assert fleet.server.command("token", "revoke", "a").returncode == 0
    assert supervisor.wait(60) == 77
    assert not alive(worker)
    assert "Traceback" not in host.supervisor_log
    assert len(reports_owed(host)) == 1

    host.configure(queue=fleet.server.url, token=fleet.server.token("host", "a"))
    host.start()
    stopped, again = desk.wait(job)["attempts"]
    assert (stopped["error_kind"], again["error_kind"]) == ("shutdown", None)
    assert stopped["evidence"]["cleanup"]["verdict"] == "confirmed"
