"""This module gives metrics and notifications to a supervisor that has no server.

They run in threads of the courier, since no attempt is forked from there, and they have a
connection of their own to the queue.
"""

import logging
from typing import TYPE_CHECKING

from executor.config.settings import NotifySettings, Settings, host_and_port
from executor.monitoring.notifier import Notifier
from executor.process.clock import now
from executor.queue.store.opening import open_store

if TYPE_CHECKING:
    from wsgiref.simple_server import WSGIServer

log = logging.getLogger(__name__)

TIME_TO_FINISH = 3.0  # At exit. The supervisor kills a courier that takes five seconds to leave.


class Monitor:
    """Runs the notifier and the metrics listener that the settings ask for."""

    def __init__(self, settings: Settings) -> None:
        self._store = open_store(settings)
        self._entries: list[NotifySettings] = []
        self._notifier: Notifier | None = None
        self._address: str | None = None
        self._refused: str | None = None
        self._listener: WSGIServer | None = None
        self._leave_by = 0.0

    def follow(self, settings: Settings) -> None:
        """Starts, replaces or stops each of the two, where its settings have changed."""
        if settings.notify != self._entries:
            self.close()
            self._notifier = Notifier(self._store, settings.notify) if settings.notify else None
            self._entries = settings.notify
        if settings.metrics != self._address:
            self._listen(settings.metrics)

    def wind_up(self) -> None:
        """Starts the last round of notifications, which `close` waits for."""
        self._leave_by = now() + TIME_TO_FINISH
        if self._notifier:
            self._notifier.wind_up()

    def close(self) -> None:
        if self._notifier:
            self._notifier.close(self._leave_by)
        self._notifier, self._entries = None, []

    def _listen(self, address: str | None) -> None:
        """Serves metrics. An address in use stops no job, and is tried again at each exchange."""
        from prometheus_client import start_http_server

        from executor.monitoring.metrics import QueueMetrics

        if self._listener:
            self._listener.shutdown()
            self._listener.server_close()
        self._listener = self._address = None
        if not address:
            return
        host, port = host_and_port(address)
        try:
            self._listener, _ = start_http_server(port, host, QueueMetrics(self._store))
            self._address, self._refused = address, None
        except (OSError, UnicodeError) as error:
            if address != self._refused:
                log.warning("metrics: cannot listen on %s: %s", address, error)
            self._refused = address
