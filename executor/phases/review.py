"""This module has a second agent read a verified commit before it is published.

Findings end the attempt at no cost. The queue keeps them as a message, so the next attempt
continues the worker's conversation with them, and its work is verified and reviewed like any other.
"""

import json
import re
import time
from typing import Any

import msgspec

from executor.agents.installed import Agent
from executor.attempt.attempt import Attempt
from executor.attempt.programs import running
from executor.model.errors import AttemptError, ErrorKind, Fault, Next, bounded
from executor.model.evidence import AgentReview, AgentRun
from executor.model.outcome import MessageKind, Work
from executor.model.records import replace
from executor.phases.repository import Branch
from executor.phases.tree import Tree
from executor.phases.worker.agent import AgentWorker, as_reviewer, reviewer_of
from executor.phases.worker.launch import judge, require_all_heard, worker_deadline
from executor.phases.worker.preamble import in_words
from executor.phases.worker.result import as_quoted, read_result
from executor.phases.worker.task import describe_task, instructions

MOST_FINDINGS, LONGEST_FINDING = 20, 2000
LONGEST_SHOWN, LARGEST_DIFF = 100_000, 32 * 2**20
SHORTEST_WAIT = 60.0
# These say nothing against the review itself, and mean for the job what they always do.
PASSED_ON = (ErrorKind.TIMEOUT, ErrorKind.SPENDING_CAP, ErrorKind.SURVIVORS)


class Findings(msgspec.Struct):
    """Holds what a reviewer writes."""

    findings: list[str | dict[str, Any]]  # Models like to give a finding fields of their own.

    def in_words(self) -> list[str]:
        """Returns each finding as text."""
        return [
            each if isinstance(each, str) else ", ".join(f"{k}: {v}" for k, v in each.items())
            for each in self.findings
        ]


def review(tree: Tree, commit: str) -> None:
    """Has the job's reviewer, if it has one, read the commit.

    Raises `review_findings` while the worker has a round left. After that, what the reviewer
    finds stays in the evidence and the commit goes on to be published.
    """
    attempt, claim = tree.attempt, tree.attempt.claim
    if not (name := reviewer_of(attempt)):
        return
    require_all_heard(attempt)  # The work is about to change, so this review would be wasted.
    used = sum(
        m.kind is MessageKind.FINDINGS and m.sent_after > claim.round for m in claim.messages
    )
    attempt.log.note(f"review by {name}, round {used + 1}")
    tree.reset_to(commit, commit)
    was_paused = bool(_pause_left(attempt, name))
    try:
        findings = _ask(tree, as_reviewer(attempt, name), commit, used + 1)
    except AttemptError as error:
        raise _as_failed_review(attempt, name, error, was_paused) from error
    attempt.log.note(f"findings of the review: {len(findings) or 'none'}")
    # A command that starts afresh would only make the same change again.
    if findings and used < attempt.repo.review_rounds and not attempt.job.restarts:
        raise AttemptError(ErrorKind.REVIEW_FINDINGS, f"The reviewer says: {' '.join(findings)}")


def _ask(tree: Tree, attempt: Attempt, commit: str, round: int) -> list[str]:
    """Runs the reviewer. What became of the worker stays in the outcome as it was."""
    reviews: list[AgentReview] = []

    def record(run: AgentRun) -> None:
        reviews.append(AgentReview(agent=run, head=commit, round=round))
        attempt.journal.saw(review=reviews[0])

    prompt = _prompt(tree.branch, commit)
    attempt.scratch.prompt.write_bytes(prompt.encode())
    reviewer = AgentWorker(attempt, tree.worktree.tree, prompt, instructions(tree.branch), record)
    place = replace(tree.place, services=())
    with running(attempt, place, reviewer.program) as child, reviewer.attending(child):
        child.wait(worker_deadline(attempt, ()))
    judge(attempt, child, reviewer)
    said = (as_quoted(attempt, each) for each in _read(attempt, reviewer.last_message()))
    findings = [bounded(each, LONGEST_FINDING) for each in said if each][:MOST_FINDINGS]
    attempt.journal.saw(review=replace(reviews[0], findings=findings))
    return findings


def _prompt(branch: Branch, commit: str) -> str:
    attempt, job = branch.attempt, branch.job
    start = (branch.builds_on if job.traits.repairs else None) or branch.base_head
    patch = bytearray()

    def take(data: bytes) -> None:
        patch.extend(data[: LARGEST_DIFF - len(patch)])

    branch.mirror.git(*Work(commit, start, is_checkpoint=False).diff_arguments, stdout=take)
    diff = attempt.secrets.redact(patch.decode(errors="replace").replace("\0", ""))
    attempt.scratch.agent.mkdir(exist_ok=True)
    (diff_file := attempt.scratch.agent / "change.diff").write_bytes(diff.encode())
    told = [in_words(each) for each in attempt.claim.messages]
    account = attempt.journal.outcome.account
    asked = [job.traits.subject, job.ticket, job.prompt]
    material = {
        "head": commit,
        "task": "\n\n".join(filter(None, asked)) or "No task was stated.",
        "told": [*filter(None, [attempt.claim.note]), *told],
        "summary": account.summary if account else "",
        "diff": diff[:LONGEST_SHOWN],
        "is_cut": len(diff) > LONGEST_SHOWN,
        "diff_file": str(diff_file),
    }
    return describe_task(branch, material, "review")


def _read(attempt: Attempt, last_message: str) -> list[str]:
    """Reads the findings from the result file, or else from the JSON in the last message.

    Where that holds several lists, all count, so a quoted empty one approves nothing.
    """
    try:
        return read_result(attempt, Findings).in_words()
    except AttemptError as unread:
        try:
            lists = [
                json.JSONDecoder(strict=False).raw_decode(last_message, found.end())[0]
                for found in re.finditer(r'"findings"\s*:\s*', last_message)
            ]
            stated = [msgspec.convert({"findings": each}, Findings) for each in lists]
        except (ValueError, RecursionError):
            stated = []
        if not stated:
            raise unread from None
        return list(dict.fromkeys(text for each in stated for text in each.in_words()))


def _pause_left(attempt: Attempt, name: str) -> float:
    pause = Agent(name, attempt.settings).state.pause()
    return pause.until - time.time() if pause else 0.0


def _as_failed_review(
    attempt: Attempt, name: str, error: AttemptError, was_paused: bool
) -> AttemptError:
    """Returns what a reviewer's failure means for the job. None lets unreviewed work through."""
    kind, message = error.kind, f"The reviewer, {name}, did not finish. {error.message}"
    replaced = attempt.claim.reviews_in_place_of
    if kind.next is Next.WAIT and (replaced or not attempt.job.reviewer):
        # The queue may not know of this reviewer, and then its pause does not hold the job back.
        left = _pause_left(attempt, name)
        if left and not was_paused and attempt.settings.all_agents[name].fallback:
            return AttemptError(kind, message)  # The next claim goes to the fallback.
        left = min(left, _pause_left(attempt, replaced or name))
        return AttemptError(kind, message, max(SHORTEST_WAIT, left))
    is_outside = kind.fault in (Fault.HOST, Fault.OPERATOR) or kind in PASSED_ON
    if is_outside or kind.next in (Next.WAIT, Next.HAND_BACK):
        return AttemptError(kind, message)
    return AttemptError(ErrorKind.REVIEW_FAILED, message)
