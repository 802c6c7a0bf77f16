"""The numbered files in `migrations/` bring a database to this program's schema."""

from contextlib import suppress
from pathlib import Path

from executor.model.errors import InputError
from executor.queue.db.protocol import Database, Transaction

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(database: Database, folder: Path = MIGRATIONS) -> int:
    """Backs the database up, applies the migrations it lacks, and returns the schema's number."""
    scripts = sorted(folder.glob("[0-9]*.sql"))
    known = _number(scripts[-1])
    with database.reading() as tx:
        if refuse_newer(tx, known, database.name) == known:
            return known
    with database.writing() as tx:
        # Asked again: another process may have migrated while this one waited for the lock.
        current = refuse_newer(tx, known, database.name)
        if 0 < current < known:
            database.back_up(tx, current)
        _apply_after(tx, current, scripts)
    return known


def rehearse(database: Database) -> None:
    """Raises what a migration would raise, and leaves the database as it is."""
    scripts = sorted(MIGRATIONS.glob("[0-9]*.sql"))
    with suppress(_RollBack), database.writing() as tx:
        _apply_after(tx, refuse_newer(tx, _number(scripts[-1]), database.name), scripts)
        raise _RollBack


class _RollBack(Exception):
    """Undoes a transaction."""


def _apply_after(tx: Transaction, current: int, scripts: list[Path]) -> None:
    tx.change("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
    for script in scripts:
        if _number(script) > current:
            _apply(tx, script)


def refuse_newer(tx: Transaction, known: int, name: str) -> int:
    """Returns the number of the database's schema, and refuses one above `known`."""
    if (current := _version(tx)) > known:
        raise InputError(
            f"{name}: a newer executor wrote this queue (schema {current}; this one knows "
            f"up to {known}). Upgrade the executor, or use another home."
        )
    return current


def refuse_outdated(tx: Transaction, known: int, name: str) -> None:
    """Refuses a queue that another program has migrated or moved since this one opened it."""
    query = "SELECT (SELECT max(number) FROM migrations), moved_to FROM job_counter"
    [(current, moved_to)] = tx.rows(query)
    if current > known:
        refuse_newer(tx, known, name)
    if moved_to:
        raise InputError(
            f"{name}: this queue was moved to {moved_to}. Set `queue` to the URL of its server, "
            "or `database` for the server itself."
        )


def _version(tx: Transaction) -> int:
    if not tx.has_table("migrations"):
        return 0
    return int(tx.rows("SELECT coalesce(max(number), 0) FROM migrations")[0][0])


def _number(script: Path) -> int:
    return int(script.name.partition("_")[0])


def _apply(tx: Transaction, script: Path) -> None:
    """Runs one migration.

    In its file, a statement ends with a semicolon at the end of a line, and `?` is the time now.
    """
    for statement in script.read_text(encoding="utf-8").split(";\n"):
        if statement.strip():
            tx.change(statement, *[tx.now] * statement.count("?"))
    tx.change("INSERT INTO migrations VALUES (?)", _number(script))
