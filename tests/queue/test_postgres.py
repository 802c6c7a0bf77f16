"""What is particular to PostgreSQL: many writers, restarts, and moving a queue into it."""

import fcntl
import os
import random
import secrets
import select
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.model.exchange import Answer, Report
from executor.model.job import JobState
from executor.model.records import replace
from executor.queue.db.migrate import MIGRATIONS, migrate
from executor.queue.db.postgres import POOL_SIZE
from executor.queue.protocol import QueueError
from executor.queue.store import gates
from executor.queue.store.move import move
from executor.queue.store.opening import open_postgres, open_store
from tests.queue.cast import FakeHost, failure, job, on_branch, success, work_until_empty


@pytest.fixture
def backend():
    return "postgresql"


def together(*tasks):
    with ThreadPoolExecutor(len(tasks)) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]


def test_servers_that_start_together_migrate_once(postgres, tmp_path):
    settings, ready = (
        Settings(home=tmp_path, database=postgres.fresh_database()),
        threading.Barrier(6),
    )

    def start():
        ready.wait()
        with closing(open_store(settings)) as store:
            return store.submit([job(key="one")])

    assert together(*[start] * 6) == [[1]] * 6


def test_racing_hosts_and_operators_keep_lanes_and_after_and_strand_no_job(
    queue, postgres, monkeypatch
):
    # A job that was cancelled after its push would be kept for a host that has since left.
    monkeypatch.setattr(gates, "RESERVED_FOR", 0.0)
    job_ids, submitted, log_start = [], threading.Event(), postgres.log.stat().st_size
    busy = {}

    def submit():
        chance = random.Random(1)
        try:
            for _ in range(120):
                after = chance.sample(job_ids[-6:], min(len(job_ids), chance.randrange(3)))
                job_ids.extend(queue.submit([on_branch(f"b{chance.randrange(5)}", after=after)]))
        finally:
            submitted.set()

    def steer():
        chance = random.Random(2)
        while not submitted.is_set():
            with suppress(InputError):
                chance.choice([queue.cancel, queue.retry, queue.retry])(job_ids[-2:-1])
                revive()

    def revive():
        ended = (JobState.FAILED, JobState.CANCELLED)
        queue.retry([id for id, state in queue.states(job_ids[:]).items() if state in ended])

    def work():
        host, chance, reports = FakeHost(queue, secrets.token_hex(4)), random.Random(3), []
        while reports or not submitted.is_set():
            reply = host.exchange(reports=reports, wanted=2)
            for claim in reply.claims:
                assert busy.setdefault(claim.job.branch, claim) is claim
                assert set(queue.states(claim.job.after).values()) <= {JobState.SUCCEEDED}
            for claim in reply.claims:
                del busy[claim.job.branch]
            assert Answer.STALE not in reply.answers.values()
            reports = [
                Report(lease=c.lease, outcome=failure() if chance.random() < 0.2 else success(c))
                for c in reply.claims
            ]

    together(submit, steer, work, work, work)
    revive()
    work_until_empty(queue, "last")
    left = [(r.id, r.state, r.waiting_for, r.job.after, r.job.branch) for r in queue.jobs()]
    assert (len(left), [row for row in left if row[1] is not JobState.SUCCEEDED]) == (120, [])
    assert b"deadlock" not in postgres.log.read_bytes()[log_start:]


def test_a_writer_holds_up_no_heartbeat_and_no_claim_of_another_job(queue, host):
    locked, free = queue.submit([job(), job(), job()])[1:]
    running = host.claim()
    with queue.transaction(write=True) as tx:
        tx.rows("SELECT 1 FROM jobs WHERE id = ? {for_update}", locked)
        assert host.beat(running) is Answer.ACCEPTED
        assert host.claim_all() == [free]


def test_the_loser_of_a_deadlock_is_run_again(queue):
    queue.submit([job(), job()])
    both_hold_one, runs = threading.Barrier(2), []

    def lock(*job_ids):
        def change(tx):
            runs.append(job_ids)
            tx.change("SET LOCAL deadlock_timeout = '20ms'")
            tx.change("UPDATE jobs SET priority = priority + 1 WHERE id = ?", job_ids[0])
            if runs.count(job_ids) == 1:
                both_hold_one.wait()
            tx.change("UPDATE jobs SET priority = priority + 1 WHERE id = ?", job_ids[1])

        return lambda: queue.write(change, alone=False)

    together(lock(1, 2), lock(2, 1))
    with queue.transaction(write=False) as tx:
        assert (len(runs) > 2, tx.rows("SELECT priority FROM jobs")) == (True, [(2,), (2,)])


def test_after_a_restart_the_doorbell_rings_and_the_first_call_works(queue, postgres):
    bell = queue.doorbell()
    postgres.restart()
    assert queue.counts()[JobState.QUEUED] == 0
    for _ in ("the reconnect", "a new job"):
        assert select.select([bell], [], [], 30)[0]
        os.read(bell, 4096)
        queue.submit([job()])
    postgres.stop()
    with pytest.raises(QueueError, match="cannot be used"):
        queue.jobs()


