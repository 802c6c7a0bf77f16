"""This script is pid 1 of a sandbox. It imports nothing of the executor's.

bubblewrap alone would kill a program with no grace, report a signal as an exit status, and hide
how many processes were left. So this starts the program, and talks over the socket in argv[1]:

    in     a marshalled argv, environment and list of sockets to make
    out    "sockets", with those sockets, if any were asked for
    in     G to go on, once they are bound
    out    "started" or "failed ERRNO"; then "exited CODE LEFTOVERS"
    in     T to terminate the program, A for all processes

Any further arguments are descriptors that only the program is to keep.
"""

# `signal`, `socket` and `os` take several times as long to load as the modules that they wrap.
import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix as os
import select
import sys

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    """Starts the program that the attempt asks for, and stays until the sandbox is empty."""
    channel = int(sys.argv[1])
    os.set_inheritable(channel, False)
    with open(channel, "rb", closefd=False) as request:
        argv, env, socket_kinds = marshal.load(request)
    if socket_kinds:
        pass_out_sockets(channel, socket_kinds)
        if os.read(channel, 1) != b"G":
            return
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # From inside, pid 1 gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.putenv("PATH", env["PATH"])
    try:
        # Not every build of Python can spawn into a new session. bubblewrap's is new already, and
        # has no terminal, so a group is enough.
        program = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=IGNORED_BY_PYTHON)
    except OSError as error:
        os.write(channel, f"failed {error.errno}\n".encode())
        return
    for fd in (0, *map(int, sys.argv[2:])):
        os.close(fd)
    os.write(channel, b"started\n")
    supervise(channel, woken, program)


def pass_out_sockets(channel: int, kinds: list[tuple[int, int]]) -> None:
    """Makes sockets in the sandbox's network for the gateway to listen on, and keeps none."""
    link, made = _socket.socket(fileno=os.dup(channel)), [_socket.socket(*kind) for kind in kinds]
    numbers = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in made)
    link.sendmsg([b"sockets\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    for each in (link, *made):
        each.close()


def supervise(channel: int, woken: int, program: int) -> None:
    """Reaps, and carries out orders, until no other process is left or the attempt is gone."""
    signalled: set[int] = set()
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    poller.register(woken, select.POLLIN)
    while reap(channel, program):
        for fd, _ in poller.poll():
            orders = os.read(fd, 4096)
            if fd == woken:
                continue
            if not orders:
                return
            for group in (groups() if b"A" in orders else {program}) - signalled:
                signalled.add(group)
                terminate(group)


def reap(channel: int, program: int) -> bool:
    """Collects exited children and reports the program's exit. Says whether any child is left."""
    try:
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            if exited[0] == program:
                program, code = 0, os.waitstatus_to_exitcode(exited[1])
                os.write(channel, f"exited {code} {len(others())}\n".encode())
    except ChildProcessError:
        return False
    return True


def others() -> dict[int, int]:
    """Returns the process group of every running process but this one, by pid."""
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
    """Returns the process groups in the sandbox, apart from this process's own."""
    return {group for group in others().values() if group > 1}


def terminate(group: int) -> None:
    """Sends a group SIGTERM, and wakes any member that is stopped."""
    try:
        os.killpg(group, signal.SIGTERM)
        os.killpg(group, signal.SIGCONT)
    except ProcessLookupError:
        pass


if __name__ == "__main__":
    main()
    os._exit(0)
