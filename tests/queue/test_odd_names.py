"""Names that are not UTF-8, and names that this version does not know, travel like any other."""

import json
import pickle

import msgspec
import pytest

from executor.attempt.record import Record, read_record, record_path
from executor.model.errors import ErrorKind
from executor.model.evidence import Cleanup, CleanupVerdict, Phase
from executor.model.exchange import Heartbeat, Lease
from executor.model.job import JobState
from executor.model.outcome import Outcome
from tests.queue.cast import FakeHost, job, on_branch, success

FROM_THE_FUTURE = b"""{"version": 2, "classification": "evaporated", "error_kind": "moon_phase",
    "error_message": "The moon is full.", "evidence": {"phases": {"dream": 1.5},
    "cleanup": {"verdict": "partial"}, "verification": {"verdict": "waived"}}}"""


def future_outcome():
    return msgspec.json.decode(FROM_THE_FUTURE, type=Outcome)


def test_a_success_on_a_base_whose_name_is_not_utf8_is_kept_whole(queue, host):
    [job_id] = queue.submit([on_branch(branch=None, type="rebase", pr=1)])
    claim = host.claim()
    outcome = success(claim)
    outcome.evidence.publication.branch = outcome.evidence.publication.base = "caf\udce9"
    outcome.result = {"by \udce9": ["Ren\udce9"], "ratio": float("nan")}

    host.report(claim, outcome)

    record = queue.get(job_id)
    assert record.state is JobState.SUCCEEDED
    assert record.attempts[0].outcome.result == {"by ?": ["Ren?"], "ratio": None}


def test_an_unknown_error_kind_parks_its_job_and_is_carried_as_it_is(queue, host):
    [job_id] = queue.submit([job()])
    claim = host.claim()
    host.exchange(heartbeats=[Heartbeat(lease=claim.lease, phase=Phase("dream"))])

    host.report(claim, future_outcome())

    record = queue.get(job_id)
    assert (record.state, record.error_kind) == (JobState.PARKED, "moon_phase")
    assert (record.error_message, record.attempts[0].phase) == ("The moon is full.", "dream")
    queue.retry([job_id])
    assert host.claim().previous.outcome == future_outcome()


def test_unknown_names_cross_between_processes():
    assert pickle.loads(pickle.dumps(future_outcome())) == future_outcome()


def test_an_unknown_verdict_on_a_cleanup_counts_as_the_worst():
    unknown = Cleanup(CleanupVerdict("partial"))
    assert Cleanup().then(unknown) == unknown.then(Cleanup(CleanupVerdict.FAILED)) == unknown


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 65, "two words", 7])
def test_what_no_version_could_call_a_kind_is_refused(name):
    with pytest.raises(ValueError, match="not a valid"):
        ErrorKind(name)


@pytest.fixture
def saved(make_host):
    """Returns a home with one unfinished record, that record's file, and its finished state."""
    home = make_host().home
    home.create()
    record = Record(
        lease=Lease(job_id=1, number=1, token="t"), submitted_at=1, repo=None, boot_id="b"
    )
    record.save(home)
    finished = msgspec.to_builtins(record) | {"finished": True}
    return home, home.path / record_path(home, record.lease), finished


def append(path, text):
    with path.open("a") as file:
        file.write(f"\n{text}")


def test_a_finished_record_with_unknown_names_reads_as_finished(saved):
    _, path, finished = saved
    append(path, json.dumps(finished | {"outcome": json.loads(FROM_THE_FUTURE)}))

    record = read_record(path)

    assert (record.finished, record.outcome) == (True, future_outcome())


def test_a_torn_line_costs_only_the_newest_state(saved):
    _, path, finished = saved
    append(path, json.dumps(finished)[:-9])

    assert not read_record(path).finished


@pytest.mark.parametrize("change", [{"version": 99}, {"outcome": "of another shape"}])
def test_a_record_that_cannot_be_read_is_kept_and_parks_its_job(make_host, change):
    machine = make_host()
    job_id = machine.submit("echo ran again")
    machine.home.host_id.write_text("id-alpha")
    with machine.queue() as queue:
        record = Record.blank(FakeHost(queue, "alpha").claim())
    record.save(machine.home)
    path = machine.home.path / record_path(machine.home, record.lease)
    append(path, json.dumps(msgspec.to_builtins(record) | change))
    written = path.read_bytes()

    machine.once()

    shown, kept = machine.show(job_id), machine.home.path / "unreadable" / path.name
    assert (shown["state"], len(shown["attempts"])) == ("parked", 1)
    assert str(kept) in shown["error_message"]
    assert kept.read_bytes() == written
