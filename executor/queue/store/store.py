"""The queue in a SQL database. Each method is one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from executor.config.home import Home
from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.queue.db.migrate import migrate, refuse_outdated
from executor.queue.db.protocol import Conflict, Database, Transaction, refused_value
from executor.queue.protocol import Fate, JobStamp
from executor.queue.store import counters, hosts, logs, operator, patches, read, retention
from executor.queue.store import exchange as exchanging
from executor.queue.store import submit as submitting

T = TypeVar("T")
TRIES = 5


class Store:
    def __init__(self, database: Database, home: Home | None = None) -> None:
        """`home` is where a host that needs no server keeps its logs."""
        self._home = home
        self._database = database
        try:
            self._schema = migrate(database)
            with database.reading() as tx:
                refuse_outdated(tx, self._schema, database.name)
        except BaseException:
            database.close()
            raise

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        return self._announce(lambda tx: submitting.submit(tx, submissions))

    def exchange(self, request: Request) -> Reply:
        alone = bool(request.reports)
        with suppress(InputError):
            return self._write(lambda tx: exchanging.exchange(tx, request), alone)
        return self._write(lambda tx: exchanging.exchange(tx, request, wary=True), alone)

    def get(self, job_id: int) -> JobRecord:
        with self.transaction(write=False) as tx:
            return read.get(tx, job_id)

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]:
        with self.transaction(write=False) as tx:
            return read.states(tx, job_ids)

    def jobs(
        self,
        *,
        state: JobState | None = None,
        limit: int | None = None,
        since: float | None = None,
        before_id: int | None = None,
    ) -> list[JobRecord]:
        with self.transaction(write=False) as tx:
            return read.jobs(tx, state, limit, since, before_id)

    def totals(self, since: float) -> Totals:
        with self.transaction(write=False) as tx:
            return read.totals(tx, since)

    def diff(self, job_id: int) -> str | None:
        with self.transaction(write=False) as tx:
            return patches.read(tx, job_id)

    def counts(self) -> dict[JobState, int]:
        with self.transaction(write=False) as tx:
            return counters.counts(tx)

    def cancel(self, job_ids: Sequence[int]) -> None:
        self._announce(lambda tx: operator.cancel(tx, job_ids))

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        self._announce(lambda tx: operator.retry(tx, job_ids, note, timeout))

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        self._announce(lambda tx: operator.hold(tx, job_ids, held))

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        with self.transaction(write=False) as tx:
            return logs.read(tx, self._home, job_id, attempt, offset)

    def hosts(self) -> list[HostRecord]:
        with self.transaction(write=False) as tx:
            return hosts.hosts(tx)

    def drain(self, host: str) -> None:
        self._announce(lambda tx: hosts.drain(tx, host))

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        with self.transaction(write=False) as tx:
            return retention.expired(tx, age, after, limit)

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        return self._write(lambda tx: retention.forget(tx, job_ids, age))

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        with self.transaction(write=False) as tx:
            return retention.fates(tx, stamps)

    def unpublished(self) -> list[int]:
        with self.transaction(write=False) as tx:
            return retention.unpublished(tx)

    def discard(self, job_ids: Sequence[int]) -> None:
        self._write(lambda tx: retention.discard(tx, job_ids))

    def doorbell(self) -> int:
        return self._database.listen()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self, write: bool, *, alone: bool = True) -> Iterator[Transaction]:
        database = self._database
        try:
            with database.writing(alone=alone) if write else database.reading() as tx:
                if write:
                    refuse_outdated(tx, self._schema, database.name)
                yield tx
        except UnicodeEncodeError as error:
            raise refused_value(error) from None

    def _write(self, change: Callable[[Transaction], T], alone: bool = True) -> T:
        def attempt() -> T:
            with self.transaction(write=True, alone=alone) as tx:
                return change(tx)

        for _ in range(TRIES - 1):
            with suppress(Conflict):
                return attempt()
        return attempt()

    def _announce(self, change: Callable[[Transaction], T]) -> T:
        def announced(tx: Transaction) -> T:
            tx.has_news = True
            result = change(tx)
            counters.fold(tx)
            return result

        return self._write(announced)
