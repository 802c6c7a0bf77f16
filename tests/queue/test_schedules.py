"""A schedule gives one run for each due time. These tests set the clock that the queue reads."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from threading import Barrier
from zoneinfo import ZoneInfo

import pytest

from executor.config.schedules import ScheduleSettings
from executor.config.settings import Settings
from executor.model.errors import ErrorKind
from executor.model.job import JobState
from executor.model.records import replace
from executor.queue.store import operator
from executor.queue.store.opening import open_store
from executor.queue.store.scheduler import Scheduler
from tests.queue.cast import FakeHost, failure, success

HOUR, DAY = 3600, 86400


def at(text):
    return datetime.fromisoformat(text).timestamp()


def schedule(cron="0 2 * * *", timezone="UTC", name="nightly", **job):
    return ScheduleSettings(name=name, cron=cron, timezone=timezone, job=job or {"type": "smoke"})


class Clockwork:
    """A real queue whose clock stands still until the test moves it."""

    def __init__(self, store, home):
        self.store, self.home, self.now = store, home, at("2027-01-01T00:00:30Z")

    def start(self, *schedules):
        """Does what a supervisor does when it starts."""
        scheduler = Scheduler(self.store, Settings(home=self.home, schedules=list(schedules)))
        scheduler.attend()
        return scheduler

    def look(self, moment, *schedulers, end=True):
        """Gives the jobs that are queued after a look at that time, and by default ends them."""
        self.now = at(moment) if isinstance(moment, str) else moment
        for scheduler in schedulers:
            scheduler.attend()
        queued = self.store.jobs(state=JobState.QUEUED)
        if end and queued:
            self.store.cancel([each.id for each in queued])
        return queued


@pytest.fixture
def clock(tmp_path, monkeypatch):
    with closing(open_store(Settings(home=tmp_path))) as store:
        clockwork = Clockwork(store, tmp_path)
        monkeypatch.setattr(time, "time", lambda: clockwork.now)
        yield clockwork


def a_year_of_half_hours(zone):
    """Gives each with the local clock's reading, and the readings that it has newly reached."""
    start, step = int(at("2027-01-01T00:00Z")), timedelta(minutes=30)
    highest = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    for moment in range(start + 1800, start + 365 * DAY + 1, 1800):
        reading, reached = datetime.fromtimestamp(moment, zone).replace(tzinfo=None), []
        while highest < reading:
            reached.append(highest := highest + step)
        yield moment, reading, reached


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe"])
def test_in_a_year_each_due_time_runs_exactly_once(clock, zone):
    """Between them the zones leave out 02:00 and 02:30, and repeat 01:30 and 02:30."""
    crons = {"daily": "30 2 * * *", "weekly": "30 1 * * sun", "by-the-clock": "*/30 2 * * sun"}
    schedules = [schedule(cron, zone, name) for name, cron in crons.items()]
    expected = []
    for moment, reading, reached in a_year_of_half_hours(ZoneInfo(zone)):
        is_due = {
            "daily": any(f"{each:%H:%M}" == "02:30" for each in reached),
            "weekly": any(f"{each:%w %H:%M}" == "0 01:30" for each in reached),
            "by-the-clock": f"{reading:%w %H}" == "0 02",
        }
        expected += [(moment, f"schedule:{name}") for name in crons if is_due[name]]
    hosts, dice, runs = [clock.start(*schedules) for _ in range(2)], random.Random(zone), []

    for due in sorted({moment for moment, _ in expected}):
        assert clock.look(due - 1, dice.choice(hosts)) == []
        if dice.random() < 0.1:
            hosts[0] = clock.start(*schedules)
        dice.shuffle(hosts)
        runs += clock.look(due, *hosts)
    runs += clock.look("2028-01-01T00:00Z", *hosts)

    assert [(run.submitted_at, run.job.batch) for run in runs] == expected
    assert sum(batch == "schedule:daily" for _, batch in expected) == 365


def test_missed_times_run_once_and_a_new_schedule_has_missed_none(clock):
    clock.now = at("2027-01-01T12:00Z")
    clock.start(schedule())
    assert clock.look(clock.now) == []

    clock.now = at("2027-01-09T12:00Z")
    assert clock.store.schedules([schedule()])[0].next_run == at("2027-01-02T02:00Z")
    host = clock.start(schedule())
    assert len(clock.look(clock.now)) == 1
    assert clock.look("2027-01-10T01:59Z", host) == []
    assert len(clock.look("2027-01-10T02:00Z", host)) == 1


def test_a_schedule_that_is_first_read_in_its_own_minute_runs_once(clock):
    clock.now = at("2027-01-01T02:00:40Z")
    clock.start(schedule())
    assert len(clock.look(clock.now)) == 1
    clock.start(schedule("0 2,3 * * *"))
    assert clock.look(clock.now) == []


def test_a_changed_timing_starts_afresh_and_a_changed_job_keeps_the_time_owed(clock):
    clock.start(schedule())
    clock.now = at("2027-01-01T12:00Z")
    assert not clock.store.schedules([schedule("0 9 * * *")])[0].active
    clock.start(schedule("0 9 * * *"))
    assert clock.look(clock.now) == []

    clock.now += DAY
    clock.start(schedule("0 9 * * *", argv=["new"]))
    assert [run.job.argv for run in clock.look(clock.now)] == [["new"]]


