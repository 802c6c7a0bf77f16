"""Programs that misbehave. Each prints `ready PID` once it is as awkward as it gets."""

import fcntl
import re
import shlex
import sys

from tests.support.waiting import until

READY = "os.write(1, b'ready %d\\n' % os.getpid())"


def python(code):
    """A shell command."""
    return shlex.join([sys.executable, "-ISc", f"import os, signal, time\n{code}"])


def daemon(setup="", then="time.sleep(600)"):
    """Forks twice, with a session of its own. The command returns once the daemon is ready."""
    return python(
        "wait, go = os.pipe()\n"
        "if os.fork(): os.close(go); os.read(wait, 1); os._exit(0)\n"
        "os.setsid()\n"
        "if os.fork(): os._exit(0)\n"
        f"{setup}\n{READY}\nos.close(go)\n{then}"
    )


SLEEPER = "echo ready $$; exec sleep 600"
# Says `TERM` for each SIGTERM, and carries on.
STUBBORN = "exec " + python(
    f"signal.signal(signal.SIGTERM, lambda *_: os.write(1, b'TERM\\n'))\n{READY}\ntime.sleep(600)"
)
DEAF = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
DAEMONS = {
    "plain": daemon(),
    "deaf": daemon(DEAF),
    "with no environment": "env -i " + daemon(),
    "stopped": daemon(then="os.kill(os.getpid(), signal.SIGSTOP); time.sleep(600)"),
    "flooding": daemon(DEAF, "while True: os.write(1, b'x' * 4096); time.sleep(0.001)"),
    "forking when asked to end": daemon(
        "signal.signal(signal.SIGTERM, lambda *_: os._exit(0) if os.fork() else os.setsid())"
    ),
}


def gated(gate):
    """Succeeds once the file exists."""
    return f"echo ready $$; until [ -e {shlex.quote(str(gate))} ]; do sleep 0.02; done"


def ready(host, job_id, attempt=1):
    """Wait for the job's ready line, and give its pid."""
    found = until(
        lambda: re.search(r"^ready (\d+)\n", host.log(job_id, attempt), re.MULTILINE),
        what=f"job {job_id} to be ready",
    )
    return int(found[1])


def ending(job, attempt=-1):
    found = job["attempts"][attempt]
    return job["state"], found["classification"], found["error_kind"]


# A new pid and a new session, as fast as it can fork. Nothing but the clock is sure to end it.
CHAIN_LIFETIME = 60
CHAIN = daemon(
    f"{DEAF}; end = time.monotonic() + {CHAIN_LIFETIME}",
    "while time.monotonic() < end and not os.fork(): os.setsid()\nos._exit(0)",
)
LEFTOVERS = {
    "background child": "sleep 600 &",
    "setsid daemon": "setsid sleep 600 &",
    "empty environment": "setsid env -i sleep 600 &",
    "deaf to SIGTERM": "trap '' TERM; sleep 600 &",
    "chain of pids": CHAIN,
}


class Leftovers:
    """One of each kind. `script` starts them, and the last says that all are ready.

    Each holds a lock for as long as any process of it lives, whatever its pid or pid namespace.
    The job need only be able to read `folder`.
    """

    def __init__(self, folder, kinds=LEFTOVERS):
        folder.mkdir(parents=True)
        self._locks = {kind: folder / kind for kind in kinds}
        self.script = ""
        for kind, lock in self._locks.items():
            lock.touch()
            self.script += f"(exec 9<{shlex.quote(str(lock))}; flock 9; {kinds[kind]}\n)\n"

    def surviving(self):
        return [kind for kind, lock in self._locks.items() if is_locked(lock)]


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
