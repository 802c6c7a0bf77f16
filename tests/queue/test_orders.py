"""Every kind of queue takes a tracker's orders once, and keeps to `max_open_pulls`."""

import pytest

from executor.model.errors import ErrorKind
from executor.model.intake import IntakeRequest, OpenPulls, Order, Terms, Verb
from executor.model.job import Check, Origin
from executor.model.outcome import Account, Status
from executor.model.records import replace
from tests.queue.cast import FakeHost, failure, job, on_branch, success

TERMS = Terms(repo="app", agent="claude")


def order(id, verb, number=7, **fields):
    origin = Origin(number=number, title="Fix it", url="https://forge.example/7", author="writer")
    return Order(id=id, verb=verb, origin=origin, **{"text": "Fix it", **fields})


def bring(queue, *orders, host="a", **fields):
    fields = {"orders": list(orders), "terms": TERMS, "numbers": [7], **fields}
    return queue.intake(IntakeRequest(repo="/app", host=host, **fields))


@pytest.fixture
def worker(queue):
    return FakeHost(queue, "gamma", ("git", "sandbox", "agent:claude", "intake:app"))


def test_an_order_is_taken_once_and_its_job_goes_only_to_a_host_with_that_intake(queue, worker):
    for name in "ab":
        [taken] = bring(queue, order("label-1", Verb.LABEL), host=name).taken[7]

    assert [each.id for each in queue.jobs()] == [taken.job.id]
    assert FakeHost(queue, "delta", ("git", "sandbox", "agent:claude")).claim_all() == []
    assert worker.claim_all() == [taken.job.id]


def test_one_host_has_the_turn_and_one_that_was_overtaken_changes_nothing(queue):
    first = bring(queue, hold=600.0).turn
    assert bring(queue, order("label-1", Verb.LABEL), host="b").turn == 0
    assert bring(queue, turn=first).turn == first
    assert bring(queue, host="b").turn

    assert bring(queue, order("label-1", Verb.LABEL), turn=first).turn == 0
    assert queue.jobs() == []


def test_an_issue_has_news_until_its_present_state_is_told(queue, worker):
    [taken] = bring(queue, order("label-1", Verb.LABEL)).taken[7]
    assert bring(queue).untold == [7]
    assert bring(queue, told=[(7, taken.id, taken.stamp)]).untold == []

    worker.claim()

    assert (bring(queue).untold, bring(queue).live) == ([7], [7])


def test_a_host_can_answer_only_the_jobs_that_were_ordered_in_that_place(queue, worker):
    [other] = queue.submit([on_branch(argv=None, agent="claude", prompt="Go")])
    own = bring(queue, order("label-1", Verb.LABEL)).taken[7][0].job.id
    asking = Account(status=Status.BLOCKED, question="Which?")
    for claim in worker.exchange(wanted=2).claims:
        worker.report(claim, replace(failure(ErrorKind.QUESTION), account=asking))

    bring(queue, *(order(f"comment-{id}", Verb.ANSWER, job_id=id) for id in (other, own)))

    assert queue.states([other, own]) == {other: "parked", own: "queued"}


def test_a_change_has_the_checks_but_not_the_command_of_the_job_that_published(queue, worker):
    checks = [Check(name="own", run="make own")]
    queue.submit([on_branch(checks=checks)])
    claim = worker.claim()
    outcome = success(claim)
    outcome.error_kind = ErrorKind.HELD  # It has published, and the rest of its proof is no matter.
    worker.report(claim, outcome)

    on_pull = {"verb": Verb.CHANGE, "on_pull": True}
    orders = order("a", branch="fix", **on_pull), order("b", branch="--upload-pack=x", **on_pull)
    good, bad = bring(queue, *orders).taken[7]

    made = queue.get(good.job.id).job
    assert (made.type, made.checks, made.argv, made.agent) == ("revise", checks, None, "claude")
    assert (bad.job, "branch" in bad.note) == (None, True)


def test_jobs_wait_for_room_among_the_open_pull_requests_and_others_pass_them(queue, worker):
    *new, repeat, plain = queue.submit([*map(on_branch, "abcx"), job()])
    limits = {"pull_limits": {"/app": 2}}

    def count(*branches):
        counted = OpenPulls(branches=list(branches), as_of=bring(queue).now, limit=2)
        bring(queue, open_pulls=counted)

    assert worker.claim_all(**limits) == [plain]
    count("x")
    assert worker.claim_all(**limits) == [new[0], repeat]
    count("x")
    assert worker.claim_all(**limits) == []
    assert "max_open_pulls" in queue.get(new[1]).waiting_for
    queue.cancel([new[0]])
    queue.submit([on_branch("d")])
    assert worker.claim_all(pull_limits={"/app": 3}) == [plain + 1]
