"""`executor run`.

`executor serve`.
"""

import re
import sys
from functools import partial
from pathlib import Path

import click

from executor.cli.app import App, pass_app
from executor.cli.params import POSITIVE
from executor.model.errors import InputError


@click.command()
@click.option("--slots", type=POSITIVE, help="Attempts at once. By default the number of CPUs.")
@click.option("--once", is_flag=True, help="Exit when nothing is ready for this host.")
@click.option("--max-jobs", type=POSITIVE, help="Claim no more than this many, then exit.")
@click.option("--on-demand", is_flag=True, hidden=True)
@pass_app
def run(app: App, slots: int | None, once: bool, max_jobs: int | None, on_demand: bool) -> None:
    """Run the supervisor in the foreground."""
    from executor.process.fork import begin_in_child

    # A child loads the settings, which keeps the validator out of every fork. We import meanwhile.
    load = partial(app.load_settings, slots=slots)
    loaded = begin_in_child(load)
    from executor.supervisor.main import supervise

    sys.exit(supervise(loaded(), load, once=once, max_jobs=max_jobs, on_demand=on_demand))


DEFAULT_BIND = "127.0.0.1:8642"
PEM = click.Path(path_type=Path, exists=True, dir_okay=False)


bind_option = click.option(
    "--bind", metavar="HOST:PORT", help=f"Where the server listens. By default {DEFAULT_BIND}."
)
cert_option = click.option("--tls-cert", type=PEM, help="Serve HTTPS with this certificate chain.")
key_option = click.option("--tls-key", type=PEM, help="Its key, unless that file holds it.")


@click.command()
@bind_option
@cert_option
@key_option
@pass_app
def serve(app: App, bind: str | None, tls_cert: Path | None, tls_key: Path | None) -> None:
    """Serve the queue over HTTP, to hosts and submitters."""
    host, port = checked_address(bind, tls_cert, tls_key)
    try:
        from executor.server import main
    except ModuleNotFoundError as error:
        advice = "pip install 'worktree-executor[server]'"
        raise InputError(f"the server needs {error.name}: {advice}") from None
    main.serve(app.settings, host, port, tls_cert, tls_key)


def checked_address(bind: str | None, cert: Path | None, key: Path | None) -> tuple[str, int]:
    if key and not cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    found = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+):(\d{1,5})", bind or DEFAULT_BIND, re.ASCII)
    if not found or int(found[2]) > 65535:
        raise click.UsageError(f"--bind must read as {DEFAULT_BIND} or [::]:8642, not {bind!r}")
    return found[1].strip("[]"), int(found[2])
