"""A sweep ends every process that an attempt still owns, and proves that none is left.

The attempt is a subreaper, so each descendant becomes its child once that one's parent has died.
A sweep therefore signals only children and their groups: first SIGTERM, then SIGKILL when the
grace period is over. The proof is the kernel's answer that there is no child to wait for.

When the attempt itself has died, the supervisor inherits its processes (`supervisor/orphans.py`).
When both have died, the processes can only be recognised by their marks (`marked.py`).
"""

import os
import signal

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import tree
from executor.process.child import Child
from executor.process.clock import now
from executor.process.scope import EXIT_POLL, Scope


def sweep(scope: Scope, after: Child | None = None) -> Cleanup:
    """Ends all descendants of this process, and reports how many there were.

    `after` is the program that has just ended. If it was terminated, what it left behind shares
    its one SIGTERM and its grace period.
    """
    in_sandbox = after.confined_leftovers if after else None
    if not scope.reap():
        return Cleanup(killed=in_sandbox or 0)
    found = _terminate(scope, after)
    if after and after.cgroup:
        after.cgroup.kill()
    found |= scope.kill_descendants()
    if not scope.reap():
        return Cleanup(killed=len(found) if in_sandbox is None else in_sandbox)
    survivors = tree.running_descendants(os.getpid())
    return Cleanup(CleanupVerdict.FAILED, len(found - survivors), max(1, len(survivors)))


def _terminate(scope: Scope, after: Child | None) -> set[int]:
    """Sends each group one SIGTERM, and waits out the grace period. Returns the pids it saw."""
    kill_at, signalled = now() + scope.grace, set[int]()
    if after and after.termination.requested:
        kill_at, signalled = after.termination.kill_at, {after.pid}
    sandbox = after if after and after.confined_leftovers is not None else None
    found = set() if sandbox else tree.running_descendants(os.getpid())
    while scope.reap() and now() < min(kill_at, scope.kill_at):
        if sandbox:
            # A SIGTERM to bubblewrap would kill them all at once. It exits when the last one has.
            sandbox.ask_leftovers_to_end()
        else:
            children = tree.children(os.getpid())
            found.update(filter(tree.is_running, set(children) - found))
            for group in set(map(os.getpgid, children)) - signalled:
                signalled.add(group)
                tree.signal_group(group, signal.SIGTERM)
        scope.wait(min(kill_at, now() + EXIT_POLL))
    return found
