"""A step of the queue's wall clock ends no lease, and changes no delay or retention."""

import time
from contextlib import ExitStack, closing

import pytest

from tests.fleet.conftest import Fleet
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
