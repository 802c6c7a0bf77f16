"""The store is the queue in a SQL database. The other modules here hold its statements."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from executor.config.home import Home
from executor.config.schedules import ScheduleSettings
from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.model.selection import EVERY_JOB, BatchRecord, JobFilter, ScheduleRecord
from executor.process.clock import lease_now
from executor.queue.db.migrate import migrate, refuse_outdated
from executor.queue.db.protocol import Conflict, Database, Transaction, refused_value
from executor.queue.protocol import Fate, JobStamp
from executor.queue.store import (
    batches,
    counters,
    exchange,
    hosts,
    logs,
    operator,
    read,
    retention,
    steering,
    uploads,
)
from executor.queue.store.clock import StepWatch

if TYPE_CHECKING:
    from executor.model.intake import IntakeReply, IntakeRequest

P = ParamSpec("P")
T = TypeVar("T")
TRIES = 5  # For a transaction that keeps losing deadlocks.


class Store:
    """Implements `Queue` with one transaction for each method."""

    def __init__(self, database: Database, home: Home | None = None) -> None:
        """Migrates the database. `home` is where a host that needs no server keeps its logs."""
        self._home = home
        self._database = database
        self.steps = StepWatch()
        try:
            self._schema = migrate(database)
            with database.reading() as tx:
                refuse_outdated(tx, self._schema, database.name)
        except BaseException:
            database.close()
            raise

    def submit(self, submissions: Sequence[Submission], by: Sequence[str] = ()) -> list[int]:
        """Queues jobs. A server names the token that they came with in `by`."""
        return self._announce(lambda tx: operator.submit(tx, submissions, by))

    def rehearse(self, submissions: Sequence[Submission]) -> list[int | None]:
        return self.write(lambda tx: operator.rehearse(tx, submissions))

    def submit_once(
        self, submissions: Sequence[Submission], by: Sequence[str], upload: uploads.Upload
    ) -> list[int]:
        """Queues the jobs of an upload, however often it is asked to."""
        return self.once(upload, lambda tx: operator.submit(tx, submissions, by))

    def once(self, name: uploads.Upload, change: Callable[[Transaction], list[int]]) -> list[int]:
        """Makes a change once, however often it is asked for by this name. Returns its jobs."""
        return self._announce(lambda tx: uploads.once(tx, name, lambda: change(tx)))

    def exchange(self, request: Request) -> Reply:
        alone = bool(request.reports)
        with suppress(InputError):  # One of its values was refused. Save all the rest.
            return self.write_in_time(lambda tx: exchange.exchange(tx, request), alone)
        return self.write_in_time(lambda tx: exchange.exchange(tx, request, isolated=True), alone)

    def intake(self, request: "IntakeRequest", by: Sequence[str] = ()) -> "IntakeReply":
        from executor.queue.store.intake import intake  # Few hosts and no command need it.

        return self.write_in_time(lambda tx: intake(tx, request, by))

    def get(self, job_id: int) -> JobRecord:
        return self.read(read.get, job_id)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        return self.read(read.states, job_ids)

    def jobs(
        self,
        *,
        state: JobState | None = None,
        limit: int | None = None,
        since: float | None = None,
        before_id: int | None = None,
        among: JobFilter = EVERY_JOB,
    ) -> list[JobRecord]:
        return self.read(read.jobs, state, limit, since, before_id, among)

    def totals(self, since: float, among: JobFilter = EVERY_JOB) -> Totals:
        return self.read(read.totals, since, among)

    def flagged(self, since: float, among: JobFilter = EVERY_JOB) -> list[int]:
        return self.read(read.flagged, since, among)

    def published(self, since: float, limit: int, among: JobFilter = EVERY_JOB) -> list[int]:
        return self.read(read.published, since, limit, among)

    def diff(self, job_id: int, attempt: int | None = None) -> str | None:
        return self.read(read.patch, job_id, attempt)

    def counts(self) -> dict[JobState, int]:
        return self.read(counters.counts)

    def cancel(self, job_ids: Sequence[int]) -> None:
        self._announce(lambda tx: operator.cancel(tx, job_ids))

    def retry(
        self,
        job_ids: Sequence[int],
        *,
        note: str | None = None,
        timeout: float | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self._announce(lambda tx: operator.retry(tx, job_ids, note, timeout, by))

    def batches(self, limit: int | None) -> list[BatchRecord]:
        return self.read(batches.newest, limit)

    def batch_states(self, name: str) -> dict[int, JobState]:
        return self.read(batches.states, name)

    def cancel_batch(self, name: str) -> list[int]:
        return self._announce(lambda tx: batches.cancel(tx, name))

    def retry_batch(
        self,
        name: str,
        *,
        note: str | None = None,
        timeout: float | None = None,
        by: Sequence[str] = (),
    ) -> list[int]:
        from executor.queue.store import remedies  # Few commands need it.

        if timeout is None:
            return self._announce(lambda tx: remedies.retry_batch(tx, name, note, by))
        return self._announce(lambda tx: batches.retry(tx, name, note, timeout, by))

    def schedules(self, declared: Sequence[ScheduleSettings]) -> list[ScheduleRecord]:
        from executor.queue.store.schedules import records  # Few commands need it.

        return self.read(records, declared)

    def say(self, job_id: int, text: str, by: Sequence[str] = ()) -> None:
        self._announce(lambda tx: steering.say(tx, job_id, text, by))

    def answer(self, job_id: int, text: str, by: Sequence[str] = ()) -> None:
        self._announce(lambda tx: steering.answer(tx, job_id, text, by))

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        self._announce(lambda tx: operator.hold(tx, job_ids, held))

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        return self.read(logs.read, self._home, job_id, attempt, offset)

    def hosts(self) -> list[HostRecord]:
        return self.read(hosts.hosts)

    def drain(self, host: str) -> None:
        self._announce(lambda tx: hosts.drain(tx, host))

    def pause(self, host: str, paused: bool) -> None:
        self._announce(lambda tx: hosts.pause(tx, host, paused))

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        return self.read(retention.expired, age, after, limit)

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        return self.write(lambda tx: retention.forget(tx, job_ids, age))

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        return self.read(retention.fates, stamps)

    def unpublished(self) -> list[int]:
        return self.read(retention.unpublished)

    def discard(self, job_ids: Sequence[int]) -> None:
        self.write(lambda tx: retention.discard(tx, job_ids))

    def doorbell(self, *, for_server: bool = False) -> int:
        return self._database.listen(for_server=for_server)

    def close(self) -> None:
        self._database.close()

    def read(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs one of this package's reading functions in a transaction of its own."""
        with self.transaction(write=False) as tx:
            return query(tx, *args, **kwargs)

    def check(self) -> None:
        """Raises `QueueError` unless the database answers."""
        self.read(lambda tx: tx.rows("SELECT 1"))

    @contextmanager
    def transaction(self, write: bool, *, alone: bool = True) -> Iterator[Transaction]:
        """Opens a transaction. One that writes first checks that the queue is still ours to use."""
        database = self._database
        try:
            with database.writing(alone=alone) if write else database.reading() as tx:
                if write:
                    refuse_outdated(tx, self._schema, database.name)
                yield tx
        except UnicodeEncodeError as error:
            raise refused_value(error) from None

    def write_in_time(self, change: Callable[[Transaction], T], alone: bool = True) -> T:
        """Runs a change that sets or ends leases, once they have followed any step of the clock."""
        asked_at = lease_now()

        def in_time(tx: Transaction) -> T:
            self.steps.follow(tx, asked_at)
            return change(tx)

        return self.write(in_time, alone)

    def write(self, change: Callable[[Transaction], T], alone: bool = True) -> T:
        """Runs a change, and runs it again if it loses a deadlock."""

        def attempt() -> T:
            with self.transaction(write=True, alone=alone) as tx:
                return change(tx)

        for _ in range(TRIES - 1):
            with suppress(Conflict):
                return attempt()
        return attempt()

    def _announce(self, change: Callable[[Transaction], T]) -> T:
        """Runs a change that waiting hosts must hear of."""

        def announced(tx: Transaction) -> T:
            tx.has_news = True
            result = change(tx)
            counters.fold(tx)
            return result

        return self.write(announced)
