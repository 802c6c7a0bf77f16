"""This module gives an attempt its repository's forge, in calls that can be interrupted."""

import os
import select
from collections.abc import Callable, Collection, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar, cast

import msgspec

from executor.attempt.attempt import Attempt
from executor.forge import open_forge, open_tracker
from executor.forge.orders import read_orders
from executor.forge.protocol import Conflicts as Conflicts
from executor.forge.protocol import Forge
from executor.forge.protocol import QueuePlace as QueuePlace
from executor.forge.tracker import Tracker
from executor.model.approval import Standing
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import PullSeen
from executor.model.job import Job
from executor.model.pull import Ci, Pull, PullState, judge_ci
from executor.process.scope import Scope, Watcher

T = TypeVar("T")


@cache
def reach_forge(attempt: Attempt) -> Forge | None:
    """Returns the repository's forge, or None for a plain remote."""
    forge = open_forge(attempt.repo, attempt.home)
    return forge and cast(Forge, _Interruptible(forge, attempt.scope))


def require_forge(attempt: Attempt, what: str = "") -> Forge:
    """Returns the forge, or fails saying that `what` needs one."""
    if forge := reach_forge(attempt):
        return forge
    raise AttemptError(
        ErrorKind.NO_FORGE,
        f"{what or f'A {attempt.job.type} job'} needs a forge. Give the repository `forge` and "
        "`forge_token_file` in a [repos.NAME] table of the settings.",
    )


def reach_tracker(attempt: Attempt) -> Tracker:
    """Returns the tracker of a repository that has a forge."""
    return cast(Tracker, _Interruptible(open_tracker(attempt.repo, attempt.home), attempt.scope))


@contextmanager
def unless_refused(attempt: Attempt, consequence: str) -> Iterator[None]:
    """Lets the job go on if the forge refuses what it can do without, and notes that in the log."""
    try:
        yield
    except AttemptError as error:
        if error.kind not in (ErrorKind.NOT_FOUND, ErrorKind.FORGE_REFUSED):
            raise
        attempt.log.note(f"{consequence}: {error.message}")


def current_pull(attempt: Attempt, job: Job) -> Pull | None:
    """Reads the pull request that the job names, or else the open one of its branch."""
    if job.pr:
        return observe(attempt, require_forge(attempt, "A job on a pull request").pull(job.pr))
    forge = reach_forge(attempt)
    found = forge.find_pull(job.branch) if forge and job.branch else None
    return observe(attempt, found) if found and found.state is PullState.OPEN else None


def observe(attempt: Attempt, pull: Pull) -> Pull:
    """Puts a pull request into the evidence, and returns it."""
    attempt.journal.saw(pull=msgspec.convert(pull, PullSeen, from_attributes=True))
    return pull


def read_ci(attempt: Attempt, pull: Pull, deferred: Collection[str]) -> Ci:
    """Reads how CI stands at a pull request's head. The `deferred` checks must be among it."""
    forge, repo = require_forge(attempt), attempt.repo
    checks, required = forge.checks(pull.head), forge.required_checks(pull.base)
    checks += forge.hidden_checks(pull, required)
    return judge_ci(checks, required, deferred, has_ci=repo.has_ci, optional=repo.optional_checks)


def read_standing(attempt: Attempt, pull: Pull, deferred: Collection[str]) -> Standing:
    """Reads all that decides whether a pull request may be merged."""
    forge = require_forge(attempt)
    orders = [order.comment for order in read_orders(forge, pull.number) if order.is_just("merge")]
    latest = {comment.author: comment for comment in orders}
    return Standing(
        pull=pull,
        ci=read_ci(attempt, pull, deferred),
        reviews=forge.reviews(pull.number),
        merge_orders=[(author, forge.head_at(pull, comment)) for author, comment in latest.items()],
        published=attempt.claim.published,
        required_approvals=forge.required_approvals(pull.base),
        has_queue=forge.has_merge_queue(pull.base),
    )


class _Interruptible(Watcher):
    """Runs each call in a thread, while the attempt attends to its lease and deadline."""

    def __init__(self, forge: Forge | Tracker, scope: Scope) -> None:
        self._forge, self._scope = forge, scope
        self._done = os.eventfd(0)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._forge, name)
        return lambda *args, **options: self._call(partial(method, *args, **options))

    def descriptors(self) -> list[tuple[int, int]]:
        return [(self._done, select.POLLIN)]

    def attend(self, ready: Container[int]) -> None:
        if self._done in ready:
            os.eventfd_read(self._done)

    def _call(self, function: Callable[[], T]) -> T:
        self._scope.check()
        pool = ThreadPoolExecutor(1)
        future = pool.submit(function)
        future.add_done_callback(lambda _: os.eventfd_write(self._done, 1))
        pool.shutdown(wait=False)  # An interrupted attempt exits without waiting for the call.
        self._scope.watchers.append(self)
        try:
            while not future.done():
                self._scope.raise_if_interrupted()
                self._scope.wait()
        finally:
            self._scope.watchers.remove(self)
        return future.result()
