"""What a report and a claim cost, with a short queue and with a long one."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.rig import Row, benchmark, interleaved, seconds
from executor.config.settings import Settings
from executor.model.evidence import Evidence, Verdict, Verification
from executor.model.exchange import Host, Report, Request
from executor.model.job import Job, JobState
from executor.model.outcome import Classification, Outcome
from executor.queue.store.columns import encode_job, encode_needs
from executor.queue.store.opening import open_store
from executor.queue.store.store import Store

ROUNDS, FEW, MANY, STEP = 300, 1000, 1_000_000, 100_000
JOB = Job(type="smoke")
HOST = Host(id="bench", name="bench", boot_id="boot", offers=frozenset(JOB.needs))
SUCCESS = Outcome(
    classification=Classification.CLEAN_EXIT,
    exit_code=0,
    evidence=Evidence(verification=Verification(verdict=Verdict.NOT_DECLARED)),
)


@benchmark
def claims() -> Iterator[Row]:
    """One exchange that reports a job and claims the next. Both databases sync each commit."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.postgres import Postgres

    yield _compare("SQLite", lambda: None)
    with closing(Postgres(fsync="on", shared_buffers="128MB")) as server:
        yield _compare("PostgreSQL", server.fresh_database)


def _compare(name: str, new_database: Callable[[], str | None]) -> Row:
    with ExitStack() as stack:
        stores = []
        for count in (FEW, MANY):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            store = open_store(Settings(home=home, database=new_database()))
            stores.append(stack.enter_context(closing(store)))
            _fill(store, count)
        few, many = interleaved(ROUNDS, *(partial(seconds, _worker(store)) for store in stores))
        if any(store.counts()[JobState.SUCCEEDED] < ROUNDS - 1 for store in stores):
            raise RuntimeError("the jobs did not succeed")
    return Row(
        f"Report and claim, {MANY:,} queued, {name}",
        f"{many * 1000:.2f} ms",
        f"{few * 1000:.2f} ms with {FEW:,}",
        f"{many / few:.2f}x",
    )


def _fill(store: Store, count: int) -> None:
    for done in range(0, count, STEP):
        last = min(count, done + STEP)
        with store.transaction(write=True) as tx:
            tx.change(
                """WITH RECURSIVE ids (id) AS (
                       SELECT CAST(? AS {id}) UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
                   INSERT INTO jobs (id, state, gate, priority, needs, unmet, submitted_at)
                   SELECT id, 'queued', 'open', id % 3, ?, 0, ? FROM ids""",
                *(done + 1, last, encode_needs(JOB), tx.now),
            )
            query = "INSERT INTO specs (job_id, spec) SELECT id, ? FROM jobs WHERE id > ?"
            tx.change(query, encode_job(JOB), done)
            tx.change("UPDATE job_counter SET last_id = ?, first_submitted_at = ?", last, tx.now)


def _worker(store: Store) -> Callable[[], None]:
    reports: list[Report] = []

    def exchange() -> None:
        request = Request(host=HOST, lease_seconds=300, retry_delay=0, reports=reports, wanted=1)
        [claim] = store.exchange(request).claims
        reports[:] = [Report(lease=claim.lease, outcome=SUCCESS)]

    return exchange
