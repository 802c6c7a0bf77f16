"""Recovery finishes for an attempt that died: it ends its processes, saves its work and reports.

It runs in a child of the supervisor, and knows only what the attempt wrote in its record. It may
itself be killed and run again, so every step can be repeated.
"""

import signal
from contextlib import suppress
from pathlib import Path

from executor.agents.installed import learn_agent_secrets
from executor.attempt.journal import fail
from executor.attempt.record import Record, read_record, record_path
from executor.attempt.scratch import Scratch
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Cleanup, CleanupVerdict
from executor.model.exchange import work_name
from executor.model.outcome import Classification, Outcome
from executor.phases.database import provide
from executor.phases.tree import CHECKPOINT_ALLOWANCE
from executor.process.cgroup import Cgroup
from executor.process.clock import NEVER, now
from executor.process.marked import end_marked
from executor.process.marks import OWNERSHIP_VARIABLE
from executor.process.scope import EXIT_POLL, KILL_PATIENCE, Scope
from executor.process.sweep import sweep
from executor.process.tree import ProcessId, boot_id, with_descendants
from executor.secrets.known import learn_host_secrets
from executor.secrets.redactor import Redactor
from executor.workspace.mirror import Mirror
from executor.workspace.worktree.pool import Pool


def recover_attempt(
    record: Record, settings: Settings, cause: AttemptError, swept: Cleanup | None
) -> Outcome:
    """Cleans up after the attempt of `record`, and returns its outcome, as failed by `cause`.

    `swept` is the result of the supervisor's own sweep. It is None if the supervisor died too, and
    so never inherited the attempt's processes. An attempt that did finish keeps its own outcome.
    """
    home, scope = Home(settings.home), Scope(NEVER, settings.grace)
    with scope.shielded(CHECKPOINT_ALLOWANCE):
        if swept is None:
            record = _let_finish(scope, home, record)
        if record.finished:
            return record.outcome
        outcome = record.outcome
        cleanup = swept or _end_processes(scope, record)
        emptied = record.cgroup and Cgroup(Path(record.cgroup)).remove()
        # A sandbox ends with its init, and that ends with the attempt.
        if (emptied or outcome.evidence.sandboxed) and not cleanup.survivors:
            cleanup = Cleanup(killed=cleanup.killed)
        outcome.evidence.cleanup = outcome.evidence.cleanup.then(cleanup)
        secrets = Redactor()
        learn_host_secrets(secrets, settings, record.repo)
        learn_agent_secrets(secrets, settings)
        fail(outcome, cause, secrets)
        try:
            _save_work(scope, settings, record)
        except (AttemptError, OSError) as error:
            message = f"Its work is still in its worktree, for the next attempt to save: {error}"
            fail(outcome, AttemptError(ErrorKind.HOST_FAULT, message), secrets)
        with suppress(AttemptError, OSError):  # Housekeeping tries again.
            provide.drop_for(settings, record)
        sweep(scope)
    scratch = Scratch(home, record.lease)
    with suppress(OSError):
        outcome.evidence.artifacts += scratch.keep_artifacts(secrets)[0]
    scratch.remove()
    record.finished = True
    with suppress(OSError):
        record.save(home)
    return outcome


def _let_finish(scope: Scope, home: Home, record: Record) -> Record:
    """Waits for an attempt that outlived its supervisor, and returns its latest record.

    Such an attempt is best placed to sweep and report for itself. If it takes too long, it is added
    to the processes that must be ended.
    """
    attempt = record.attempt
    if record.boot_id != boot_id() or not attempt or not attempt.alive:
        return read_record(record_path(home, record.lease)) or record
    give_up = now() + scope.grace + KILL_PATIENCE + CHECKPOINT_ALLOWANCE / 2
    while attempt.alive and now() < give_up:
        attempt.send(signal.SIGCONT)
        scope.wait(now() + EXIT_POLL)
    record = read_record(record_path(home, record.lease)) or record
    if attempt.alive:
        record.processes += filter(None, map(ProcessId.of, with_descendants([attempt.pid])))
    return record


def _end_processes(scope: Scope, record: Record) -> Cleanup:
    """Ends what the attempt left running, going by its record and its marks."""
    if record.boot_id != boot_id():
        # Records are not synced to disk, so after a reboot they cannot show that nothing ran.
        if record.outcome.classification is Classification.NOT_LAUNCHED:
            record.outcome.classification = Classification.LOST
        return Cleanup()
    if record.ownership_token is None:
        return Cleanup()
    return end_marked(scope, record.ownership_token, record.processes)


def _save_work(scope: Scope, settings: Settings, record: Record) -> None:
    """Makes a checkpoint of whatever the attempt left in its worktree."""
    if not record.repo:
        return
    marks = {OWNERSHIP_VARIABLE: record.ownership_token} if record.ownership_token else {}
    mirror = Mirror(scope, Home(settings.home).repos, settings.repo(record.repo).url, marks)
    evidence = record.outcome.evidence
    pool = Pool(mirror, own_network=settings.isolates_networks)
    for locked in pool.abandoned(work_name(record.lease.job_id, record.submitted_at)):
        reusable = evidence.cleanup.verdict is CleanupVerdict.CONFIRMED
        saved = locked.rescue(reusable=reusable, rebooted=record.boot_id != boot_id())
        evidence.checkpoint = saved or evidence.checkpoint
        # A power cut may have cost the record what it said of these.
        evidence.base_head = evidence.base_head or locked.owner.base_head
        evidence.sandboxed |= locked.worktree.is_sandboxed
