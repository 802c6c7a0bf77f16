"""Bring a database to this program's schema, by the numbered files in `migrations/`."""

from pathlib import Path

from executor.model.errors import InputError
from executor.queue.database import Database, Transaction

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(database: Database, folder: Path = MIGRATIONS) -> None:
    scripts = sorted(folder.glob("[0-9]*.sql"))
    with database.reading() as tx:
        if not _pending(tx, scripts, database.name):
            return
    with database.writing() as tx:
        tx.change("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
        # Asked again: another process may have migrated while this one waited for the lock.
        for script in _pending(tx, scripts, database.name):
            _apply(tx, script)


def _pending(tx: Transaction, scripts: list[Path], name: str) -> list[Path]:
    current, known = _version(tx), _number(scripts[-1])
    if current > known:
        raise InputError(
            f"{name}: a newer executor wrote this queue (schema {current}; this one knows "
            f"up to {known}). Upgrade the executor, or use another home."
        )
    return [script for script in scripts if _number(script) > current]


def _version(tx: Transaction) -> int:
    if not tx.has_table("migrations"):
        return 0
    return int(tx.rows("SELECT coalesce(max(number), 0) FROM migrations")[0][0])


def _number(script: Path) -> int:
    return int(script.name.partition("_")[0])


def _apply(tx: Transaction, script: Path) -> None:
    """A statement ends with a semicolon at the end of a line."""
    for statement in script.read_text(encoding="utf-8").split(";\n"):
        if statement.strip():
            tx.change(statement)
    tx.change("INSERT INTO migrations VALUES (?)", _number(script))
