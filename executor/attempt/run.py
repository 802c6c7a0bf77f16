"""An attempt from start to report. Every ending passes the same sweep, checkpoint and report."""

import os
import traceback
from collections.abc import Callable
from contextlib import suppress

from executor.attempt.attempt import Attempt
from executor.attempt.programs import sweep_own_helpers
from executor.attempt.protocol import Finished
from executor.attempt.secrets import learn_agent_secrets, learn_host_secrets
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.outcome import Outcome
from executor.process import marks
from executor.process.marks import OWNERSHIP_VARIABLE
from executor.secrets.redactor import Redactor

Step = Callable[[Attempt], object]

# These win over a success found later. A deadline or a shutdown takes nothing from finished work.
OVERRULING = (ErrorKind.CANCELLED, ErrorKind.LEASE_LOST)
PROGRAM_FAILURES = (ErrorKind.WORKER_FAILED, ErrorKind.SETUP_FAILED, ErrorKind.CHECK_FAILED)


def run_attempt(attempt: Attempt, job_type: Step) -> None:
    with attempt.log:
        if _survives(attempt, _admit):
            _survives(attempt, job_type)
        for step in (sweep_own_helpers, _account, _save_work, _drop_resources, _heed_stop):
            _survives(attempt, step)
    _survives(attempt, lambda _: attempt.locks.close())
    _report(attempt)


def fail(outcome: Outcome, error: AttemptError, secrets: Redactor | None = None) -> None:
    """The first cause names the failure; later ones are added to its message."""
    message = os.fsencode(error.message).decode(errors="replace").replace("\0", "")
    message = secrets.redact(message) if secrets else message
    if outcome.error_kind is None:
        outcome.error_kind, outcome.wake_in = error.kind, error.retry_in
    if message not in (outcome.error_message or ""):
        outcome.error_message = bounded(f"{outcome.error_message or ''} {message}".strip())


def _survives(attempt: Attempt, step: Step) -> bool:
    try:
        step(attempt)
    except AttemptError as error:
        fail(attempt.outcome, error, attempt.secrets)
    except OSError as error:
        fail(attempt.outcome, AttemptError(ErrorKind.HOST_FAULT, str(error)), attempt.secrets)
    except Exception as error:
        attempt.log.note(traceback.format_exc())
        fail(attempt.outcome, AttemptError(ErrorKind.INTERNAL, repr(error)), attempt.secrets)
    else:
        return True
    return False


def _admit(attempt: Attempt) -> None:
    marks.take_on(attempt.marks[OWNERSHIP_VARIABLE])
    _refuse_unlisted_repository(attempt)
    learn_host_secrets(attempt.secrets, attempt.settings, attempt.job.repo)
    if attempt.job.repo or attempt.job.agent:
        learn_agent_secrets(attempt.secrets, attempt.settings)
    attempt.save_record()
    attempt.scratch.create()
    if attempt.cgroup:
        attempt.resources.callback(attempt.cgroup.remove)
        attempt.cgroup.create(attempt.settings)


def _refuse_unlisted_repository(attempt: Attempt) -> None:
    """The queue gives a host no such job. This holds even if the queue is not to be trusted."""
    repo, settings = attempt.job.repo, attempt.settings
    if repo and settings.queue and repo not in settings.repo_spellings:
        raise AttemptError(ErrorKind.INVALID_JOB, f"This host's settings do not name {repo}.")


def _account(attempt: Attempt) -> None:
    """A program that fails at a limit says only that it was killed, or could not fork."""
    outcome, usage = attempt.outcome, attempt.tracker.usage()
    attempt.evidence.usage = usage
    if not attempt.cgroup:
        return
    usage.peak_memory = attempt.cgroup.peak_memory() or usage.peak_memory
    if outcome.error_kind in PROGRAM_FAILURES and (breach := attempt.cgroup.breach()):
        outcome.error_kind = ErrorKind.OVER_LIMIT
        outcome.error_message = bounded(f"{breach} {outcome.error_message}")


def _save_work(attempt: Attempt) -> None:
    if attempt.save_work:
        attempt.save_work()


def _drop_resources(attempt: Attempt) -> None:
    with attempt.resources:
        attempt.resources.callback(attempt.scratch.remove)
        try:
            attempt.evidence.artifacts, dropped = attempt.scratch.keep_artifacts(attempt.secrets)
        except OSError as error:
            attempt.log.note(f"artifacts could not be kept: {error}")
        else:
            if dropped:
                attempt.log.note(f"{dropped} artifacts were not kept: links, or over the limits")


def _heed_stop(attempt: Attempt) -> None:
    attempt.scope.wait(0)
    if (reason := attempt.scope.reason) and reason.kind in OVERRULING:
        raise reason


def _report(attempt: Attempt) -> None:
    attempt.time_phase()
    attempt.record.finished = True
    # On a full disk, the supervisor still gets the report and holds it in memory.
    with suppress(OSError):
        attempt.save_record()
    attempt.link.send(Finished(attempt.outcome))
