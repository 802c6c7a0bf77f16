"""What is particular to the embedded database."""

import select
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from executor.config.home import Home
from executor.model.errors import InputError
from executor.model.exchange import Report
from executor.queue import open_queue
from executor.queue.db.migrate import MIGRATIONS, migrate
from executor.queue.db.sqlite import Doorbell, SQLite
from executor.queue.protocol import QueueError
from executor.queue.store.store import Store
from tests.queue.cast import failure, job, on_branch, success


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def path(queue_settings):
    return Home(queue_settings.home).database


@pytest.fixture
def outsider(queue, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield connection


@pytest.fixture
def connection(queue):
    return queue._database._connection


def test_commits_are_durable_and_go_to_a_write_ahead_log(connection):
    assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert connection.execute("PRAGMA synchronous").fetchone() == (2,)


def test_a_database_from_a_newer_program_is_refused(outsider, queue_settings):
    outsider.execute("INSERT INTO migrations VALUES (9999)")
    with pytest.raises(InputError, match=r"newer executor.*9999"):
        open_queue(queue_settings)


def test_a_migration_is_applied_whole_and_once_and_keeps_the_jobs(queue, path, tmp_path):
    queue.submit([job()])
    folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    script, good = folder / "9000_colour.sql", "ALTER TABLE jobs ADD COLUMN colour TEXT;\n"
    with closing(SQLite(path)) as database:
        script.write_text(good + "NONSENSE;\n")
        with pytest.raises(QueueError):
            migrate(database, folder)
        script.write_text(good)
        migrate(database, folder)
        migrate(database, folder)
        with database.reading() as tx:
            assert tx.rows("SELECT id, colour FROM jobs") == [(1, None)]


def test_a_writer_holds_up_other_writers_but_not_opening_or_reading(outsider, path):
    outsider.execute("BEGIN IMMEDIATE")
    with closing(Store(SQLite(path, busy_timeout=0.01))) as impatient:
        assert impatient.jobs() == []
        with pytest.raises(QueueError, match="locked"):
            impatient.submit([job()])
        outsider.execute("ROLLBACK")
        assert impatient.submit([job()]) == [1]


def test_a_file_that_is_no_database_is_a_queue_error(queue_settings, path):
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(QueueError, match=r"queue\.db"):
        open_queue(queue_settings)


def test_a_full_disk_queues_nothing_and_leaves_the_queue_usable(queue, connection):
    connection.execute("PRAGMA max_page_count = 50")
    with pytest.raises(QueueError, match="full"):
        queue.submit([job(), job(prompt="x" * 2**20)])
    queue.submit([job()])
    assert len(queue.jobs()) == 1


def test_an_idle_exchange_writes_nothing(queue, host, path):
    queue.submit([job(), job(requires=["gpu"])])
    host.report(host.claim(), failure(), retry_delay=500.0)
    log = path.with_name(f"{path.name}-wal")
    before = log.read_bytes()
    host.exchange(wanted=4, heartbeats=[])
    assert log.read_bytes() == before


def test_the_schema_refuses_two_running_jobs_on_a_branch(queue, host, outsider):
    queue.submit([on_branch(), on_branch()])
    host.claim()
    with pytest.raises(sqlite3.IntegrityError):
        outsider.execute("UPDATE jobs SET state = 'running', gate = NULL")


def test_the_cost_of_an_exchange_does_not_grow_with_the_queue(queue, host, connection):
    def add_waiting_jobs(count):
        delayed = queue.submit([job(priority=9) for _ in range(count)])
        claims = host.exchange(wanted=count).claims
        reports = [Report(lease=claim.lease, outcome=failure()) for claim in claims]
        host.exchange(reports=reports, retry_delay=500.0)
        blocked = [job(after=delayed[:1], priority=9), job(requires=["gpu"], priority=9)]
        queue.submit([*blocked, on_branch(priority=1), job()] * count)

    def instructions():
        claim, steps = host.claim(), []
        connection.set_progress_handler(lambda: steps.append(1), 1)
        reply = host.exchange(reports=[Report(lease=claim.lease, outcome=success(claim))], wanted=1)
        connection.set_progress_handler(None, 1)
        host.report(*reply.claims)
        return len(steps)

    add_waiting_jobs(5)
    few = instructions()
    add_waiting_jobs(1000)
    assert instructions() < 1.2 * few


def test_ringing_never_blocks_or_fails_whoever_listens(tmp_path):
    ringer = Doorbell(tmp_path / "bell")
    ringer.ring()
    with closing(Doorbell(tmp_path / "bell")) as deaf:
        deaf.listen()
        for _ in range(70_000):
            ringer.ring()
    ringer.ring()


def test_a_plain_file_in_the_doorbells_place_does_not_ring_for_ever(tmp_path):
    (tmp_path / "bell").touch()
    with closing(Doorbell(tmp_path / "bell")) as bell:
        assert not select.select([bell.listen()], [], [], 0)[0]


def test_importing_the_protocol_loads_no_database_or_validator():
    code = "import sys, executor.queue.protocol; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "pydantic", "pydantic_core"} & set(loaded)
