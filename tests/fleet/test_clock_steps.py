"""A step of the queue's wall clock ends no lease, and changes no delay or retention."""

import time
from contextlib import ExitStack, closing

import pytest

from executor.model.outcome import FollowMemory
from tests.fleet.conftest import Fleet
from tests.queue.cast import FakeHost, on_branch, success
from tests.support.faketime import WallClock
from tests.support.server import Server
from tests.support.waiting import until

YEAR = 365 * 86400


@pytest.fixture
def clock():
    with WallClock() as clock:
        yield clock


@pytest.fixture(params=["sqlite", "postgresql"])
def machines(request, clock, make_host, tmp_path):
    """Gives a desk and a host, whose queue keeps time by `clock`."""
    settings = {"heartbeat": 0.2, "retry_delay": "5m"}
    if request.param == "sqlite":
        host = make_host()
        host.configure(**settings)
        host.env |= clock.env
        yield host, host
        host.close()
        return
    request.getfixturevalue("postgres")
    from tests.support.postgres import Postgres

    class Stepped(Postgres):
        def _as_owner(self):
            options = super()._as_owner()
            is_initialised = (self.folder / "data").exists()
            return options | {"env": options["env"] | (clock.env if is_initialised else {})}

    with ExitStack() as stack:
        database = stack.enter_context(closing(Stepped()))
        server = stack.enter_context(Server(tmp_path / "server", database.url()))
        fleet = Fleet(server, make_host, stack)
        yield fleet.desk(), fleet.machine("a", **settings)


def step(clock, desk, offset):
    """Steps the clock, and waits until a job has run by the new time."""
    clock.set(offset)
    ended = desk.wait(desk.submit("true"))
    with desk.queue() as queue:
        assert abs(queue.get(ended["id"]).finished_at - time.time() - offset) < 100


def test_steps_either_way_end_no_lease_delay_or_retention(clock, machines, tmp_path):
    desk, host = machines
    healthy = desk.submit(f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    delayed, done = desk.submit("false", max_attempts=2), desk.submit("true")
    host.start()
    host.await_output(healthy, "begun")
    desk.wait(done)
    until(lambda: [each for each in desk.show(delayed)["attempts"] if each["error_kind"]])
    for offset in (600, -600, YEAR):
        step(clock, desk, offset)
    desk.home.create()
    desk.ctl("gc")
    assert desk.show(done)["state"] == "succeeded"
    assert len(desk.show(delayed)["attempts"]) == 1
    (tmp_path / "go").touch()
    assert [attempt["error_kind"] for attempt in desk.wait(healthy)["attempts"]] == [None]


def test_a_step_back_lengthens_no_delay(clock, host):
    host.configure(heartbeat=0.2, retry_delay=2)
    host.env |= clock.env
    job = host.submit('[ "$EXECUTOR_ATTEMPT" = 2 ]', max_attempts=2)
    host.start()
    until(lambda: [each for each in host.show(job)["attempts"] if each["error_kind"]])
    clock.set(-3600)
    assert host.wait(job)["state"] == "succeeded"
    host.close()


def test_a_follows_patience_moves_with_a_step_and_not_with_another_boot():
    memory = FollowMemory(since=5000.0).on_clock("boot", 1000.0)
    later = [("boot", 1000.1), ("boot", 1600.0), ("boot", 400.0), ("other", 1600.0)]
    assert [memory.on_clock(*clock).since for clock in later] == [5000, 5600, 4400, 5000]


def test_the_latest_publication_stays_the_latest_after_a_step_back(host):
    with host.queue() as store:
        worker = FakeHost(store, "alpha")
        for head in ("earlier", "later"):
            with store.transaction(write=True) as tx:
                tx.change("UPDATE publications SET published_at = published_at + 600")
            store.submit([on_branch()])
            outcome = success(claim := worker.claim())
            outcome.evidence.publication.head = outcome.evidence.verification.tested_head = head
            worker.report(claim, outcome)
        store.submit([on_branch(type="follow")])
        assert [each.publication.head for each in worker.claim().published] == ["later", "earlier"]
