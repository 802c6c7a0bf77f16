"""This module tells systemd that the supervisor is ready, that it is alive, and what it is doing.

A drain is reported as a status and never as `STOPPING=1`, which would start systemd's stop timer.
"""

import os
import socket
from contextlib import suppress

from executor.process.clock import NEVER, now

VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
STATUS_INTERVAL = 1.0
PINGS_PER_PERIOD = 3
SEND_TIMEOUT = 1.0  # At boot the manager's socket may be full, and a lost READY=1 fails the start.


class Notifier:
    """Sends to the service manager's socket. Outside systemd it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that nothing that we start can speak for the service.
        self._variables = {name: os.environ.pop(name) for name in VARIABLES if name in os.environ}
        address = self._variables.get("NOTIFY_SOCKET", "")
        period = self._number("WATCHDOG_USEC") / 1e6
        is_watched = self._number("WATCHDOG_PID") in (0, os.getpid()) and period
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_interval = period / PINGS_PER_PERIOD if is_watched else NEVER
        self._ping_at = 0.0 if is_watched else NEVER
        self._status, self._status_at = "", 0.0

    def ready(self) -> None:
        """Tells systemd that the start is complete."""
        self._send("READY=1")

    def step(self, status: str) -> float:
        """Feeds the watchdog and reports a changed status. Returns when it must next be called.

        The main loop calls it, so a stuck loop starves the watchdog.
        """
        if not self._address:
            return NEVER
        if now() >= self._ping_at:
            self._send("WATCHDOG=1")
            self._ping_at = now() + self._ping_interval
        if status != self._status and now() >= self._status_at:
            self._send(f"STATUS={' '.join(status.split())}")
            self._status, self._status_at = status, now() + STATUS_INTERVAL
        return min(self._ping_at, NEVER if status == self._status else self._status_at)

    def hand_over(self) -> dict[str, str]:
        """Gives the watchdog a full period for an exec, and returns the variables to pass on."""
        if self._ping_at != NEVER:
            self._send("WATCHDOG=1")
        return self._variables

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.settimeout(SEND_TIMEOUT)
                sock.connect(self._address)
                sock.send(message.encode(errors="replace"))

    def _number(self, variable: str) -> int:
        text = self._variables.get(variable, "")
        return int(text) if text.isdecimal() else 0
