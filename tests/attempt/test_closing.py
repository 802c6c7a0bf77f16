import socket

from executor.attempt.attempt import Attempt, Resource
from executor.attempt.record import read_record, record_path
from executor.attempt.run import run_attempt
from executor.model.exchange import Host, Request
from executor.process.channel import Channel
from executor.process.clock import lease_now
from executor.process.fork import call_in_child


def test_a_bug_still_saves_work_then_drops_resources_closes_the_log_and_unlocks(host):
    host.submit("true")
    host.home.create()
    settings = host.settings
    with host.queue() as queue:
        us = Host(id="id", name="name", boot_id="boot", offers=frozenset({"type:*"}))
        request = Request(host=us, lease_seconds=300, retry_delay=0, wanted=1)
        [claim] = queue.exchange(request).claims
    events = []

    class Noting(Resource):
        def __init__(self, attempt):
            self.log = attempt.log

        def happen(self, event):
            events.append(event)
            self.log.note(f"now {event}")

        def checkpoint(self):
            self.happen("save")

        def share(self, outcome):
            self.happen("share")
            raise OSError("one step that fails stops no other")

        def attach_patch(self, outcome):
            self.happen("patch")

        def drop(self):
            self.happen("drop")

        def unlock(self, outcome):
            self.happen("unlock")

    def buggy(attempt):
        attempt.hold(Noting(attempt))
        raise RuntimeError("x" * 10_000)

    def run():
        ours, _supervisors = socket.socketpair()
        attempt = Attempt.begin(claim, settings, host.home, Channel(ours), lease_now(), None)
        run_attempt(attempt, buggy)
        return events

    assert call_in_child(run) == ["save", "share", "patch", "drop", "unlock"]
    log = host.log(claim.lease.job_id)
    assert "Traceback" in log
    assert log.endswith("now drop\n")
    record = read_record(record_path(host.home, claim.lease))
    assert (record.finished, record.outcome.error_kind) == (True, "internal")
    assert len(record.outcome.error_message) <= 2000
