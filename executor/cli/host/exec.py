"""`executor exec` takes one job from its submission to its end."""

import signal
import sys
import time
from typing import Any

import click

from executor.cli.app import EXIT_FAILED, App, exit_code_for, pass_app
from executor.cli.describe import attempt_ending, job_ending
from executor.cli.job_options import JobCommand, job_options, raw_job
from executor.cli.output import discard_stdout, print_bytes, say
from executor.cli.wait import tell_attention
from executor.client.waiting import follow_of, with_dependencies
from executor.host.control import ask
from executor.model.job import JobState
from executor.model.outcome import AttemptRecord, JobRecord

EXPLAIN_AFTER = 3.0  # Seconds in the queue after which the user is told why.


@click.command("exec", cls=JobCommand)
@job_options
@pass_app
def execute(app: App, /, **options: Any) -> None:
    """Submit one job, see it run, and stream its log.

    Starts a supervisor for it if none runs. Exits 0 if the job succeeded, else 1.
    Ctrl-C cancels the job.
    """
    sys.exit(run_job(app, raw_job(options)))


def run_job(app: App, job: dict[str, Any]) -> int:
    """Submits a job, streams its log until it has ended, and returns the exit code for that."""
    submissions = app.client.prepare([("", job)])
    watch = _Watch(app)  # Before the job exists, so that no signal can leave it behind.
    [job_id] = app.client.queue.submit(submissions)
    record = _see_through(app, job_id, watch)
    if follow := follow_of(record):
        record = _see_through(app, follow, watch)
    if watch.signal:
        return exit_code_for(watch.signal)
    return 0 if record.state is JobState.SUCCEEDED else EXIT_FAILED


def _see_through(app: App, job_id: int, watch: "_Watch") -> JobRecord:
    """Streams a job's log, with a supervisor to run it, and returns the job once it has ended."""
    from executor.host.on_demand import OnDemandClient

    record = app.client.queue.get(job_id)
    needed = with_dependencies(app.client.queue, record)
    start_argv = [*app.argv_for("host"), "run", "--on-demand"]
    with OnDemandClient(app.home, needed, start_argv) as on_demand:
        for event in app.client.events(record):
            try:
                if isinstance(event, bytes):
                    print_bytes(event)
                elif isinstance(event, AttemptRecord):
                    _tell_ending(event)
                elif event.state.ended:
                    record = event
                # On a server's queue the fleet runs it, and our token would not let us.
                elif watch.wants_running(event) and not app.settings.queue:
                    on_demand.ensure()
            except BrokenPipeError:  # The reader has gone, which is no reason to drop the job.
                discard_stdout()
    tell_attention(app.client.queue, record)
    say(job_ending(record))
    return record


def _tell_ending(attempt: AttemptRecord) -> None:
    """Says how an attempt ended, unless it is a `follow` that only went back to sleep."""
    outcome = attempt.outcome
    if not outcome or outcome.error_kind or outcome.wake_in is None:
        say(attempt_ending(attempt))


class _Watch:
    """Turns a signal into a cancel, and says why a job has not started."""

    def __init__(self, app: App) -> None:
        self._client, self._home = app.client, app.home
        self._cancelled = False
        self._announced: set[str] = set()
        self._explain_at = time.monotonic() + EXPLAIN_AFTER
        self.signal: int | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number

    def wants_running(self, record: JobRecord) -> bool:
        """Acts on a signal or a long wait, and returns whether the job needs a supervisor.

        Just after a cancel it may not: a queued job ends at once.
        """
        if self.signal and not self._cancelled:
            self._client.cancel(record.id)
            self._cancelled = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            say(f"Cancelling job {record.id}. Ctrl-C again leaves without waiting for it to stop.")
            return False
        if record.state is JobState.QUEUED and time.monotonic() > self._explain_at:
            self._explain_at = time.monotonic() + EXPLAIN_AFTER / 3
            self._explain(record)
        return True

    def _explain(self, record: JobRecord) -> None:
        reasons = (ask(self._home, "status") or {}).get("blocked", [])
        if not record.attempts or record.job.until:  # The wait before a retry needs no words.
            reasons.insert(0, f"Job {record.id} waits for {record.waiting_for}.")
        for reason in reasons:
            if reason not in self._announced:
                self._announced.add(reason)
                say(reason)
