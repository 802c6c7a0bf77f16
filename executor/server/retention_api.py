"""What housekeeping asks of the queue."""

from executor.queue.http_messages import Count, Forget, Jobs, Message, Seconds, Stamps
from executor.queue.protocol import Fate
from executor.queue.tokens import Role
from executor.server.access import ANYONE, KEEPERS
from executor.server.operations import LARGE_BODY, Call, operation


class Expiry(Message):
    age: Seconds
    after: Count = 0
    limit: Count = 500


@operation("GET /expired", ANYONE)
def expired(call: Call, query: Expiry) -> list[int]:
    """The next jobs that ended `age` seconds ago and that nothing needs."""
    return call.store.expired(_allowed(call, query.age), after=query.after, limit=query.limit)


@operation("POST /forget", KEEPERS)
def forget(call: Call, body: Forget) -> list[int]:
    """Delete those that are still expired. For a host, `age` is at least the server's keep_jobs."""
    return call.store.forget(body.ids, _allowed(call, body.age))


@operation("POST /fates", ANYONE, LARGE_BODY)
def fates(call: Call, body: Stamps) -> list[Fate]:
    """What became of these jobs, each given by its id and the second of its submission."""
    return call.store.fates(body.stamps)


@operation("GET /unpublished", ANYONE)
def unpublished(call: Call) -> list[int]:
    """The ended jobs with a checkpoint that nothing has published."""
    return call.store.unpublished()


@operation("POST /discard", KEEPERS)
def discard(call: Call, body: Jobs) -> None:
    """Give up ended jobs' checkpoints."""
    call.store.discard(body.ids)


def _allowed(call: Call, age: float) -> float:
    """One host's settings must not shorten the history of the whole fleet."""
    return max(age, call.services.settings.keep_jobs) if call.token.role is Role.HOST else age
