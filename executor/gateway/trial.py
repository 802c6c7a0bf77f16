"""This module finds out whether the host can give a sandbox a network with a gateway in it."""

import marshal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from executor.config.settings import Settings
from executor.gateway import listeners
from executor.gateway.names import Names
from executor.gateway.rules import Rules
from executor.sandbox import bwrap
from executor.sandbox.child import INIT, INIT_SCRIPT, LONGEST_MESSAGE, MOST_SOCKETS
from executor.sandbox.toolchains import find_toolchains


def sandbox_fault(settings: Settings) -> str | None:
    """Starts trial sandboxes. If one fails, returns the cause and what to do about it."""
    own_network = settings.isolates_networks
    if (fault := bwrap.sandbox_fault(own_network=own_network)) or not own_network:
        return fault
    try:
        _bind_in_sandbox()
    except OSError as error:
        return (
            f"Sandboxed jobs wait: the gateway cannot listen in a sandbox's network: {error}. "
            "Allow netlink sockets, and the capabilities net_admin and net_bind_service within "
            "user namespaces, in this process's seccomp, AppArmor or SELinux policy. "
            'Or set network = "host", which lets jobs reach all that this host can.'
        )
    return None


def _bind_in_sandbox() -> None:
    """Has the init pass out sockets, and binds them. It is never told to start its program."""
    planned = listeners.lay_out(Rules(), Names(), None)
    python = find_toolchains({"HOME": str(Path.home())}, [sys.executable]).paths
    argv = bwrap.Sandbox(visible=[*python, INIT_SCRIPT]).argv(Path("/"))
    ours, theirs = socket.socketpair()
    argv += ["--as-pid-1", *INIT, str(theirs.fileno())]
    with ExitStack() as stack:
        with theirs:
            trial = subprocess.Popen(
                argv, env={}, pass_fds=[theirs.fileno()], stderr=subprocess.PIPE, text=True
            )
        stack.enter_context(trial)
        stack.enter_context(ours).settimeout(bwrap.TRIAL_TIMEOUT)
        ours.sendall(marshal.dumps(([], {}, listeners.socket_kinds(planned))))
        if not (numbers := socket.recv_fds(ours, LONGEST_MESSAGE, MOST_SOCKETS)[1]):
            raise OSError(trial.communicate()[1].strip().rpartition("\n")[2])
        listeners.bind(planned, [stack.enter_context(socket.socket(fileno=n)) for n in numbers])
