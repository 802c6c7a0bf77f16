"""An errand is a program of ours that the courier starts, and that never outlives it.

It is a new program, since a fork must not open a database that its parent has open.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from executor.config.settings import Settings
from executor.host.logging import start_logging
from executor.process.tree import become_subreaper

Errand = subprocess.Popen[bytes]


def start_errand(module: str, settings: Settings, task: object = None) -> Errand:
    """Starts a module in a process group of its own, and sends it the settings and its task."""
    become_subreaper()
    argv = [sys.executable, "-P", "-m", module]
    process = subprocess.Popen(argv, bufsize=0, stdin=subprocess.PIPE, process_group=0)
    assert process.stdin
    with suppress(BrokenPipeError):  # It has died, and is cleared up like any other.
        process.stdin.write(pickle.dumps((settings, task)))
    return process


def end_errand(process: Errand) -> None:
    """Kills an errand's process group, and only then reaps, so the id is still its own."""
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-process.pid, 0)


def begin_errand() -> tuple[Settings, Any]:
    """Sets up the errand's own process, and returns its settings and its task."""
    settings, task = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_the_courier, daemon=True).start()
    start_logging(settings.log_format, only_problems=True)
    return settings, task


def _die_with_the_courier() -> None:
    """Kills our process group, with any git that we started, when the courier is gone.

    Only the courier holds the other end of stdin, so the read returns when it exits.
    """
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