def test_servers_that_disagree_on_a_timing_lose_no_time_and_repeat_none(clock):
    servers = clock.start(schedule("0 2,4 * * *")), clock.start(schedule("0 3,4 * * *"))
    hours = range(1, 6)
    runs = [len(clock.look(at("2027-01-01T00:05Z") + hour * HOUR, *servers)) for hour in hours]
    assert runs == [0, 1, 1, 1, 0]


def test_a_time_is_skipped_while_a_run_is_queued_or_running_but_not_while_it_is_parked(clock):
    scheduler, host = clock.start(schedule()), FakeHost(clock.store, "alpha")
    [first] = clock.look("2027-01-01T02:00Z", scheduler, end=False)
    assert [run.id for run in clock.look("2027-01-02T02:00Z", scheduler, end=False)] == [first.id]
    claim = host.claim()
    assert clock.look("2027-01-03T02:00Z", scheduler) == []
    [listed] = clock.store.schedules([schedule()])
    assert (listed.skipped, listed.last_run.id) == (2, first.id)

    host.report(claim, failure(ErrorKind.NEEDS_PERSON))
    assert clock.store.get(first.id).state == "parked"
    assert clock.look("2027-01-03T03:00Z", scheduler) == []
    assert len(clock.look("2027-01-04T02:00Z", scheduler)) == 1
    assert clock.store.schedules([schedule()])[0].skipped == 0


def test_a_run_that_is_retried_overlaps_no_other_and_a_batch_retries_only_its_last(clock):
    scheduler, host = clock.start(schedule()), FakeHost(clock.store, "alpha")
    for day in (1, 2, 3):
        clock.look(f"2027-01-0{day}T02:00Z", scheduler)

    assert clock.store.retry_batch("schedule:nightly") == [3]
    clock.store.retry([1])

    claim = host.claim()
    assert (claim.lease.job_id, host.claim_all()) == (3, [])
    assert clock.store.get(1).waiting_for == "job 3, of the same schedule"
    host.report(claim)
    assert host.claim_all() == [1]


def test_a_pull_request_that_is_still_followed_holds_up_no_run(clock):
    bump = schedule(repo="https://forge.invalid/app", argv=["bump"], until="merged", recurring="b")
    scheduler, host = clock.start(bump), FakeHost(clock.store, "alpha")
    clock.look("2027-01-01T02:00Z", scheduler, end=False)
    claim = host.claim()
    follow = replace(claim.job, type="follow", pr=1)
    host.report(claim, replace(success(claim), follow_ups=[follow]))

    clock.look("2027-01-02T02:00Z", scheduler, end=False)

    assert host.claim_all() == [2, 3]
    assert clock.store.schedules([bump])[0].last_run.id == 3


def test_a_clock_that_is_set_back_repeats_no_time(clock):
    host = clock.start(schedule())
    assert len(clock.look("2027-01-01T02:00Z", host)) == 1
    for moment in ("2027-01-01T01:00Z", "2027-01-01T02:00Z", "1970-01-02T00:00Z"):
        assert clock.look(moment, host) == []
    assert clock.look("2027-01-01T09:00Z", host) == []
    assert len(clock.look("2027-01-02T02:00Z", host)) == 1


def test_a_clock_that_was_years_ahead_does_not_silence_a_schedule(clock):
    host = clock.start(schedule())
    clock.look("2037-01-01T12:00Z", host)
    assert clock.look("2027-01-01T12:00Z", host) == []
    assert len(clock.look("2027-01-02T02:00Z", host)) == 1


def test_a_time_stays_owed_if_its_job_could_not_be_queued(clock, monkeypatch, tmp_path, caplog):
    broken = schedule(repo=str(tmp_path / "app"), argv=["true"])
    host = clock.start(broken)
    assert clock.look("2027-01-01T02:00Z", host) == []
    assert "does not exist" in clock.store.schedules([broken])[0].problem
    assert caplog.text.count("schedule nightly cannot run") == 1

    (tmp_path / "app").mkdir()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        submit = operator.submit
        patch.setattr(operator, "submit", lambda *args: submit(*args) and 1 / 0)
        clock.look("2027-01-01T03:00Z", host)
    assert clock.look(clock.now) == []

    assert len(clock.look(clock.now, host)) == 1
    assert clock.store.schedules([broken])[0].problem is None


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_many_that_look_at_the_same_moment_queue_one_job(queue_settings, store):
    settings, barrier = replace(queue_settings, schedules=[schedule("@yearly")]), Barrier(6)
    Scheduler(store, settings).attend()
    store.write(lambda tx: tx.change("UPDATE schedules SET counted_from = 1"))

    def look(own):
        barrier.wait()
        Scheduler(own, settings).attend()

    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        stores = [stack.enter_context(closing(open_store(settings))) for _ in range(6)]
        list(pool.map(look, stores))

    assert len(store.jobs()) == 1
    assert store.schedules(settings.schedules)[0].skipped == 0
