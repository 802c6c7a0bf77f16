"""Every queue passes on an order to pause or resume a host, once and for one run."""

import pytest

from executor.model.errors import InputError
from executor.model.exchange import PauseOrder
from executor.model.records import replace
from tests.queue.cast import FakeHost, job


def says(host, **facts):
    host.identity = replace(host.identity, **facts)
    return host.exchange()


def test_an_order_is_repeated_until_obeyed_and_then_the_hosts_own_word_counts(queue, host):
    host.exchange()
    queue.submit([job()])
    queue.pause("alpha", True)
    reply = host.exchange(wanted=1)
    assert (reply.pause, reply.claims) == (PauseOrder(1, True), [])
    assert queue.hosts()[0].state == "paused"
    assert says(host, state="paused", obeyed=1).pause is None

    queue.pause("alpha", False)
    assert host.exchange().pause == PauseOrder(2, False)
    says(host, state="running", obeyed=2)
    assert says(host, state="paused").pause is None  # By `executor-ctl pause` on the host.
    says(host, state="running")

    queue.pause("alpha", True)
    assert says(host, run="the next", obeyed=0).pause is None
    assert host.claim_all() == [1]
    says(host, state="stopped")
    with pytest.raises(InputError, match="alpha is stopped"):
        queue.pause("alpha", False)


def test_a_released_host_gets_no_jobs_while_it_is_to_pause(queue):
    old = FakeHost(queue, "old", released=True)
    old.exchange()
    queue.submit([job()])
    queue.pause("old", True)
    assert old.claim_all() == []
    queue.pause("old", False)
    assert (old.claim_all(), queue.hosts()[0].state) == ([1], "running")
    says(old, state="paused")
    with pytest.raises(InputError, match="unpause` there"):
        queue.pause("old", False)
