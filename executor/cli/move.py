"""`executor move-queue`."""

from contextlib import closing

import click

from executor.cli.app import App, pass_app
from executor.cli.output import say
from executor.config.home import Home
from executor.model.errors import InputError


@click.command("move-queue")
@pass_app
def move_queue(app: App) -> None:
    """Move this home's queue, with its logs and tokens, into the empty `database`.

    All of it moves, or none. The old file and the logs are kept, but the file cannot be used again.
    """
    from executor.queue.moving import move
    from executor.queue.opening import open_postgres
    from executor.supervisor.control import take_supervisor_lock

    if not app.settings.database:
        raise InputError("database: set it to the URL of the PostgreSQL database to move to")
    home = Home(app.settings.home)
    if home.path.is_dir() and not take_supervisor_lock(home):
        raise InputError(f"a supervisor runs on {home.path}: end it with `executor-ctl stop` first")
    with closing(open_postgres(app.settings.database)) as target:
        say(f"Jobs moved to {target.name}: {move(home, target)}.")
