import pytest

from executor.model.errors import ErrorKind, InputError
from tests.queue.cast import failure, job, on_branch


def expire(queue, age=0):
    return queue.forget(queue.expired(age, after=0, limit=100), age)


def leave_work(queue, host, type="implement"):
    [job_id] = queue.submit([on_branch(type=type, max_attempts=1)])
    host.report(host.claim(), failure(checkpoint="c0ffee"))
    return job_id


def test_a_job_stays_while_young_or_parked_or_waited_for(queue, host):
    [done] = queue.submit([job()])
    host.report(host.claim())
    queue.submit([job()])
    host.report(host.claim(), failure(ErrorKind.SURVIVORS))
    [waiting] = queue.submit([job(after=[done])])
    assert expire(queue) == []
    host.report(host.claim())
    assert expire(queue, 3600) == []
    assert expire(queue) == [done, waiting]


def test_a_failed_job_outlasts_its_dependents_and_a_retried_one_is_not_forgotten(queue, host):
    [first] = queue.submit([job(max_attempts=1)])
    [second] = queue.submit([job(after=[first])])
    host.report(host.claim(), failure())
    assert expire(queue) == [second]
    assert queue.expired(0, after=0, limit=9) == [first]
    queue.retry([first])
    assert queue.forget([first], 0) == []


@pytest.mark.parametrize("type", ["resume", "implement"])
def test_only_a_resume_publishes_the_work_of_earlier_jobs(queue, host, type):
    earlier = [leave_work(queue, host), leave_work(queue, host, "resume")]
    queue.submit([on_branch(type=type)])
    host.report(host.claim())
    expire(queue)
    left = [] if type == "resume" else earlier
    assert queue.unpublished() == [record.id for record in queue.jobs()] == left


def test_after_a_discard_a_resume_does_not_fall_back_on_older_work(queue, host):
    older, newer = leave_work(queue, host), leave_work(queue, host, "resume")
    queue.discard([newer])
    assert (expire(queue), queue.unpublished()) == ([newer], [older])
    [resume] = queue.submit([on_branch(type="resume")])
    assert host.claim().saved is None
    with pytest.raises(InputError, match="is running"):
        queue.discard([resume])
