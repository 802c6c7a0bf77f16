"""This module answers the threads of a review, and resolves those that a repair has addressed."""

import re
from typing import Literal

import msgspec

from executor.attempt.attempt import Attempt
from executor.forge.orders import ORDER
from executor.forge.protocol import OWN_MARK
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.markdown import prose
from executor.model.outcome import Status
from executor.model.pull import Thread
from executor.model.pull_text import inert
from executor.phases.forge import require_forge, unless_refused
from executor.phases.repository import Branch
from executor.phases.worker.result import as_quoted, read_result
from executor.secrets.paths import without_host_paths

LONGEST_REPLY = 2000
NEAR = 2  # A change within so many lines of a thread is taken to be about it.
HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? ", re.MULTILINE)


class Claim(msgspec.Struct):
    """Holds what a worker says that it did about the thread with this number in its task."""

    thread: int
    outcome: Literal["fixed", "declined"]
    reply: str = ""


class Claims(msgspec.Struct):
    threads: list[Claim] = []


class Answer(msgspec.Struct):
    """Holds what is to be said in a thread, once the repair is on the remote."""

    thread: str
    remarks: int  # How many of the writers' the worker was shown.
    addressed: bool
    reply: str


def is_left_to_intake(attempt: Attempt, text: str) -> bool:
    """Says whether a reviewer's words are an order, which gets a job of its own."""
    return bool(attempt.repo.intake and ORDER.match(text))


def draft_answers(branch: Branch, threads: list[Thread], commit: str | None) -> list[Answer]:
    """Works out the answers for a repair that made this commit, or none.

    Where the worker says nothing of a thread, it is addressed only if its own lines were changed.
    """
    attempt, answers = branch.attempt, []
    claims, account = _read_claims(attempt), attempt.journal.outcome.account
    is_whole = not (account and account.status is Status.PARTIAL)
    for number, thread in enumerate(threads, 1):
        claim = claims.get(number)
        reply = bounded(as_quoted(attempt, claim.reply), LONGEST_REPLY) if claim else ""
        if claim and claim.outcome == "declined":
            answers.append(Answer(thread.id, len(thread.requests), False, reply))
        elif commit and (claim or (is_whole and _touches(branch, commit, thread))):
            answers.append(Answer(thread.id, len(thread.requests), True, reply))
    return answers


def post_answers(branch: Branch, answers: object, head: str) -> None:
    """Posts the answers that are not there yet. A thread with newer remarks is left open."""
    attempt, number = branch.attempt, branch.job.pr
    if not (number and answers):
        return
    forge = require_forge(attempt)
    threads = {thread.id: thread for thread in forge.threads(number)}
    for answer in msgspec.convert(answers, list[Answer]):
        if not (thread := threads.get(answer.thread)) or len(thread.requests) != answer.remarks:
            continue
        attempt.link.confirm_lease()
        lead = f"Addressed in {head}." if answer.addressed else "The worker left this as it is."
        reply = without_host_paths(answer.reply, attempt.settings.home)
        text = f"{OWN_MARK}\n{lead}\n\n{prose(inert(reply))}".rstrip()
        with unless_refused(attempt, f"the thread on {thread.path} stays open"):
            if thread.awaits_answer:
                forge.reply(number, thread, text)
            if answer.addressed:
                forge.resolve(number, thread)


def _read_claims(attempt: Attempt) -> dict[int, Claim]:
    try:
        return {claim.thread: claim for claim in read_result(attempt, Claims).threads}
    except AttemptError as error:
        if error.kind is not ErrorKind.INVALID_RESULT:
            raise
        attempt.log.note(f"no answers to threads: {error.message}")
        return {}


def _touches(branch: Branch, commit: str, thread: Thread) -> bool:
    git, head = branch.mirror.git.using(GIT_LITERAL_PATHSPECS="1"), branch.pushed_head
    assert head
    patch = git("diff-tree", "-p", "-U0", head, commit, "--", thread.path).text
    if not thread.line:
        return bool(patch)
    return any(
        int(start) - NEAR <= thread.line < int(start) + int(length or 1) + NEAR
        for start, length in HUNK.findall(patch)
    )
