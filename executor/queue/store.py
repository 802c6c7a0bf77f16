"""The queue in a SQL database. Each method is one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from executor.config.home import Home
from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord
from executor.queue import exchanging, hosts, logs, reading, retention, steering, submitting
from executor.queue.database import Database, Transaction
from executor.queue.migrate import migrate, refuse_newer
from executor.queue.protocol import Fate, JobStamp


class Store:
    def __init__(self, database: Database, home: Home | None = None) -> None:
        """`home` is where an embedded queue's own host keeps its logs."""
        self._home = home
        self._database = database
        try:
            self._schema = migrate(database)
        except BaseException:
            database.close()
            raise

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        try:
            with self._announced() as tx:
                return submitting.submit(tx, submissions)
        except UnicodeEncodeError as error:
            around = error.object[max(0, error.start - 30) : error.end + 30]
            raise InputError(f"a job holds text that is not UTF-8: {around!a}") from None

    def exchange(self, request: Request) -> Reply:
        with self._writing() as tx:
            return exchanging.exchange(tx, request)

    def get(self, job_id: int) -> JobRecord:
        with self._database.reading() as tx:
            return reading.get(tx, job_id)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        with self._database.reading() as tx:
            return reading.states(tx, job_ids)

    def jobs(self, *, state: JobState | None = None, limit: int | None = None) -> list[JobRecord]:
        with self._database.reading() as tx:
            return reading.jobs(tx, state, limit)

    def counts(self) -> dict[JobState, int]:
        with self._database.reading() as tx:
            return reading.counts(tx)

    def cancel(self, job_ids: Sequence[int]) -> None:
        with self._announced() as tx:
            steering.cancel(tx, job_ids)

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        with self._announced() as tx:
            steering.retry(tx, job_ids, note, timeout)

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        with self._announced() as tx:
            steering.hold(tx, job_ids, held)

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        if self._home and (data := logs.read_file(self._home.log(job_id, attempt), offset)):
            return data
        with self._database.reading() as tx:
            return logs.read_rows(tx, job_id, attempt, offset)

    def hosts(self) -> list[HostRecord]:
        with self._database.reading() as tx:
            return hosts.hosts(tx)

    def drain(self, host: str) -> None:
        with self._announced() as tx:
            hosts.drain(tx, host)

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        with self._database.reading() as tx:
            return retention.expired(tx, age, after, limit)

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        with self._writing() as tx:
            return retention.forget(tx, job_ids, age)

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        with self._database.reading() as tx:
            return retention.fates(tx, stamps)

    def unpublished(self) -> list[int]:
        with self._database.reading() as tx:
            return retention.unpublished(tx)

    def discard(self, job_ids: Sequence[int]) -> None:
        with self._writing() as tx:
            retention.discard(tx, job_ids)

    def doorbell(self) -> int:
        return self._database.listen()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _announced(self) -> Iterator[Transaction]:
        """The bell rings after the commit, so that whoever wakes finds the change."""
        with self._writing() as tx:
            yield tx
        self._database.notify()

    @contextmanager
    def _writing(self) -> Iterator[Transaction]:
        """A newer program may have migrated the database since this one opened it."""
        with self._database.writing() as tx:
            refuse_newer(tx, self._schema, self._database.name)
            yield tx
