"""This module sees to it that particular jobs get run, as `executor exec` needs.

Its client asks whichever supervisor runs on the home, or starts one. A supervisor that was started
on demand claims only its clients' jobs, and exits once it is idle and has no client.
"""

import subprocess
import time
from typing import Self

from executor.config.home import Home
from executor.host.control import ANSWER_TIMEOUT, ask_over, await_exit, connect, supervisor_pid
from executor.process.channel import Channel

START_TIMEOUT = 30.0
LEAVING = ("draining", "stopping")


class OnDemandClient:
    """Stays connected to a supervisor for as long as it waits for its jobs."""

    def __init__(self, home: Home, job_ids: list[int], start_argv: list[str]) -> None:
        self._home, self._job_ids, self._start_argv = home, job_ids, start_argv
        self._channel: Channel | None = None
        self._started: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves, and waits for the supervisor's exit if that leaves it nothing to do."""
        if not self._channel:
            return
        answer = ask_over(self._channel, "leave")
        self._channel.close()
        if answer and answer["state"] in LEAVING and not answer["running"]:
            await_exit(answer["pid"], ANSWER_TIMEOUT)

    def ensure(self) -> None:
        """Makes sure that a supervisor knows of the jobs. Call it again in case that one dies."""
        if self._channel:
            self._channel.receive()
            if self._channel.connected:
                return
            self._channel.close()
        give_up = time.monotonic() + START_TIMEOUT
        while not self._register():
            if time.monotonic() > give_up:
                raise TimeoutError("no supervisor could be started")
            self._start_if_none()
            time.sleep(0.005)

    def _register(self) -> bool:
        """Tells a running supervisor of the jobs. Says whether one answered."""
        self._channel = connect(self._home)
        answer = self._channel and ask_over(self._channel, "serve", jobs=self._job_ids)
        if not answer:
            return False
        ours, stays = self._started, answer["state"] not in LEAVING
        if ours and ours.poll() is None and ours.pid != answer["pid"] and stays:
            # Ours lost the race to start. It must find that out while the winner holds the lock.
            await_exit(ours.pid, START_TIMEOUT)
        return True

    def _start_if_none(self) -> None:
        if self._started and self._started.poll() is None:
            return
        if self._started and self._started.returncode > 0:
            raise ChildProcessError(f"the supervisor failed; see {self._home.on_demand_log}")
        if supervisor_pid(self._home) is None:
            # Not our own streams: it may outlive us, and whoever reads them would wait for it.
            with self._home.on_demand_log.open("wb") as log:
                self._started = subprocess.Popen(
                    self._start_argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
