"""Programs that misbehave. Each prints `ready PID` once it is as awkward as it gets."""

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
