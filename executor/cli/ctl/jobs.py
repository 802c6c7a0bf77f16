"""These commands read and steer jobs that are already queued."""

import sys

import click

from executor.cli.app import App, pass_app
from executor.cli.describe import job_details, job_table
from executor.cli.output import print_bytes, print_json, print_lines, say
from executor.cli.params import (
    DELAY,
    DURATION,
    LIMIT,
    NOTE,
    POSITIVE,
    batch_option,
    job_argument,
    jobs_argument,
    jobs_or_batch,
    json_option,
    repo_option,
)
from executor.cli.wait import await_jobs, warn_if_unserved
from executor.client.logs import find_attempt
from executor.model.job import JobState
from executor.model.json_view import job_view
from executor.model.quantities import counted


@click.command("list")
@click.option("--state", type=click.Choice([state.value for state in JobState]))
@repo_option
@batch_option
@click.option("--limit", type=LIMIT, default=50, metavar="N", help="The newest N (50); 0 is all.")
@json_option
@pass_app
def list_jobs(
    app: App, state: str | None, repo: str | None, batch: str | None, limit: int, as_json: bool
) -> None:
    """List jobs, the newest last."""
    records = app.client.list(state=state, limit=limit or None, repo=repo, batch=batch)
    if as_json:
        print_json([job_view(record) for record in records])
    elif records:
        print_lines(job_table(records))
    else:
        say(f"No {state} jobs." if state else "No jobs.")


@click.command()
@job_argument
@json_option
@pass_app
def show(app: App, job_id: int, as_json: bool) -> None:
    """Show a job, its attempts and their evidence."""
    record = app.client.get(job_id)
    if as_json:
        print_json(job_view(record))
    else:
        print_lines(job_details(record))


@click.command()
@job_argument
@click.option("--attempt", type=POSITIVE, help="Only this attempt. By default the latest.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
@json_option
@pass_app
def logs(app: App, job_id: int, attempt: int | None, follow: bool, as_json: bool) -> None:
    """Print a job's output as it was written."""
    if follow and as_json:
        raise click.UsageError("--json prints one document, so it cannot follow.")
    record = app.client.queue.get(job_id)
    chosen = find_attempt(record, attempt, "--attempt")
    if as_json:
        number = chosen.number if chosen else None
        data = b"".join(app.client.logs(job_id, attempt=number)) if chosen else b""
        print_json({"id": job_id, "attempt": number, "text": data.decode(errors="replace")})
    elif chosen or follow:
        for part in app.client.logs(job_id, attempt=attempt, follow=follow):
            print_bytes(part)
    else:
        say(f"Job {job_id} is {record.state} and has had no attempt.")


@click.command()
@jobs_or_batch
@click.option("--timeout", type=DELAY, help="Give up after this long. The jobs go on.")
@json_option
@pass_app
def wait(
    app: App, job_ids: tuple[int, ...], batch: str | None, timeout: float | None, as_json: bool
) -> None:
    """Wait for jobs to end.

    Exits 0 if all succeeded, 1 if one ended otherwise, 124 on timeout. With --batch it also waits
    for their pull requests to get as far as --until, and prints the batch's table.
    """
    queue = app.client.queue
    states = queue.batch_states(batch) if batch else queue.states(job_ids)
    if not all(state.ended for state in states.values()):
        warn_if_unserved(app)
    if batch:
        from executor.cli.ctl.batch import await_batch

        sys.exit(await_batch(app, batch, timeout, as_json=as_json))
    code = await_jobs(app, job_ids, timeout)
    if as_json:
        records = app.client.with_reasons(list(map(app.client.queue.get, job_ids)))
        print_json(list(map(job_view, records)))
    sys.exit(code)


@click.command()
@jobs_or_batch
@pass_app
def cancel(app: App, job_ids: tuple[int, ...], batch: str | None) -> None:
    """Cancel jobs. One that runs is stopped, and its work is checkpointed."""
    if batch:
        say(f"Cancelled {counted(len(app.client.cancel_batch(batch)), 'job')} of {batch}.")
        return
    for job_id, state in app.client.cancel(*job_ids).items():
        if state is JobState.RUNNING:
            say(f"Job {job_id} is stopping.")
        elif state is not JobState.CANCELLED:
            say(f"Job {job_id} had already {state}.")


@click.command()
@jobs_or_batch
@click.option("--note", type=NOTE, help="Told to the worker along with the prompt.")
@click.option("--timeout", type=DURATION, help="A new timeout for each attempt.")
@pass_app
def retry(
    app: App, job_ids: tuple[int, ...], batch: str | None, note: str | None, timeout: float | None
) -> None:
    """Queue failed, cancelled or parked jobs again, from their checkpoints.

    With --batch, those that wait for an answer or a release are left as they are.
    """
    if batch:
        job_ids = tuple(app.client.retry_batch(batch, note=note, timeout=timeout))
        say(f"Queued {counted(len(job_ids), 'job')} of {batch} again.")
    else:
        app.client.retry(*job_ids, note=note, timeout=timeout)
    if job_ids:
        warn_if_unserved(app)


@click.command()
@job_argument
@click.argument("text")
@pass_app
def answer(app: App, job_id: int, text: str) -> None:
    """Answer a parked job's question, and queue it."""
    app.client.answer(job_id, text)
    warn_if_unserved(app)


@click.command("say")
@job_argument
@click.argument("text")
@pass_app
def say_to_agent(app: App, job_id: int, text: str) -> None:
    """Tell a job's agent something while it works.

    An agent that cannot listen is checkpointed, and resumed with the message.
    """
    app.client.say(job_id, text)


@click.command()
@jobs_argument
@pass_app
def hold(app: App, job_ids: tuple[int, ...]) -> None:
    """Withhold jobs' pull requests and merges. They push, and are parked until released."""
    app.client.hold(*job_ids)


@click.command()
@jobs_argument
@pass_app
def release(app: App, job_ids: tuple[int, ...]) -> None:
    """Let held jobs open or merge pull requests."""
    app.client.release(*job_ids)
