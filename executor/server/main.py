"""This module runs the server's process: its socket, its TLS, and its start and stop."""

import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from executor.config.settings import Settings
from executor.host.logging import start_logging
from executor.model.errors import InputError
from executor.queue.store.opening import open_store
from executor.queue.store.store import Store
from executor.server.app import create_app

log = logging.getLogger("executor.server")

BACKLOG = 4096
KEEP_ALIVE = 75  # Beyond any heartbeat, and the idle limit of common proxies.
SHUTDOWN_TIME = 10


class _Server(uvicorn.Server):
    """Answers the long polls first, since a shutdown waits for open requests."""

    def __init__(self, config: uvicorn.Config, app: FastAPI) -> None:
        super().__init__(config)
        self._app = app

    async def on_tick(self, counter: int) -> bool:
        """Says whether to stop, as the server must once its queue is lost."""
        return await super().on_tick(counter) or bool(self._app.state.lost)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.services.long_polls.close()
        await super().shutdown(sockets)


def serve(
    settings: Settings,
    host: str,
    port: int,
    cert: Path | None,
    key: Path | None,
    announce: Callable[[Store, str], None] | None = None,
) -> None:
    """Serves the queue until the process is told to stop. `announce` is given its address."""
    start_logging(settings.log_format, only_problems=False)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Two for each host.
    # Uvicorn raises the signal again once it has shut down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with closing(open_store(settings)) as store, _listen(host, port) as listener:
        app = create_app(settings, store)
        config = uvicorn.Config(
            app,
            ssl_certfile=cert,
            ssl_keyfile=key,
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=SHUTDOWN_TIME,
        )
        try:
            config.load()
        except OSError as error:
            raise InputError(f"--tls-cert and --tls-key cannot be used: {error}") from None
        shown = f"[{host}]" if ":" in host else host
        address = f"http{'s' if cert else ''}://{shown}:{listener.getsockname()[1]}"
        if announce:
            announce(store, address)
        log.info("serving on %s", address)
        _Server(config, app).run([listener])
        if app.state.lost:
            raise app.state.lost


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
