"""Real supervisors and servers queue the jobs of their schedules."""

import json
import time
from contextlib import closing

from executor.queue.store.opening import open_store
from tests.support.faketime import WallClock
from tests.support.server import Server
from tests.support.waiting import until

YEARLY = '[[schedules]]\nname = "new year"\ncron = "0 0 1 1 *"\ntimezone = "Asia/Tokyo"\n'
YEARLY += 'job = { argv = ["echo", "ran"] }\n'
NEW_YEAR_2036 = 2082726000  # In Tokyo.


def listed(host):
    [schedule] = json.loads(host.ctl("schedules", "--json").stdout)
    return schedule


def test_runs_from_cron_give_one_job_for_the_times_that_they_missed(host):
    host.configure(YEARLY)
    assert "not started" in host.ctl("schedules").stdout
    with WallClock() as clock:
        host.env |= clock.env
        for days in (-1000, 1, 2):
            clock.set(NEW_YEAR_2036 + days * 86400 - int(time.time()))
            host.once()

        [_, row] = host.ctl("schedules").stdout.splitlines()

    assert row.split()[-5:] == ["1", "succeeded", "Thu", "2037-01-01", "00:00"]


def test_a_mistyped_repository_is_named_before_any_supervisor_reads_it(host):
    host.configure(YEARLY.replace("{ argv", '{ repo = "Shop", argv'))
    assert "cannot run: repo: 'Shop' is no URL and no name" in host.ctl("schedules").stdout


def test_a_supervisor_takes_a_schedule_at_a_reload_and_wakes_for_its_time(host):
    host.configure(heartbeat="4m")
    with WallClock() as clock:
        clock.set(NEW_YEAR_2036 - 86400 - int(time.time()))
        host.env |= clock.env
        host.start()
        host.configure(YEARLY, heartbeat="4m")
        host.ctl("reload")
        until(lambda: listed(host)["active"], what="the schedule")
        clock.set(NEW_YEAR_2036 - 3 - int(time.time()))
        host.ctl("reload")

        with host.queue() as queue:
            [run] = until(queue.jobs, what="the run")

        assert run.submitted_at >= NEW_YEAR_2036
        assert host.wait(run.id)["state"] == "succeeded"
        host.close()


def test_two_servers_of_one_database_queue_one_job_which_a_host_runs(host, postgres, tmp_path):
    database, own = postgres.fresh_database(), YEARLY.replace("new year", "own")
    with (
        Server(tmp_path / "one", database, config=YEARLY) as first,
        closing(open_store(first.settings)) as store,
    ):
        until(lambda: store.read(lambda tx: tx.rows("SELECT 1 FROM schedules")), what="its row")
        first.stop()
        store.write(lambda tx: tx.change("UPDATE schedules SET counted_from = 1"))  # Years missed.
        with Server(tmp_path / "two", database, config=YEARLY):
            first.start()
            until(store.jobs, what="the job")
            access = {"queue": first.url, "trusted_submitters": ["(schedule)"]}
            host.configure(own, token=first.token("host"), **access)
            assert "schedules do nothing on a host with a queue" in host.once().stderr
            host.configure(own, token=first.token("read"), **access)
            assert "belong in its server's settings: own" in host.ctl("schedules").stderr
            assert listed(host)["last_run"]["state"] == "succeeded"
        assert [each.submitters for each in store.jobs()] == [["(schedule)"]]
