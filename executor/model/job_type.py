"""A job type is one declaration: its name, its traits, its fields and the function that runs it.

The declarations live in `executor.jobs`, one to a module. The validator, the queue and the
lifecycle find them here by name and read only their traits, so a new type changes none of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from executor.model.encoding import OpenEnum
from executor.model.errors import AttemptError, ErrorKind

if TYPE_CHECKING:
    from executor.model.ending import Ending


class Start(Enum):
    """Says where a job's work begins."""

    NOWHERE = auto()  # It has no repository.
    BASE = auto()  # At the head of the base branch.
    SAVED_WORK = auto()  # At whatever any earlier job saved or pushed for its branch.
    PULL = auto()  # At the pushed head of a pull request or branch, which must not move.


class Worker(Enum):
    """Says which worker a job may name."""

    NONE = auto()
    ARGV = auto()  # A command, never an agent.
    ANY = auto()  # A command or an agent. With neither named, it gets the default agent.
    FOR_CONFLICTS = auto()  # Optional, and launched only where git cannot do the work.
    HANDED_ON = auto()  # Never launched: it is for the jobs that this one queues.


class Proof(Enum):
    """Says what the evidence must show, beside the checks and the push, for a job to succeed."""

    WORKER = auto()  # The worker exited cleanly.
    CHECKS = auto()  # Nothing more. A worker, if one was needed, exited cleanly.
    PULL_SEEN = auto()  # The forge showed the pull request.
    PULL_MERGED = auto()  # The forge showed it merged, at the expected head.


class NoPush(OpenEnum):
    """Names a reason for which a job that publishes may succeed without a push."""

    NO_CHANGE = "no_change"
    MOVED_HEAD = "moved_head"
    PROTECTED = "protected"


@dataclass(frozen=True, kw_only=True)
class JobType:
    """Declares a kind of job. A field that its traits imply need not be listed in `fields`."""

    name: str
    run: "Callable[[Any], Ending]"  # Takes the `Attempt`. Raises `AttemptError` to fail.
    start: Start
    worker: Worker
    proof: Proof
    runs_checks: bool = False
    publishes: bool = False  # Its work is committed, verified and pushed to its branch.
    needs_forge: bool = False
    repeatable: bool = True  # False where its effects lie outside git, so no run is free.
    no_push: tuple[NoPush, ...] = ()
    fields: tuple[str, ...] = ()
    required: tuple[str, ...] = ("repo",)
    verbatim_prompt: bool = False  # A command gets the job's `prompt` as it is, with no template.
    subject: str | None = None  # Of its commits, where that should not come from the prompt.
    withdrawn_by: str | None = None  # The type to queue if it is cancelled after it has enqueued.
    load_error: str | None = None  # Set only where this stands in for a module that is broken.

    @cached_property
    def all_fields(self) -> frozenset[str]:
        """Lists the fields that it takes, beyond those that suit every job."""
        names = {*self.fields, *self.required}
        if self.start is not Start.NOWHERE:
            names |= {"repo", "base"}
        if self.start is Start.PULL:
            names.add("pr")
        if self.start is Start.PULL or self.publishes:
            names |= {"branch", "expected_head"}
        if self.publishes:
            names.add("allowed_paths")
        if self.runs_checks:
            names |= {"checks", "env"}
        if self.worker is not Worker.NONE:
            names |= {"argv", "prompt", "env", "resumable"}
        if self.worker not in (Worker.NONE, Worker.ARGV):
            names |= {"agent", "ticket", "scope"}
        if self.can_be_reviewed or self.follows:
            names.add("reviewer")
        return frozenset(names)

    @property
    def forge_only(self) -> bool:
        """Says whether the job acts only on the forge: it has no worker, and pushes nothing."""
        return self.proof in (Proof.PULL_SEEN, Proof.PULL_MERGED)

    @property
    def follows(self) -> bool:
        """Says whether the job watches a pull request, sleeping between looks and queueing jobs."""
        return self.worker is Worker.HANDED_ON

    @property
    def repairs(self) -> bool:
        """Says whether the job pushes to a branch that already exists, from a known head."""
        return self.publishes and self.start is Start.PULL

    @property
    def opens_pull(self) -> bool:
        """Says whether the job opens a pull request for its branch, where there is none."""
        return self.publishes and self.start is not Start.PULL

    @property
    def can_be_reviewed(self) -> bool:
        """Says whether it publishes a change of its worker's, which a `reviewer` first reads."""
        return self.publishes and self.worker is Worker.ANY

    @property
    def can_be_resumed(self) -> bool:
        """Says whether its checkpoints are work on the branch. A half-resolved conflict is not."""
        return self.publishes and self.worker is not Worker.FOR_CONFLICTS


@cache
def registry() -> ModuleType:
    """Returns `executor.jobs`. It lies above the model, so it is found by name."""
    return import_module("executor.jobs")


def declared(name: str) -> JobType:
    """Returns the declaration of a job type, importing its module at the first call.

    A type that only a newer version knows, or whose module is broken, gets one with no traits, so
    its jobs can be listed.
    """
    load_error = None
    try:
        if job_type := _imported(name):
            return job_type
    except Exception as error:
        load_error = f"{type(error).__name__}: {error}"

    def refuse(attempt: object) -> NoReturn:
        raise AttemptError(ErrorKind.INVALID_JOB, f"This version has no job type {name}.")

    return JobType(
        name=name,
        run=refuse,
        start=Start.BASE,
        worker=Worker.NONE,
        proof=Proof.WORKER,
        load_error=load_error,
    )


@cache
def _imported(name: str) -> JobType | None:
    """Imports a declaration. A failure is not cached, so a mended module is found."""
    return import_module(f"executor.jobs.{name}").TYPE if name in registry().NAMES else None
