"""`executor dashboard` starts the server, and prints a link that signs a browser in."""

import errno
import re
import socket
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from executor.cli.app import App, pass_app
from executor.cli.host.serve import (
    DEFAULT_BIND,
    bind_option,
    cert_option,
    checked_address,
    key_option,
    load_server,
)
from executor.cli.output import print_lines, say
from executor.model.errors import InputError
from executor.queue.store import sessions, tokens
from executor.queue.store.opening import open_store
from executor.queue.store.sessions import Kind
from executor.queue.store.store import Store
from executor.queue.store.tokens import Role

TOKEN_NAMES = {Role.SUBMIT: "dashboard", Role.READ: "dashboard-read"}


@click.command()
@bind_option
@cert_option
@key_option
@click.option("--read-only", is_flag=True, help="The link shows every page, and changes nothing.")
@click.option("--url", help="Start nothing: print a link to the server that runs at this address.")
@pass_app
def dashboard(
    app: App,
    bind: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    read_only: bool,
    url: str | None,
) -> None:
    """Serve the dashboard, and print a link to sign in with."""
    if app.settings.queue:
        raise InputError(
            f"the dashboard of this queue is at {app.settings.queue}. For a link to it, run this "
            "with --url and the server's own settings"
        )
    announce = partial(_print_link, Role.READ if read_only else Role.SUBMIT)
    if url is not None:
        if bind or tls_cert or tls_key:
            raise click.UsageError("--url starts no server, so it takes no --bind or --tls-*")
        if not re.fullmatch(r"https?://[^\s/?#]+/?", url):
            raise click.UsageError(f"--url must read as https://queue.example.com, not {url!r}")
        with closing(open_store(app.settings)) as store:
            announce(store, url.rstrip("/"))
        return
    host, port = checked_address(bind, tls_cert, tls_key)
    try:
        load_server().serve(app.settings, host, port, tls_cert, tls_key, announce)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        taken = bind or DEFAULT_BIND
        raise InputError(
            f"{taken} is in use. If the dashboard runs there, `executor dashboard --url "
            f"http{'s' if tls_cert else ''}://{taken}` prints a link. Or choose another --bind"
        ) from None


def _print_link(role: Role, store: Store, address: str) -> None:
    with store.transaction(write=True) as tx:
        digest = tokens.digest_for_links(tx, TOKEN_NAMES[role], role)
        code = sessions.begin(tx, Kind.LINK, digest)
    # A server that listens on every address cannot be opened under that name.
    address = re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", address)
    say(f"Open this link. It signs in once, within {sessions.LIFETIMES[Kind.LINK] // 60} minutes:")
    print_lines([f"{address}/sign-in?code={code}"])
