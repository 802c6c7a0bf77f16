"""A program that runs one notification's command, and ends all that the command started.

The event is its first line of input, and the end of its input tells it to stop: that also comes
when its parent is killed. It prints the fault, if any.
"""

import os
import select
import subprocess
import sys
from contextlib import suppress

import psutil

from executor.process import syscalls
from executor.process.tree import become_subreaper

TIMEOUT = 30.0


def run(argv: list[str]) -> str:
    with open(syscalls.memfd_create("event"), "w+b") as event:
        event.write(sys.stdin.buffer.readline())
        event.seek(0)
        try:
            command = subprocess.Popen(argv, stdin=event, stdout=sys.stderr, process_group=0)
        except OSError as error:
            return f"{argv[0]} cannot be run: {error.strerror}"
    select.select([syscalls.pidfd_open(command.pid), sys.stdin.fileno()], [], [], TIMEOUT)
    if (status := command.poll()) is None:
        return f"{argv[0]} did not finish in time"
    return f"{argv[0]} ended with status {status}" if status else ""


def end_descendants() -> None:
    """Each death hands its children to this process, until there is none to wait for."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    child.kill()
            os.wait()


if __name__ == "__main__":
    become_subreaper()
    fault = run(sys.argv[1:])
    end_descendants()
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), os.fsencode(fault))
