"""The test process is a subreaper, so whatever a test leaves running is among its descendants."""

import os
from contextlib import suppress

import psutil

from executor.process import tree

# Servers that a fixture keeps for the whole session, by pid.
SESSION_SERVERS = set()


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def own_children():
    """Not the servers, nor the orphans that one leaves in a session of its own."""
    children = tree.children(os.getpid())
    return [pid for pid in children if SESSION_SERVERS.isdisjoint({pid, os.getsid(pid)})]


def end_leftovers():
    """Kill and reap every descendant of the test process. Gives those that were still running."""
    leftovers = {}
    while children := own_children():
        for pid in filter(alive, children):
            with suppress(psutil.Error):
                leftovers[pid] = " ".join(psutil.Process(pid).cmdline())
        tree.kill_children(children)
        for pid in children:
            os.waitpid(pid, 0)
    return leftovers
