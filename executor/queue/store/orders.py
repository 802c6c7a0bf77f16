"""This module carries out the orders that writers give on a tracker.

A host that brings an order chooses no command. A job for an issue has an agent and the
repository's checks, and a job on a pull request has the checks of the job that published it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from executor.model.errors import ErrorKind, InputError, some_of
from executor.model.intake import Order, Terms, Verb
from executor.model.job import Job, JobState, Submission, Until
from executor.model.job_type import registry
from executor.model.outcome import JobRecord
from executor.queue.db.protocol import Transaction
from executor.queue.store import operator, read, steering
from executor.queue.store.columns import decode_job

LIVE = (JobState.QUEUED, JobState.RUNNING, JobState.PARKED)
INHERITED = ("checks", "env", "allowed_paths", "requires", "reviewer")
OF_ITS_AGENT = ("agent", "model", "posture", "optional_watchers")


class _Result(NamedTuple):
    job_id: int | None = None  # The job whose progress answers the order.
    note: str | None = None


def take(tx: Transaction, repo: str, terms: Terms | None, order: Order, by: Sequence[str]) -> None:
    """Carries an order out and records it, unless it is recorded already."""
    number = order.origin.number
    query = "SELECT id FROM orders WHERE repo = ? AND number = ?"
    if (order.id,) in (earlier := tx.rows(query, repo, number)):
        return
    if terms is None:
        raise InputError("orders need terms")
    result = _Result(note=None if order.is_finished else order.refusal)
    if not (order.refusal or order.is_finished):
        tx.change("SAVEPOINT part")
        try:
            result = _Execution(tx, repo, terms, order, by).run()
        except InputError as error:
            tx.change("ROLLBACK TO SAVEPOINT part")
            result = _Result(note=f"This could not be done: {error}.")
        else:
            tx.change("RELEASE SAVEPOINT part")
    tx.change(
        "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(repo, number, order.id, len(earlier), order.verb.value, int(order.on_pull), *result),
        "earlier" if order.is_finished else "",  # What was told of it.
    )


def unfinished_changes(tx: Transaction, repo: str | None, pr: int | None) -> list[JobRecord]:
    """Returns the ordered changes to a pull request that are queued or running."""
    query = """SELECT j.id, s.spec FROM jobs j JOIN specs s ON s.job_id = j.id
               JOIN orders o ON o.job_id = j.id
               WHERE j.state IN ('queued', 'running') AND o.repo = ? AND o.verb = 'change'"""
    return [read.get(tx, id) for id, spec in tx.rows(query, repo) if decode_job(spec).pr == pr]


class _Execution(NamedTuple):
    """Does what one order asks."""

    tx: Transaction
    repo: str
    terms: Terms
    order: Order
    by: Sequence[str]

    def run(self) -> _Result:
        order = self.order
        match order.verb:
            case Verb.LABEL:
                return self.implement()
            case Verb.WITHDRAW:
                self.stop()
                return _Result(note=order.text)
            case Verb.STOP:
                return self.stop()
            case Verb.RETRY:
                return self.retry()
            case Verb.ANSWER if order.job_id in self.ordered_jobs():
                return self.steer(read.get(self.tx, order.job_id or 0))
            case Verb.MERGE if order.on_pull:
                return self.merge()
            case Verb.MERGE:
                return _Result(note="Give the order to merge on the pull request.")
            case Verb.CHANGE if order.on_pull:
                return self.revise(order.origin.number, order.branch)
            case Verb.CHANGE if labelled := self.ordered_jobs(Verb.LABEL):
                return self.steer(read.get(self.tx, labelled[-1]))
        return _Result(note="There is no job to tell. Give the issue the label to start one.")

    def implement(self) -> _Result:
        """Queues the issue's job. A second label starts afresh, on a branch of its own."""
        self.stop()
        number = self.order.origin.number
        query = """SELECT count(*) FROM orders
                   WHERE repo = ? AND number = ? AND verb = 'label' AND note IS NULL"""
        [(earlier,)] = self.tx.rows(query, self.repo, number)
        branch = f"executor/{number}-{earlier + 1}" if earlier else f"executor/{number}"
        own = {"ticket": f"#{number}", "prompt": self.order.text, "until": self.terms.until}
        return self.submit("implement", None, branch=branch, **own)

    def revise(self, pr: int, branch: str | None) -> _Result:
        """Queues a repair. It waits its turn on the branch, and starts from whatever head."""
        first = self.publisher(branch)
        return self.submit("revise", first, pr=pr, branch=branch, prompt=self.order.text)

    def merge(self) -> _Result:
        """Has a `follow` take the pull request to its merge, under all the usual rules."""
        order, first = self.order, self.publisher(self.order.branch)
        follows = [each for each in self.jobs() if each.job.traits.follows and each.state in LIVE]
        if held := [each.id for each in (first, *follows) if each and each.held]:
            return _Result(note=f"Job {held[0]} is on hold, so nothing merges until its release.")
        for follow in follows:
            is_going = not (follow.state.ended or follow.stop_requested)
            if is_going and follow.job.until is Until.MERGED:
                return _Result(follow.id)
        operator.cancel(self.tx, [each.id for each in follows])
        where = {"pr": order.origin.number, "branch": order.branch, "expected_head": order.head}
        stack = bool(first and first.job.stack)
        return self.submit(registry().FOLLOWER, first, until=Until.MERGED, stack=stack, **where)

    def steer(self, record: JobRecord) -> _Result:
        """Gets a writer's words to a job's worker, in whichever way its state allows."""
        tx, text = self.tx, self.order.text
        if record.error_kind is ErrorKind.QUESTION:
            steering.answer(tx, record.id, text, self.by)
        elif not record.state.ended:
            steering.say(tx, record.id, text, self.by)
        elif record.state is not JobState.SUCCEEDED:
            operator.retry(tx, [record.id], text, None, self.by)
        elif pr := _published_pull(record):
            return self.revise(pr, record.job.branch)
        is_plain = self.order.verb is Verb.ANSWER
        return _Result(note=None if is_plain else f"Job {record.id} is given your words.")

    def stop(self) -> _Result:
        if not (live := [each.id for each in self.jobs() if each.state in LIVE]):
            return _Result(note="There was nothing to stop.")
        operator.cancel(self.tx, live)
        return _Result(note=f"Stopped {_named(live)}.")

    def retry(self) -> _Result:
        """Retries the latest job and the latest `follow`, where they ended badly.

        What a `follow` has queued is left to it.
        """
        jobs = self.jobs()
        follows = {each.id for each in jobs if each.job.traits.follows}
        latest = {each.job.traits.follows: each for each in jobs if each.parent not in follows}
        ids = sorted(
            each.id
            for each in latest.values()
            if each.state in operator.RETRIABLE
            or (each.state is JobState.RUNNING and each.stop_requested)
        )
        if not ids:
            return _Result(note="There was nothing to retry.")
        operator.retry(self.tx, ids, None, None)
        return _Result(note=f"Queued {_named(ids)} again.")

    def jobs(self) -> list[JobRecord]:
        """Returns the jobs on the pull request, or those of the issue's orders, oldest first."""
        if self.order.on_pull:
            # Every quote within a JSON string is escaped, so only the field itself can match.
            query = """SELECT j.id FROM jobs j JOIN specs s ON s.job_id = j.id
                       WHERE j.repo = ? AND s.spec LIKE ? ORDER BY j.id"""
            rows = self.tx.rows(query, self.repo, f'%"pr":{self.order.origin.number},%')
            return [read.get(self.tx, job_id) for (job_id,) in rows]
        first = max(self.ordered_jobs(Verb.LABEL), default=0)
        own = [read.get(self.tx, job_id) for job_id in self.ordered_jobs() if job_id >= first]
        return own + [read.get(self.tx, child) for each in own for child in each.children]

    def ordered_jobs(self, verb: Verb | None = None) -> list[int]:
        """Returns the jobs of earlier orders in the same place that the queue still has."""
        query = """SELECT j.id, o.verb FROM orders o JOIN jobs j ON j.id = o.job_id
                   WHERE o.repo = ? AND o.number = ? ORDER BY o.position"""
        rows = self.tx.rows(query, self.repo, self.order.origin.number)
        return [job_id for job_id, its_verb in rows if verb in (None, its_verb)]

    def publisher(self, branch: str | None) -> JobRecord | None:
        """Returns the job that last published the branch."""
        query = """SELECT job_id FROM publications WHERE repo = ? AND branch = ?
                   ORDER BY published_at DESC LIMIT 1"""
        rows = self.tx.rows(query, self.repo, branch)
        return read.get(self.tx, rows[0][0]) if rows else None

    def submit(self, type: str, first: JobRecord | None, **own: object) -> _Result:
        """Queues a job on the host's terms, but with the checks and any agent of `first`."""
        from executor.config.validate import validate  # No other use of the store needs it.

        fields: dict[str, Any] = msgspec.structs.asdict(self.terms) | {"until": None}
        if first:
            names = (*INHERITED, *OF_ITS_AGENT) if first.job.agent else INHERITED
            fields |= {name: value for name in names if (value := getattr(first.job, name))}
        fields |= {"type": type, "origin": self.order.origin, **own}
        written = {name: value for name, value in fields.items() if value is not None}
        new = Submission(
            job=validate(Job, msgspec.to_builtins(written), ""), repo_identity=self.repo
        )
        by = sorted({*self.by, *(first.submitters if first else ())})
        return _Result(operator.submit(self.tx, [new], by)[0])


def _published_pull(record: JobRecord) -> int | None:
    seen = (each.outcome.evidence.publication for each in record.attempts if each.outcome)
    return next((each.pr for each in seen if each and each.pr), None)


def _named(job_ids: list[int]) -> str:
    return f"{'job' if len(job_ids) == 1 else 'jobs'} {some_of(list(map(str, job_ids)))}"
