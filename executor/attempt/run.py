"""This module runs an attempt from its start to its report. Every ending takes the same way out."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from executor.attempt.attempt import Attempt
from executor.attempt.programs import keep_artifacts, sweep_own_helpers
from executor.config.network import NetworkUse
from executor.config.settings import SandboxUse
from executor.model.ending import Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import CleanupVerdict, Verdict, Verification
from executor.process import marks
from executor.process.marks import OWNERSHIP_VARIABLE
from executor.secrets.known import learn_host_secrets

# These win over a success found later. A deadline or a shutdown takes nothing from finished work.
OVERRULING = (ErrorKind.CANCELLED, ErrorKind.LEASE_LOST)


def run_attempt(attempt: Attempt, run: Callable[[Attempt], Ending]) -> None:
    """Runs a job type, closes whatever it opened, and reports."""
    journal = attempt.journal
    with attempt.log:
        with _journaling_failure(attempt):
            _admit(attempt)
            journal.end(run(attempt))
        for step in _closing_steps(attempt):
            with _journaling_failure(attempt):
                step()
    for resource in reversed(attempt.resources):
        with _journaling_failure(attempt):
            resource.unlock(journal.outcome)
    journal.report()


def _closing_steps(attempt: Attempt) -> Iterator[Callable[[], object]]:
    """Lists the steps that close an attempt, in order. One that fails stops none of the others."""
    resources, outcome = attempt.resources, attempt.journal.outcome
    yield partial(sweep_own_helpers, attempt)
    yield partial(attempt.journal.account, attempt.cgroup)
    yield attempt.journal.explain_refusals
    if attempt.sandboxed and attempt.settings.network_of(attempt.repo) is not NetworkUse.HOST:
        yield attempt.journal.explain_failed_connection
    yield from (each.checkpoint for each in resources)
    yield from (partial(each.share, outcome) for each in resources)
    yield from (partial(each.attach_patch, outcome) for each in resources)
    yield partial(keep_artifacts, attempt)
    yield from (each.drop for each in resources)
    yield partial(_remove_scratch, attempt)
    if attempt.cgroup:
        yield attempt.cgroup.remove
    yield partial(_heed_stop, attempt)


@contextmanager
def _journaling_failure(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except AttemptError as error:
        attempt.journal.fail(error)
    except OSError as error:
        attempt.journal.fail(AttemptError(ErrorKind.HOST_FAULT, str(error)))
    except Exception as error:
        attempt.log.note(traceback.format_exc())
        attempt.journal.fail(AttemptError(ErrorKind.INTERNAL, repr(error)))


def _admit(attempt: Attempt) -> None:
    job, settings = attempt.job, attempt.settings
    marks.mark_self(attempt.marks[OWNERSHIP_VARIABLE])
    # The queue gives a host no such job. This holds even if the queue is not to be trusted.
    if job.repo and settings.queue and job.repo not in settings.repo_spellings:
        raise AttemptError(ErrorKind.INVALID_JOB, f"This host's settings do not name {job.repo}.")
    learn_host_secrets(attempt.secrets, settings, job.repo)
    if not (job.traits.runs_checks or job.traits.forge_only):
        attempt.journal.saw(verification=Verification(verdict=Verdict.NOT_DECLARED))
    if attempt.sandboxed and settings.sandbox is SandboxUse.AGENTS and not job.is_untrusted:
        attempt.log.note("this job is sandboxed: its token is not in the host's trusted_submitters")
    attempt.journal.save()
    attempt.scratch.create(from_spares=not attempt.sandboxed)
    if attempt.cgroup:
        attempt.cgroup.create(settings)


def _remove_scratch(attempt: Attempt) -> None:
    # A process that outlived the sweep could write into the next job's folders.
    is_swept = attempt.journal.outcome.evidence.cleanup.verdict is CleanupVerdict.CONFIRMED
    attempt.scratch.remove(to_spares=is_swept and not attempt.sandboxed)


def _heed_stop(attempt: Attempt) -> None:
    attempt.scope.wait(0)
    if (reason := attempt.scope.reason) and reason.kind in OVERRULING:
        raise reason