def test_an_outage_is_named_at_once_and_ends_when_the_database_is_back(queue, postgres):
    together(*[queue.counts] * 20)
    postgres.stop()
    for _ in range(2):
        with pytest.raises(QueueError, match="connection failed"):
            queue.counts()
    postgres.start()
    assert queue.submit([job()]) == [1]


def test_a_caller_waits_for_a_connection_only_so_long(queue, monkeypatch):
    monkeypatch.setattr("executor.queue.db.postgres.TIMEOUT", 1)
    with ExitStack() as stack:
        for _ in range(POOL_SIZE):
            stack.enter_context(queue.transaction(write=False))
        with pytest.raises(QueueError, match="every connection is busy"):
            queue.counts()
    assert queue.submit([job()]) == [1]


def test_a_program_that_forks_and_leaves_its_queue_open_exits_cleanly(queue_settings):
    program = """if True:
        import os, sys
        from executor.queue.store.opening import Store, open_postgres
        store = Store(open_postgres(sys.argv[1]))
        if not os.fork():
            os._exit(0)
        os.wait()
        store.check()"""
    argv = [sys.executable, "-c", program, queue_settings.database]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, "thread '" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "x@hunter2"])
def test_no_message_holds_the_password(postgres, tmp_path, password):
    with pytest.raises((QueueError, InputError)) as refusal:
        open_store(Settings(home=tmp_path, database=postgres.url(password=password)))
    assert "hunter2" not in str(refusal.value)


def test_a_key_too_long_for_an_index_is_bad_input(queue):
    with pytest.raises(InputError, match="cannot store"):
        queue.submit([job(key=secrets.token_hex(5000))])
    assert queue.submit([job()]) == [1]


def test_a_migration_first_copies_the_tables(postgres, tmp_path):
    url, folder = postgres.fresh_database(), shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (folder / "9000_careless.sql").write_text("UPDATE jobs SET key = 'new';\n")
    with closing(open_store(Settings(home=tmp_path, database=url))) as store:
        store.submit([job(key="old")])
        with closing(open_postgres(url)) as database:
            schema = migrate(database)
            migrate(database, folder)
        with store.transaction(write=False) as tx:
            assert tx.rows(f"SELECT key FROM schema_{schema}_jobs") == [("old",)]
        with pytest.raises(InputError, match="newer executor"):
            store.submit([job()])


class TestMoving:
    @pytest.fixture
    def embedded(self, queue_settings):
        with closing(open_store(replace(queue_settings, database=None))) as store:
            yield store

    @pytest.fixture
    def move_it(self, queue_settings):
        with closing(open_postgres(queue_settings.database)) as target:
            yield lambda: move(Home(queue_settings.home), target)

    def test_everything_moves_and_the_old_queue_is_kept_but_refused(
        self, embedded, queue, queue_settings, move_it
    ):
        home, host, log = Home(queue_settings.home), FakeHost(embedded, "alpha"), os.urandom(5000)
        embedded.submit([on_branch(key="k"), job(), *[job(after_keys=["k"])] * 300])
        host.report(host.claim())
        running = host.claim()
        home.log(1, 1).write_bytes(log)
        before = embedded.jobs(), embedded.hosts()
        assert move_it() == 302
        assert (queue.jobs(), queue.hosts()) == before
        assert queue.read_log(1, 1, 0) == log == home.log(1, 1).read_bytes()
        home.log(1, 1).unlink()
        assert queue.read_log(1, 1, 0) == log
        assert queue.submit([job(key="k"), job()]) == [1, 303]
        assert FakeHost(queue, "alpha").report(running) is Answer.ACCEPTED
        assert embedded.jobs() == before[0]
        reopen = lambda: open_store(Settings(home=home.path))  # noqa: E731
        for use in (host.exchange, reopen, move_it):
            with pytest.raises(InputError, match="moved to postgresql://"):
                use()

    def test_a_database_that_has_had_jobs_is_refused(self, embedded, queue, move_it):
        queue.submit([job()])
        with pytest.raises(InputError, match="not empty"):
            move_it()
        assert embedded.submit([job()]) == [1]

    def test_a_move_that_fails_changes_neither_queue(self, embedded, queue, move_it):
        embedded.submit([*[job()] * 300, job(key=secrets.token_hex(5000))])
        with pytest.raises(InputError, match="cannot store"):
            move_it()
        assert (queue.submit([job()]), embedded.submit([job()])) == ([1], [302])

    def test_the_command_moves_nothing_while_a_supervisor_runs(
        self, embedded, queue, queue_settings, tmp_path
    ):
        embedded.submit([job()])
        (config := tmp_path / "executor.toml").write_text(f'database = "{queue_settings.database}"')
        argv = [
            sys.executable,
            "-m",
            "executor.cli.host",
            "--config",
            config,
            "--home",
            queue_settings.home,
            "move-queue",
        ]
        with Home(queue_settings.home).supervisor_lock.open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            refused = subprocess.run(argv, capture_output=True, text=True)
        assert (refused.returncode, queue.jobs()) == (2, [])
        assert "a supervisor runs" in refused.stderr
        subprocess.run(argv, check=True)
        assert queue.jobs() == embedded.jobs()
