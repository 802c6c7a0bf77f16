"""This script holds a program back while its services start. It imports nothing of the executor's.

It is started in the program's place, so the services share the program's sandbox, or its lack of
one, and end in the same sweep. It forks a keeper, which runs commands for `attempt/services.py`,
and on the word it becomes the program, with the same pid and streams.

Its arguments are a socket, the variables that only the program may have, and the program's argv.

    in     "service ID 0 SCRIPT" or "probe ID SECONDS SCRIPT", with a descriptor for the output
    out    "ID CODE", once that has ended
    in     "go ID"
    out    "ID ERRNO", which is 0 if the program has started
"""

import ctypes
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
LONGEST_ORDER = 2**18
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

Environment = dict[bytes, bytes]


def main() -> None:
    """Forks the keeper, waits for its word, and becomes the program."""
    link, withheld, argv = socket.socket(fileno=int(sys.argv[1])), sys.argv[2].split(), sys.argv[3:]
    link.set_inheritable(False)
    # Python adds to its own environment, such as a locale. This file has it as it was given.
    with open("/proc/self/environ", "rb") as given:
        env = dict(entry.partition(b"=")[::2] for entry in given.read().split(b"\0") if entry)
    shared = {name: value for name, value in env.items() if os.fsdecode(name) not in withheld}
    gate, keepers_gate = socket.socketpair()

    def detach() -> None:
        gate.close()
        fork(lambda: keep(link, keepers_gate, shared))

    os.waitpid(fork(detach), 0)  # The keeper is orphaned, so the program has no unknown child.
    keepers_gate.close()
    if gate.recv(1):
        for number in IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            gate.send(b"%d" % (error.errno or 1))
    sys.exit(127)


def fork(work: Callable[[], object]) -> int:
    """Does `work` in a child, and returns the child's pid."""
    if pid := os.fork():
        return pid
    try:
        work()
    finally:
        os._exit(0)


def keep(link: socket.socket, gate: socket.socket, env: Environment) -> None:
    """Carries out orders until the attempt is gone."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, outputs, *_ = socket.recv_fds(link, LONGEST_ORDER, 1)
        if not order:
            return
        if outputs:
            fork(lambda: watch(link, order, outputs[0], env))  # noqa: B023
            os.close(outputs[0])
        else:
            gate.send(b"G")
            link.send(b"%s %s" % (order.split()[1], gate.recv(16) or b"0"))


def watch(link: socket.socket, order: bytes, output: int, env: Environment) -> None:
    """Runs one command, and reports its end.

    A service that exits with 0 may have put itself in the background, so it lasts as long as any
    process that it started.
    """
    kind, number, seconds, script = order.split(b" ", 3)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    argv = [b"/bin/sh", b"-c", script]
    shell = os.posix_spawn(argv[0], argv, env, setpgroup=0, setsigdef=IGNORED_BY_PYTHON)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(shell, signal.SIGKILL))
    signal.alarm(int(seconds))
    code = 0
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            if pid == shell and (code or kind == b"probe"):
                break
    signal.alarm(0)
    link.send(b"%s %d" % (number, code))


if __name__ == "__main__":
    main()
