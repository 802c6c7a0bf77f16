"""`executor exec`: one job, from its submission to its end."""

import signal
import sys
import time
from types import FrameType
from typing import Any

import click

from executor.cli.app import EXIT_FAILED, App, exit_code_for, pass_app
from executor.cli.ctl.submit import validated
from executor.cli.describe import attempt_ending, job_ending
from executor.cli.job_options import JobCommand, job_options, raw_job
from executor.cli.logs import Follower, current_attempt
from executor.cli.output import discard_stdout, say
from executor.cli.wait import follows_of
from executor.host.control import ask
from executor.model.job import JobState
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.protocol import Queue

PATIENCE = 3.0  # Seconds in the queue after which the user is told why.


@click.command("exec", cls=JobCommand)
@job_options
@pass_app
def execute(app: App, /, **options: Any) -> None:
    """Submit one job, see it run, and stream its log.

    Starts a supervisor for it if none runs. Exits 0 if the job succeeded, else 1.
    Ctrl-C cancels the job.
    """
    submissions = validated(app, [("", raw_job(options))])
    watch = _Watch(app)  # Before the job exists, so that no signal can leave it behind.
    [job_id] = app.queue.submit(submissions)
    record = _see_through(app, job_id, watch)
    say(job_ending(record))
    for follow in follows_of(record):
        record = _see_through(app, follow, watch)
        say(job_ending(record))
    if watch.signal:
        sys.exit(exit_code_for(watch.signal))
    sys.exit(0 if record.state is JobState.SUCCEEDED else EXIT_FAILED)


def _see_through(app: App, job_id: int, watch: "_Watch") -> JobRecord:
    from executor.host.on_demand import Patron

    record = app.queue.get(job_id)
    follower = Follower(app.queue, job_id, current_attempt(record))
    with Patron(
        app.home, _with_ancestors(app.queue, record), [*app.argv_for("host"), "run", "--on-demand"]
    ) as patron:

        def on_poll(record: JobRecord) -> None:
            # On a server's queue the fleet runs it, and our token would not let us.
            if watch.wants_running(record) and not app.settings.queue:
                patron.ensure()

        while True:
            try:
                return follower.follow(on_poll, _tell_ending)
            except BrokenPipeError:  # The reader has gone, which is no reason to drop the job.
                discard_stdout()


def _tell_ending(attempt: AttemptRecord) -> None:
    outcome = attempt.outcome
    if not outcome or outcome.error_kind or outcome.wake_in is None:
        say(attempt_ending(attempt))


class _Watch:
    """Turns a signal into a cancel, and says why a job has not started."""

    def __init__(self, app: App) -> None:
        self._queue, self._home = app.queue, app.home
        self._cancelled = False
        self._announced: set[str] = set()
        self._explain_at = time.monotonic() + PATIENCE
        self.signal: int | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signal = self.signal or number

    def wants_running(self, record: JobRecord) -> bool:
        """False just after a cancel, which may have ended the job with no supervisor needed."""
        if self.signal and not self._cancelled:
            self._queue.cancel([record.id])
            self._cancelled = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            say(f"Cancelling job {record.id}. Ctrl-C again leaves without waiting for it to stop.")
            return False
        if record.state is JobState.QUEUED and time.monotonic() > self._explain_at:
            self._explain_at = time.monotonic() + PATIENCE / 3
            self._explain(record)
        return True

    def _explain(self, record: JobRecord) -> None:
        reasons = (
            []
            if record.attempts and not record.job.until
            else [f"Job {record.id} waits for {record.waiting_for}."]
        )
        for reason in reasons + (ask(self._home, "status") or {}).get("blocked", []):
            if reason not in self._announced:
                self._announced.add(reason)
                say(reason)


def _with_ancestors(queue: Queue, record: JobRecord) -> list[int]:
    """The job, and every unfinished job that it waits for."""
    found, unvisited = {record.id}, list(record.job.after)
    while unvisited:
        if (job_id := unvisited.pop()) not in found and not (
            other := queue.get(job_id)
        ).state.ended:
            found.add(job_id)
            unvisited += other.job.after
    return sorted(found)
