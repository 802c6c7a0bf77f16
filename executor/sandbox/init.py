"""Pid 1 of a sandbox. It is run as a script, and imports nothing of the executor's.

bubblewrap alone would kill a program with no grace, report a signal as an exit status, and hide
how many processes were left. So this starts the program, and talks over the socket in argv[1]:

    in     a marshalled argv and environment; then T: terminate the program, A: and all others
    out    "started" or "failed ERRNO"; then "exited CODE LEFTOVERS"
"""

import marshal
import os
import select
import signal
import sys

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    line = int(sys.argv[1])
    os.set_inheritable(line, False)
    with open(line, "rb", closefd=False) as request:
        argv, env = marshal.load(request)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # From inside, pid 1 gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.putenv("PATH", env["PATH"])
    try:
        program = os.posix_spawnp(argv[0], argv, env, setsid=True, setsigdef=IGNORED_BY_PYTHON)
    except OSError as error:
        os.write(line, f"failed {error.errno}\n".encode())
        return
    os.close(0)
    os.write(line, b"started\n")
    attend(line, woken, program)


def attend(line: int, woken: int, program: int) -> None:
    """Returns when no other process is left, or the attempt is gone."""
    asked: set[int] = set()
    poller = select.poll()
    poller.register(line, select.POLLIN)
    poller.register(woken, select.POLLIN)
    while reap(line, program):
        for fd, _ in poller.poll():
            heard = os.read(fd, 4096)
            if fd == woken:
                continue
            if not heard:
                return
            for group in (groups() if b"A" in heard else {program}) - asked:
                asked.add(group)
                terminate(group)


def reap(line: int, program: int) -> bool:
    try:
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            if exited[0] == program:
                program, code = 0, os.waitstatus_to_exitcode(exited[1])
                os.write(line, f"exited {code} {len(others())}\n".encode())
    except ChildProcessError:
        return False
    return True


def others() -> dict[int, int]:
    """Every running process but this one, with its group."""
    found = {}
    for name in os.listdir("/proc"):
        if name.isdecimal() and name != "1":
            try:
                with open(f"/proc/{name}/stat", "rb") as stat:
                    state, _, group, *_ = stat.read().rpartition(b")")[2].split()
            except (OSError, ValueError):
                continue
            if state != b"Z":
                found[int(name)] = int(group)
    return found


def groups() -> set[int]:
    return {group for group in others().values() if group > 1}


def terminate(group: int) -> None:
    try:
        os.killpg(group, signal.SIGTERM)
        os.killpg(group, signal.SIGCONT)
    except ProcessLookupError:
        pass


if __name__ == "__main__":
    main()
    os._exit(0)
