import signal
import subprocess

from executor.process.child import Termination
from executor.process.clock import NEVER, now
from executor.process.tree import ProcessId


def test_many_requests_give_one_sigterm_and_the_earliest_sigkill():
    sent = []
    termination = Termination(sent.append)
    termination.request(NEVER)
    termination.enforce()
    assert sent == [signal.SIGTERM]
    termination.request(now())
    termination.request(NEVER)
    termination.enforce()
    termination.enforce()
    assert sent == [signal.SIGTERM, signal.SIGKILL]


def test_a_reaped_process_is_never_signalled():
    sent = []
    termination = Termination(sent.append)
    termination.release()
    termination.request(now())
    termination.enforce()
    assert sent == []


def test_the_heir_of_a_pid_is_not_taken_for_its_earlier_owner():
    with subprocess.Popen(["sleep", "600"]) as process:
        heir = ProcessId.of(process.pid)
        ProcessId(heir.pid, heir.start_ticks - 1).send(signal.SIGKILL)
        heir.send(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM
