"""`executor serve` starts the server. `install-service` shares its options."""

import re
from pathlib import Path
from types import ModuleType

import click

from executor.cli.app import App, pass_app
from executor.model.errors import InputError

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
    load_server().serve(app.settings, host, port, tls_cert, tls_key)


def load_server() -> ModuleType:
    """Imports the server, or says how to install what it needs."""
    try:
        from executor.server import main
    except ModuleNotFoundError as error:
        from executor.config.extras import install_command

        advice = install_command("server")
        raise InputError(f"the server needs {error.name}. Run: {advice}") from None
    return main


def checked_address(bind: str | None, cert: Path | None, key: Path | None) -> tuple[str, int]:
    """Returns the host and port to listen on. Refuses a bad address, or a key without a chain."""
    if key and not cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    found = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+):(\d{1,5})", bind or DEFAULT_BIND, re.ASCII)
    if not found or int(found[2]) > 65535:
        raise click.UsageError(f"--bind must read as {DEFAULT_BIND} or [::]:8642, not {bind!r}")
    return found[1].strip("[]"), int(found[2])
