"""A step of the host's clock expires no file early, and keeps none for ever."""

import os
import time

import pytest

from tests.support.faketime import WallClock

DAY = 86400


@pytest.fixture
def clock(host):
    with WallClock() as clock:
        host.env |= clock.env
        yield clock


def backdate(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


@pytest.mark.parametrize("offsets", [[365 * DAY], [365 * DAY, 0], [-DAY, 100 * DAY, 200 * DAY]])
def test_files_expire_by_the_time_that_has_passed(host, clock, offsets):
    young, old = (host.home.log(host.submit("echo hello"), 1) for _ in range(2))
    host.once()
    for offset in offsets:
        clock.set(offset)
        host.ctl("gc")
    backdate(young, 12)
    backdate(old, 16)
    host.ctl("gc")
    assert (young.exists(), old.exists()) == (True, False)


def test_a_refused_report_is_kept_as_long_as_a_job(host):
    host.home.create()
    host.home.refused.mkdir()
    for days in (29, 31):
        (report := host.home.refused / f"{days}.1.json").write_text("{}")
        backdate(report, days)
    host.ctl("gc")
    assert [path.name for path in host.home.refused.iterdir()] == ["29.1.json"]


def test_resume_takes_the_latest_work_although_the_clock_went_back(host, clock, remote):
    work = {"repo": remote.url, "branch": "b", "max_attempts": 1}
    host.submit("touch first; false", type="implement", **work)
    host.once()
    clock.set(-DAY)
    host.submit("touch second; false", type="resume", **work)
    host.submit("touch third", type="resume", **work)
    host.once()
    assert remote.changed("b") == {"first", "second", "third"}
    with host.queue() as queue:
        assert queue.unpublished() == []


def test_a_clock_that_is_behind_after_a_reboot_lengthens_no_delay(host, clock):
    host.configure(retry_delay=2)
    job = host.submit('[ "$EXECUTOR_ATTEMPT" = 2 ]', max_attempts=2)
    host.once()
    with host.queue() as queue, queue.transaction(write=True) as tx:
        tx.change("UPDATE clocks SET boot_id = 'an earlier boot'")
    clock.set(-DAY)
    host.start()
    assert host.wait(job)["state"] == "succeeded"
    host.close()
