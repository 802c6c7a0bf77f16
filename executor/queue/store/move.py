"""This module copies an embedded queue into an empty database, and retires the original."""

from contextlib import closing

from executor.config.home import Home
from executor.model.errors import InputError
from executor.queue.db.migrate import migrate
from executor.queue.db.protocol import TABLES, Database, Transaction
from executor.queue.db.sqlite import SQLite
from executor.queue.parcel import Parcel
from executor.queue.store import logs, parcels
from executor.queue.store.columns import ATTEMPT, attempt_record

ROWS_AT_ONCE = 200


def move(home: Home, target: Database) -> int:
    """Moves the home's queue to the target, and returns the number of jobs.

    The old queue is retired before the new one is committed, so that no crash leaves both in use. A
    move that is cut short between the two is finished by running it again.
    """
    if not home.database.exists():
        raise InputError(f"there is no queue to move at {home.database}")
    with closing(SQLite(home.database)) as source:
        migrate(source)
        migrate(target)
        with target.writing() as new, source.writing() as old:
            _refuse_a_second_copy(old, new, target.name)
            new.change("DELETE FROM job_counter")
            for table in TABLES:
                _copy_table(old, new, table)
            new.change("UPDATE job_counter SET moved_to = NULL")
            _copy_logs(home, old, new)
            _copy_parcels(home, old, new)
            old.change("UPDATE job_counter SET moved_to = ?", target.name)
            new.has_news = True
            return int(new.rows("SELECT count(*) FROM jobs")[0][0])


def _refuse_a_second_copy(old: Transaction, new: Transaction, name: str) -> None:
    [(moved_to,)] = old.rows("SELECT moved_to FROM job_counter")
    in_use = new.rows(
        """SELECT 1 FROM job_counter
           WHERE last_id > 0 OR EXISTS (SELECT 1 FROM hosts) OR EXISTS (SELECT 1 FROM tokens)"""
    )
    if moved_to and (in_use or moved_to != name):
        raise InputError(f"this queue has already been moved to {moved_to}")
    if in_use:
        raise InputError(f"database: {name} is not empty: it has had jobs, hosts or tokens")


def _copy_table(old: Transaction, new: Transaction, table: str) -> None:
    """Copies a table. Both sides have had the same migrations, so the columns are in one order."""
    query, last = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?", -1
    while rows := old.rows(query, last, ROWS_AT_ONCE):
        marks = ", ".join("?" * (len(rows[0]) - 1))
        new.change_each(f"INSERT INTO {table} VALUES ({marks})", (row[1:] for row in rows))
        last = rows[-1][0]


def _copy_logs(home: Home, old: Transaction, new: Transaction) -> None:
    for job_id, number, size in old.rows("SELECT job_id, number, log_size FROM attempts"):
        while data := logs.read_file(home.log(job_id, number), size):
            size = logs.add_piece(new, job_id, number, size, data)


def _copy_parcels(home: Home, old: Transaction, new: Transaction) -> None:
    """Stores the parcels that lie in the home, as if its host had sent them."""
    query = f"""SELECT {ATTEMPT} FROM attempts a WHERE outcome IS NOT NULL AND NOT EXISTS (
                    SELECT 1 FROM parcel_pieces WHERE job_id = a.job_id AND number = a.number)"""
    for attempt in map(attempt_record, old.rows(query)):
        assert attempt.outcome
        job_id, number, size = attempt.job_id, attempt.number, 0
        parcel = Parcel(home, job_id, number, attempt.outcome.evidence.artifacts)
        while data := parcel.read(size, logs.LARGEST_READ):
            size = parcels.add_piece(new, job_id, number, size, data)
