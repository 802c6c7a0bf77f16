"""A `remediate` job has a worker address a pull request's review comments, on its branch."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    Review,
    ReviewVerdict,
)

MOST_REVIEWS, REVIEW_BUDGET = 20, 60_000


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    if not (verified := phases.verified_earlier(branch)):
        material = _read_reviews(branch)
        tree = phases.check_out(branch)
        tree.work(**material)
        verified = phases.verify(tree, phases.commit_work(tree))
    return phases.publish(branch, verified)


def _read_reviews(branch: phases.Branch) -> dict[str, object]:
    """Returns the open reviews as values for the prompt, and names them in the job's result."""
    attempt, number, head = branch.attempt, branch.job.pr, branch.pushed_head
    assert number
    found = open_reviews(phases.require_forge(attempt).reviews(number), head)
    if not found:
        message = f"#{number} has no open review comment from anyone with write access."
        raise AttemptError(ErrorKind.NOTHING_TO_REPAIR, message)
    reviews = found[-MOST_REVIEWS:]
    attempt.journal.set_result({"reviewed_head": head, "reviews": [each.id for each in reviews]})
    texts = phases.quote_within(attempt, [_as_text(review) for review in reviews], REVIEW_BUDGET)
    return {
        "head": head,
        "reviews": [
            {"verdict": review.verdict, "head": review.head, "text": text}
            for review, text in zip(reviews, texts, strict=True)
        ],
        "left_out": len(found) - len(reviews),
    }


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
        if review.can_write and (review.body.strip() or review.comments):
            still_open.append(review)
    return still_open


def _as_text(review: Review) -> str:
    parts = [f"From {review.author}:", review.body.strip()]
    for comment in review.comments:
        place = f"{comment.path}, line {comment.line}" if comment.line else comment.path
        parts.append(f"On {place}:\n{comment.body.strip()}")
    return "\n\n".join(filter(None, parts))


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
