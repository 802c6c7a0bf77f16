"""This program runs one notification's command, and ends all that the command started.

The event is its first line of input. The end of its input tells it to stop, and that also comes
when its parent is killed. It prints the fault, if there is one.
"""

import os
import select
import subprocess
import sys
from contextlib import suppress

from executor.process import syscalls
from executor.process.clock import NEVER
from executor.process.scope import Scope
from executor.process.tree import become_subreaper

TIMEOUT = 30.0


def run(argv: list[str]) -> str:
    """Runs the command with the event on its stdin. Returns the fault, or an empty text."""
    with open(syscalls.memfd_create("event"), "w+b") as event:
        event.write(sys.stdin.buffer.readline())
        event.seek(0)
        try:
            # In our session, a leftover could join the courier's group and take it along.
            command = subprocess.Popen(argv, stdin=event, stdout=sys.stderr, start_new_session=True)
        except OSError as error:
            return f"{argv[0]} cannot be run: {error.strerror}"
    select.select([syscalls.pidfd_open(command.pid), sys.stdin.fileno()], [], [], TIMEOUT)
    if (status := command.poll()) is None:
        return f"{argv[0]} did not finish in time"
    return f"{argv[0]} ended with status {status}" if status else ""


if __name__ == "__main__":
    become_subreaper()
    fault = run(sys.argv[1:])
    Scope(NEVER, grace=0).kill_descendants()
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), os.fsencode(fault))
