"""This module opens the database that the settings name."""

from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.queue.db.protocol import Database
from executor.queue.db.sqlite import SQLite
from executor.queue.store.store import Store


def open_store(settings: Settings) -> Store:
    """Opens and migrates the queue in `database`, or else the one in the home."""
    home = Home(settings.home)
    if settings.database:
        return Store(open_postgres(settings.database), home)
    home.create()
    home.keep_reserve()
    return Store(SQLite(home.database), home)


def open_postgres(url: str) -> Database:
    """Opens a PostgreSQL database. Its driver is optional, so it is imported only here."""
    try:
        from executor.queue.db.postgres import PostgreSQL
    except ImportError as error:
        from executor.config.extras import install_command

        raise InputError(
            f"database: psycopg or its pool cannot be imported ({error}). "
            f"For the `postgres` extra, run: {install_command('postgres')}"
        ) from None
    return PostgreSQL(url)
