"""`executor token` and `executor move-queue` administer a queue.

Both work on the database itself, never through the server's API.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict

import click

from executor.cli.app import App, pass_app
from executor.cli.output import print_json, print_lines, say, table
from executor.cli.params import json_option
from executor.config.home import Home
from executor.model.errors import InputError
from executor.model.json_view import rfc3339
from executor.queue.db.protocol import Transaction
from executor.queue.store import tokens
from executor.queue.store.tokens import Role


@click.group()
def token() -> None:
    """Create, list and revoke the server's tokens."""


@token.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice([role.value for role in Role]))
@pass_app
def create(app: App, name: str, role: str) -> None:
    """Print a new token. It cannot be shown again."""
    with _transaction(app, write=True) as tx:
        secret = tokens.create(tx, name, Role(role))
    print_lines([secret])


@token.command("list")
@json_option
@pass_app
def list_tokens(app: App, as_json: bool) -> None:
    """List the tokens' names and roles."""
    with _transaction(app, write=False) as tx:
        rows = [
            asdict(t) | {"created_at": rfc3339(t.created_at), "revoked_at": rfc3339(t.revoked_at)}
            for t in tokens.listed(tx)
        ]
    if as_json:
        print_json(rows)
    else:
        cells = ([value or "" for value in row.values()] for row in rows)
        print_lines(table(["NAME", "ROLE", "CREATED", "REVOKED"], cells))


@token.command()
@click.argument("name")
@pass_app
def revoke(app: App, name: str) -> None:
    """Make every server refuse a token from now on."""
    with _transaction(app, write=True) as tx:
        tokens.revoke(tx, name)


@contextmanager
def _transaction(app: App, *, write: bool) -> Iterator[Transaction]:
    from executor.queue.store.opening import open_store

    with closing(open_store(app.settings)) as store, store.transaction(write=write) as tx:
        yield tx


@click.command("move-queue")
@pass_app
def move_queue(app: App) -> None:
    """Move this home's queue, with its logs and tokens, into the empty `database`.

    All of it moves, or none. The old file and the logs are kept, but the file cannot be used again.
    """
    from executor.host.control import take_supervisor_lock
    from executor.queue.store.move import move
    from executor.queue.store.opening import open_postgres

    if not app.settings.database:
        raise InputError("database: set it to the URL of the PostgreSQL database to move to")
    home = Home(app.settings.home)
    if home.path.is_dir() and take_supervisor_lock(home) is None:
        raise InputError(f"a supervisor runs on {home.path}: end it with `executor-ctl stop` first")
    with closing(open_postgres(app.settings.database)) as target:
        say(f"Jobs moved to {target.name}: {move(home, target)}.")
