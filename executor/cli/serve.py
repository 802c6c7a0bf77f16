"""`executor serve`."""

import re
from pathlib import Path

import click

from executor.cli.app import App, pass_app
from executor.model.errors import InputError

DEFAULT_BIND = "127.0.0.1:8642"
PEM = click.Path(path_type=Path, exists=True, dir_okay=False)


@click.command()
@click.option("--bind", default=DEFAULT_BIND, show_default=True, metavar="HOST:PORT")
@click.option("--tls-cert", type=PEM, help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", type=PEM, help="The certificate's key, unless that file holds it.")
@pass_app
def serve(app: App, bind: str, tls_cert: Path | None, tls_key: Path | None) -> None:
    """Serve the queue over HTTP, to hosts and submitters."""
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    host, port = _address(bind)
    try:
        from executor.server import serving
    except ModuleNotFoundError as error:
        advice = "pip install 'worktree-executor[server]'"
        raise InputError(f"the server needs {error.name}: {advice}") from None
    serving.serve(app.settings, host, port, tls_cert, tls_key)


def _address(bind: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+):(\d{1,5})", bind, re.ASCII)
    if not found or int(found[2]) > 65535:
        raise click.UsageError(f"--bind must read as {DEFAULT_BIND} or [::]:8642, not {bind!r}")
    return found[1].strip("[]"), int(found[2])
