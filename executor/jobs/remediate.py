"""A `remediate` job has a worker address a pull request's review comments, on its branch.

Once the repair is pushed, each thread is answered, and resolved if it was addressed.
"""

from __future__ import annotations

import msgspec

from executor import phases
from executor.model.ending import Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    Review,
    ReviewVerdict,
    Thread,
    last_verdicts,
)

MOST_REVIEWS, MOST_THREADS, REVIEW_BUDGET = 20, 100, 60_000


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    verified = phases.verified_earlier(branch) or _repair(branch)
    published = phases.publish(branch, verified)
    # The result outlasts an attempt, so one that has only to publish can still answer.
    phases.post_answers(branch, attempt.journal.outcome.result.get("threads"), verified.commit)
    return published


def _repair(branch: phases.Branch) -> phases.Verified:
    attempt, number, head = branch.attempt, branch.job.pr, branch.pushed_head
    assert number and head
    forge = phases.require_forge(attempt)
    given = forge.reviews(number)
    found, waiting = open_reviews(given, head), open_threads(forge.threads(number), given)
    found = [each for each in found if not phases.is_left_to_intake(attempt, each.body)]
    waiting = [t for t in waiting if not phases.is_left_to_intake(attempt, t.requests[-1].body)]
    if not (found or waiting):
        message = f"#{number} has no open review comment from anyone with write access."
        raise AttemptError(ErrorKind.NOTHING_TO_REPAIR, message)
    reviews, threads = found[-MOST_REVIEWS:], waiting[-MOST_THREADS:]
    ids = {each.id for each in reviews} | {each.requests[-1].review for each in threads}
    result = {"reviewed_head": head, "reviews": sorted(ids)}
    attempt.journal.set_result(result)
    tree = phases.check_out(branch)
    left_out = len(found) + len(waiting) - len(reviews) - len(threads)
    tree.work(head=head, reviews=_quote(attempt, reviews, threads), left_out=left_out)
    try:
        commit = phases.commit_work(tree)
    except AttemptError as error:
        if error.kind is ErrorKind.NO_CHANGE:  # The reviewers should still hear why.
            phases.post_answers(branch, phases.draft_answers(branch, threads, None), head)
        raise
    answers = msgspec.to_builtins(phases.draft_answers(branch, threads, commit))
    attempt.journal.set_result(result | {"threads": answers})
    return phases.verify(tree, commit)


def _quote(
    attempt: phases.Attempt, reviews: list[Review], threads: list[Thread]
) -> list[dict[str, object]]:
    """Returns the reviews and then the threads, as values for the prompt."""
    texts = [f"From {review.author}:\n\n{review.body.strip()}" for review in reviews]
    texts = phases.quote_within(attempt, [*texts, *map(_as_text, threads)], REVIEW_BUDGET)
    entries: list[dict[str, object]] = [
        {"verdict": review.verdict, "head": review.head, "thread": None} for review in reviews
    ]
    for number, _ in enumerate(threads, 1):
        entries.append({"verdict": ReviewVerdict.COMMENTED, "head": None, "thread": number})
    return [entry | {"text": text} for entry, text in zip(entries, texts, strict=True)]


def open_threads(threads: list[Thread], reviews: list[Review]) -> list[Thread]:
    """Selects the threads that await an answer, unless their reviewer has since let them go."""
    dismissals = last_verdicts(reviews, ReviewVerdict.DISMISSED)
    settled = {(review.author, review.id) for review in dismissals}
    for last in (*dismissals, *last_verdicts(reviews, ReviewVerdict.APPROVED)):
        earlier = reviews[: reviews.index(last)]
        settled |= {(each.author, each.id) for each in earlier if each.author == last.author}
    return [
        thread
        for thread in threads
        if thread.awaits_answer
        and any((each.author, each.review) not in settled for each in thread.requests)
    ]


def open_reviews(reviews: list[Review], head: str | None) -> list[Review]:
    """Selects the reviews that still call for work.

    An approval or a dismissal settles its author's earlier reviews. An approval's own remarks last
    until the next push.
    """
    still_open: list[Review] = []
    for review in reviews:
        if review.verdict in (ReviewVerdict.APPROVED, ReviewVerdict.DISMISSED):
            still_open = [earlier for earlier in still_open if earlier.author != review.author]
            if review.head != head or review.verdict is ReviewVerdict.DISMISSED:
                continue
        if review.can_write and review.body.strip():
            still_open.append(review)
    return still_open


def _as_text(thread: Thread) -> str:
    parts = [f"On {thread.path}, line {thread.line}:" if thread.line else f"On {thread.path}:"]
    for remark in thread.remarks:
        if remark.is_ours or remark.can_write:
            author = "an earlier worker" if remark.is_ours else remark.author
            parts.append(f"From {author}:\n{remark.body.strip()}")
    return "\n\n".join(parts)


TYPE = JobType(
    name="remediate",
    run=run,
    start=Start.PULL,
    worker=Worker.ANY,
    proof=Proof.WORKER,
    runs_checks=True,
    publishes=True,
    needs_forge=True,
    fields=("until",),
    subject="Address the review",
)
