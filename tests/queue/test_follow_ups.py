from executor.model.errors import ErrorKind
from executor.model.job import Job, Until
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.queue.store.store import Store
from tests.queue.cast import FakeHost, failure, on_branch, success

REBASE = Job(type="rebase", repo="elsewhere", branch="fix", key="once")


def asleep(*follow_ups):
    return Outcome(wake_in=3600, waiting_for="CI", follow_ups=list(follow_ups))


def test_a_follow_sleeps_at_no_cost_until_the_job_that_it_queued_has_ended(queue):
    host = FakeHost(queue, "a")
    [follow] = queue.submit([on_branch(type="follow", until=Until.GREEN, max_attempts=1)])
    first = host.claim()

    for _ in range(2):
        host.report(first, asleep(REBASE))

    record = queue.get(follow)
    assert (record.state, record.waiting_for, record.children) == ("queued", "CI", [follow + 1])
    repair = host.claim(only=[follow])
    assert (repair.job.repo, repair.parent) == ("app", follow)
    assert host.claim_all() == []
    host.report(repair)
    woken = host.claim()
    assert [child.state for child in woken.children] == ["succeeded"]
    assert [evidence.publication.head for evidence in woken.published] == ["abc"]
    assert woken.previous.outcome.waiting_for == "CI"


def test_a_follow_up_inherits_its_parents_submitter(queue):
    host = FakeHost(queue, "a")
    follow = [on_branch(type="follow", until=Until.GREEN)]
    if isinstance(queue, Store):
        queue.submit(follow, by=["guest"])
    else:
        queue.submit(follow)
    host.report(parent := host.claim(), asleep(REBASE))

    assert host.claim().submitters == parent.submitters != []


def test_cancelling_a_follow_cancels_what_it_has_queued(queue):
    host = FakeHost(queue, "a")
    [follow] = queue.submit([on_branch(type="follow", until=Until.GREEN)])
    host.report(host.claim(), asleep(REBASE))

    queue.cancel([follow])

    assert [record.state for record in queue.jobs()] == ["cancelled", "cancelled"]


def test_a_report_that_is_overruled_queues_nothing(queue):
    host = FakeHost(queue, "a")
    [job_id] = queue.submit([on_branch()])
    claim = host.claim()
    queue.cancel([job_id])

    host.report(claim, replace(success(claim), follow_ups=[REBASE]))

    assert [record.state for record in queue.jobs()] == ["cancelled"]


def test_a_hold_reaches_a_running_attempt_and_its_release_queues_the_job_again(queue):
    host = FakeHost(queue, "a")
    [job_id] = queue.submit([on_branch()])
    claim = host.claim()

    queue.hold([job_id], True)
    assert host.exchange().held == [claim.lease.token]
    host.report(claim, failure(ErrorKind.HELD))
    assert queue.get(job_id).state == "parked"

    queue.hold([job_id], False)
    assert host.claim_all() == [job_id]
    assert host.exchange().held == []


def test_a_follow_up_inherits_a_hold_and_the_time_at_which_the_ticket_was_queued(queue):
    host = FakeHost(queue, "a")
    [follow] = queue.submit([on_branch(type="follow", until=Until.GREEN, ticket="#1")])
    queue.hold([follow], True)
    host.report(first := host.claim(), asleep(REBASE))

    repair = host.claim()

    assert host.exchange().held == [repair.lease.token]
    assert repair.first_submitted_at == first.submitted_at


def test_a_host_cannot_queue_more_than_the_job_asked_for(queue, host):
    [follow] = queue.submit([on_branch(type="follow", until=Until.GREEN)])
    wishes = [replace(REBASE, type="merge"), Job(type="command", argv=["evil"])]

    host.report(host.claim(), asleep(*wishes, replace(REBASE, argv=["evil"])))

    [child] = map(queue.get, queue.get(follow).children)
    assert (child.job.type, child.job.argv) == ("rebase", queue.get(follow).job.argv)


def test_a_retry_is_kept_for_the_host_with_its_checkpoint_until_that_leaves(
    queue, host, other_host
):
    [job_id] = queue.submit([on_branch()])
    host.report(host.claim(), failure(checkpoint="abc"))
    assert other_host.claim_all() == []
    host.report(host.claim(), failure(checkpoint="def"))

    host.identity = replace(host.identity, state="draining")
    host.exchange()

    assert other_host.claim_all() == [job_id]


def test_a_host_gets_only_the_types_and_repositories_that_it_offers(queue, host):
    offers = {"git", "sandbox", "submitter:*", "type:implement", "repo:app"}
    host.identity = replace(host.identity, offers=frozenset(offers))
    ids = queue.submit([on_branch("a", repo="other"), on_branch("b", "resume"), on_branch("c")])

    reply = host.exchange(wanted=3)

    assert [claim.lease.job_id for claim in reply.claims] == ids[2:]
    assert reply.unmet == ["repo:other", "type:resume"]
