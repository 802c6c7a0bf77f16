"""These routes make the changes that the dashboard's buttons ask for.

Each page gives its forms a random `once`. The store keeps a receipt for that and the form's
content, in the transaction of the change. So a form that is sent twice, to any servers, acts once.

A form that replies to an attempt names it, and is refused once the job has had another.
"""

import hashlib
from collections.abc import Callable

import msgspec
from fastapi import Response

from executor.model.errors import ErrorKind, InputError, some_of
from executor.model.fields import MAX_PROMPT, MAX_SAID, filled
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import batches, hosts, operator, read, remedies, steering
from executor.queue.store.uploads import Upload
from executor.server.access import SUBMITTERS
from executor.server.dashboard.rendering import go_to, own_address, show, with_notice
from executor.server.routing import Call, route

Change = Callable[[Transaction], list[int] | None]  # It may return the jobs that it concerned.


class Form(msgspec.Struct, kw_only=True):
    once: str
    back: str = "/"  # The page that the form was on.


class OnJob(Form, kw_only=True):
    id: int
    text: str = ""  # An answer, a message or a note.
    attempt: int | None = None  # The job's latest when the form was shown.


class OnBatch(Form, kw_only=True):
    name: str
    text: str = ""  # A note.


class OnHost(Form, kw_only=True):
    host: str


@route("POST /jobs/{id}/cancel", SUBMITTERS)
def cancel(call: Call, query: OnJob) -> Response:
    def change(tx: Transaction) -> None:
        state = read.states(tx, [query.id], lock=True)[query.id]
        if state in (JobState.SUCCEEDED, JobState.FAILED):
            raise InputError(f"job {query.id} had already {state}")
        operator.cancel(tx, [query.id])

    return act(call, query, change, f"Cancelled #{query.id}.")


@route("POST /jobs/{id}/retry", SUBMITTERS)
def retry(call: Call, query: OnJob) -> Response:
    def change(tx: Transaction) -> list[int]:
        _as_seen(tx, query)
        return remedies.retry(tx, query.id, _note(query.text), call.by)

    return act(call, query, change, "Queued {jobs} again.", query.text)


@route("POST /jobs/{id}/answer", SUBMITTERS)
def answer(call: Call, query: OnJob) -> Response:
    def change(tx: Transaction) -> None:
        _as_seen(tx, query)
        steering.answer(tx, query.id, _words("answer", query.text, MAX_SAID), call.by)

    return act(call, query, change, f"Answered #{query.id}. It goes on with that.", query.text)


@route("POST /jobs/{id}/say", SUBMITTERS)
def say(call: Call, query: OnJob) -> Response:
    def change(tx: Transaction) -> None:
        steering.say(tx, query.id, _words("message", query.text, MAX_SAID), call.by)

    return act(call, query, change, f"The agent of #{query.id} will be told.", query.text)


@route("POST /jobs/{id}/release", SUBMITTERS)
def release(call: Call, query: OnJob) -> Response:
    def change(tx: Transaction) -> None:
        if (record := _as_seen(tx, query)).error_kind is not ErrorKind.HELD:
            raise InputError(f"job {query.id} no longer waits for a release: it is {record.state}")
        operator.hold(tx, [query.id], False)

    return act(call, query, change, f"Released #{query.id}. It will open its pull request.")


@route("POST /batch/cancel", SUBMITTERS)
def cancel_batch(call: Call, query: OnBatch) -> Response:
    return act(call, query, lambda tx: batches.cancel(tx, query.name), "Cancelled {jobs}.")


@route("POST /batch/retry", SUBMITTERS)
def retry_batch(call: Call, query: OnBatch) -> Response:
    def change(tx: Transaction) -> list[int]:
        if retried := remedies.retry_batch(tx, query.name, _note(query.text), call.by):
            return retried
        raise InputError("no job of this batch would gain by a retry: see what each one needs")

    return act(call, query, change, "Queued {jobs} again.", query.text)


@route("POST /hosts/pause", SUBMITTERS)
def pause(call: Call, query: OnHost) -> Response:
    notice = "Paused. Its running jobs go on, and it takes no new ones."
    return act(call, query, lambda tx: hosts.pause(tx, query.host, True), notice)


@route("POST /hosts/resume", SUBMITTERS)
def resume(call: Call, query: OnHost) -> Response:
    notice = "Resumed. It takes jobs again."
    return act(call, query, lambda tx: hosts.pause(tx, query.host, False), notice)


@route("POST /hosts/drain", SUBMITTERS)
def drain(call: Call, query: OnHost) -> Response:
    notice = "Draining. Its supervisor exits once its jobs have ended."
    return act(call, query, lambda tx: hosts.drain(tx, query.host), notice)


def act(call: Call, form: Form, change: Change, notice: str, typed: str = "") -> Response:
    """Makes a change, and returns to the form's page with a notice that may name its `{jobs}`.

    A refusal shows what was `typed`, so that it is not lost.
    """
    back = own_address(form.back)
    try:
        job_ids = perform_once(call, form, change)
    except InputError as refusal:
        return show(call, "problem.html", 400, cause=str(refusal), back=back, typed=typed)
    jobs = some_of([f"#{job_id}" for job_id in job_ids]) or "no job"
    return with_notice(call, go_to(back), notice.format(jobs=jobs))


def perform_once(call: Call, form: Form, change: Change) -> list[int]:
    """Makes a change unless this very form has made it before, and returns its jobs."""
    content = msgspec.json.encode([call.request.scope["path"], form])
    receipt = Upload(call.by[0], f"form {hashlib.sha256(content).hexdigest()}")
    return call.store.once(receipt, lambda tx: change(tx) or [])


def _as_seen(tx: Transaction, form: OnJob) -> JobRecord:
    """Locks and returns the form's job. Refuses if its sender has not seen the latest attempt."""
    read.states(tx, [form.id], lock=True)
    record = read.get(tx, form.id)
    if form.attempt not in (None, record.last_attempt):
        raise InputError(
            f"job {form.id} has run again since that page was shown, so nothing was done: "
            "go back and see how it stands now"
        )
    return record


def _note(text: str) -> str | None:
    return _words("note", text, MAX_PROMPT) if text else None


def _words(name: str, text: str, longest: int) -> str:
    try:
        return filled(text, longest)
    except ValueError as error:
        raise InputError(f"the {name}: {error}") from None
