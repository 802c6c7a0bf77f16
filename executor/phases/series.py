"""This module keeps a recurring series from undoing what people did, and from pestering them.

Runs are compared by a digest of their change, which a clean merge or rebase leaves the same. The
pull request's body holds the last one, since its branch may be deleted and its job forgotten.
"""

import hashlib
import re
from itertools import chain

from executor.model.errors import AttemptError, ErrorKind
from executor.model.outcome import Status
from executor.model.pull import Pull, PullState
from executor.phases.forge import observe, reach_forge, require_forge
from executor.phases.repository import Branch
from executor.workspace.commits import Commit, list_commits

CHANGE = re.compile(r"\s*<!-- executor: change ([0-9a-f]+) -->")
OUTDATED = "<!-- executor: outdated -->"
OUTDATED_NOTE = re.compile(rf"\s*{OUTDATED}\s*[^\n]*")
# These lines of a patch change with the rest of the file. For a binary one, the ids are all it has.
PLACES = re.compile(rb"^(?:@@.*|index .*)\n(?!Binary files )", re.MULTILINE)


def last_pull(branch: Branch) -> Pull | None:
    """Returns the series' latest pull request. Refuses one that was moved to another base."""
    forge = reach_forge(branch.attempt)
    pull = forge.find_pull(branch.job.branch) if forge and branch.job.branch else None
    if pull and pull.state is PullState.OPEN and pull.base != branch.base:
        raise AttemptError(
            ErrorKind.WRONG_BRANCH,
            f"{pull.url} is against {pull.base}, and this run is for {branch.base}. It was left "
            "as it is. Close it, or give the series that base.",
        )
    return pull


def may_replace(branch: Branch, commits: list[Commit]) -> bool:
    """Says whether the branch, which has these commits, holds no work but the series' own.

    That is still so once it was merged, or was brought up to date with the forge's button.
    """
    name, head, mirror = branch.job.recurring, branch.pushed_head, branch.mirror
    assert name and head
    pull = last_pull(branch)
    if all(commit.is_made_for(name) for commit in commits):
        return True
    if pull and pull.state is PullState.MERGED and pull.head == head:
        return True
    pushed = [each.publication.head for each in branch.attempt.claim.published if each.publication]
    earlier = (c for id in pushed if mirror.has(id) for c in list_commits(mirror, "-1", id))
    own = next((c for c in chain(reversed(commits), earlier) if c.is_made_for(name)), None)
    known = {_digest(branch, own.id)} if own else set()
    return _digest(branch, head) in known.union(CHANGE.findall(pull.body) if pull else ())


def is_repeat(branch: Branch, commit: str) -> bool:
    """Says whether a run's change is on offer already, or is the one that a person has declined."""
    if not branch.job.recurring or branch.pushed_by_this_job:
        return False
    attempt, pull, change = branch.attempt, last_pull(branch), _digest(branch, commit)
    if pull and pull.state is PullState.CLOSED and OUTDATED not in pull.body:
        noted = CHANGE.findall(pull.body)
        if change not in (noted or [branch.mirror.has(pull.head) and _digest(branch, pull.head)]):
            return False
        attempt.log.note(f"{pull.url} was closed with this same change, so nothing is pushed")
        attempt.journal.set_result({"declined": observe(attempt, pull).url})
        return True
    is_offered = pull.state is PullState.OPEN if pull else not reach_forge(attempt)
    if not (is_offered and branch.pushed_head and _digest(branch, branch.pushed_head) == change):
        return False
    attempt.log.note(f"{branch.job.branch} has this same change, so nothing is pushed")
    attempt.journal.set_result({"unchanged": branch.pushed_head})
    return True


def close_outdated(branch: Branch) -> None:
    """Closes the open pull request of a series that finds nothing left to change.

    It stays open if someone has reopened it, or has pushed to it during this run.
    """
    attempt, account = branch.attempt, branch.attempt.journal.outcome.account
    if not branch.job.recurring or (account and account.status is Status.PARTIAL):
        return
    pull = last_pull(branch)
    if not pull or pull.state is not PullState.OPEN:
        return
    if OUTDATED in pull.body or pull.head != branch.pushed_head:
        return
    attempt.link.confirm_lease()
    if attempt.link.held:
        return
    note = f"**Closed as outdated:** at {branch.base_head}, the series finds nothing to change."
    closed = require_forge(attempt).close_pull(pull.number, f"{OUTDATED}\n{note}\n\n{pull.body}")
    attempt.log.note(f"closed {pull.url}, which is outdated")
    attempt.journal.set_result({"closed": observe(attempt, closed).url})


def with_change_noted(branch: Branch, body: str, head: str) -> str:
    """Returns a pull request's body with the digest of a series' new change."""
    if not branch.job.recurring:
        return body
    body = CHANGE.sub("", OUTDATED_NOTE.sub("", body)).strip()
    return f"{body}\n\n<!-- executor: change {_digest(branch, head)} -->"


def _digest(branch: Branch, head: str) -> str:
    """Digests what a head changes. Git merges no edits to adjacent lines, so those are context."""
    fork = branch.mirror.merge_base(branch.base_head, head) or branch.base_head
    options = ("-p", "-U1", "--full-index", "--no-renames", "--ignore-submodules=none")
    patch = branch.mirror.git("diff-tree", *options, fork, head, config={"core.quotePath": "true"})
    return hashlib.sha256(PLACES.sub(b"", patch.data)).hexdigest()[:32]
