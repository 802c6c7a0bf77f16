import resource
import signal

import psutil
import pytest

from tests.support.waiting import until


def idle_child_of(host):
    status = host.status()
    others = [c for c in psutil.Process(status["pid"]).children() if c.pid != status["courier_pid"]]
    return status["courier_pid"] and others and others[0]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_what_befalls_a_waiting_child_costs_the_next_job_nothing(host, number):
    host.start()
    child = until(lambda: idle_child_of(host))
    child.send_signal(number)
    if number is signal.SIGKILL:
        until(lambda: not child.is_running())

    job = host.finish("true", timeout="20s")

    assert (job["state"], len(job["attempts"])) == ("succeeded", 1)


def test_every_job_has_a_child_of_its_own(host):
    ids = [host.submit("echo $PPID") for _ in range(30)]

    host.once()

    assert len({int(host.log(job_id)) for job_id in ids}) == 30


def test_slots_are_not_limited_by_a_low_soft_limit_on_descriptors(host):
    ids = [host.submit("true") for _ in range(20)]
    few = (40, resource.getrlimit(resource.RLIMIT_NOFILE)[1])

    host.once("--slots", 20, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, few))

    assert [len(host.show(job_id)["attempts"]) for job_id in ids] == [1] * 20
