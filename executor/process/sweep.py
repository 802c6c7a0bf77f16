"""Ending every process that an attempt still owns, and proving it."""

import os
import signal

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import tree
from executor.process.child import KILL_PATIENCE, Child
from executor.process.clock import now
from executor.process.scope import Scope

# An orphan arrives with no signal where its parent was not our own child.
ORPHAN_POLL = 0.02


def sweep(scope: Scope, after: Child | None = None) -> Cleanup:
    """Leftovers share the one SIGTERM and grace period of a child that was terminated."""
    confined = after.confined_leftovers if after else None
    if not scope.reap():
        return Cleanup(killed=confined or 0)
    terminated = after if after and after.termination.requested else None
    kill_at = terminated.termination.kill_at if terminated else now() + scope.grace
    found: set[int] = set()
    if after and confined is not None:
        _ask_sandbox_to_end(scope, after, kill_at)
    else:
        found |= _running_descendants()
        found |= _ask_to_end(scope, kill_at, asked={terminated.pid} if terminated else set())
    if after and after.cgroup:
        after.cgroup.kill()
    found |= _kill(scope)
    if not scope.reap():
        return Cleanup(killed=len(found) if confined is None else confined)
    survivors = _running_descendants()
    return Cleanup(CleanupVerdict.FAILED, len(found - survivors), max(1, len(survivors)))


def _ask_sandbox_to_end(scope: Scope, child: Child, kill_at: float) -> None:
    """A SIGTERM to bubblewrap would kill them all at once. It exits when the last one has."""
    while scope.reap() and now() < min(kill_at, scope.kill_at):
        child.ask_leftovers_to_end()
        scope.wait(min(kill_at, now() + ORPHAN_POLL))


def _ask_to_end(scope: Scope, kill_at: float, asked: set[int]) -> set[int]:
    found: set[int] = set()
    while scope.reap() and now() < min(kill_at, scope.kill_at):
        children = tree.children(os.getpid())
        found.update(filter(tree.is_running, set(children) - found))
        for group in set(map(tree.group_of, children)) - asked:
            asked.add(group)
            tree.signal_group(group, signal.SIGTERM)
        scope.wait(min(kill_at, now() + ORPHAN_POLL))
    return found


def _kill(scope: Scope) -> set[int]:
    """Only children are signalled: theirs become ours as they die, until none is left."""
    found: set[int] = set()
    give_up = now() + KILL_PATIENCE
    while scope.reap() and now() < give_up:
        children = tree.children(os.getpid())
        tree.kill_children(children)
        found.update(children)
        scope.wait(now() + ORPHAN_POLL)
    return found


def _running_descendants() -> set[int]:
    return set(filter(tree.is_running, tree.with_descendants(tree.children(os.getpid()))))
