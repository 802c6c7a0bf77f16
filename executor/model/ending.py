"""A job type's `run` returns one of these endings, or raises `AttemptError` to fail."""

from typing import Any, NamedTuple

from executor.model.evidence import Publication
from executor.model.job import Job
from executor.model.job_type import NoPush
from executor.model.judgement import Judgement
from executor.model.outcome import FollowMemory


class Done(NamedTuple):
    """The job has done what it was for. `result` is shown to users, and nothing acts on it."""

    result: dict[str, Any] | None = None
    judgement: Judgement | None = None  # Unless it approves, no job runs after this one.


class Published(NamedTuple):
    """The verified commit is on the remote. The queue adds `follow_ups` along with the report."""

    publication: Publication
    follow_ups: list[Job]


class NotPushed(NamedTuple):
    """The job succeeds with nothing pushed, for a reason that its type declares."""

    why: NoPush
    detail: str | None = None


class Asleep(NamedTuple):
    """The job is not over. It gives up its slot, and its next attempt gets `memory` back."""

    seconds: float
    waiting_for: str
    memory: FollowMemory
    follow_ups: list[Job]


Ending = Done | Published | NotPushed | Asleep
