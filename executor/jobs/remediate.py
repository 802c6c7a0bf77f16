"""`remediate`: a worker addresses a pull request's review comments, on its branch."""

from executor.attempt.attempt import Attempt
from executor.jobs.ci_fix import carry_result
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import Review, ReviewVerdict
from executor.phases.existing_branch import continue_branch, open_branch
from executor.phases.forge import require_forge
from executor.phases.worker.task import quote_within

MOST_REVIEWS, REVIEW_BUDGET = 20, 60_000


def run(attempt: Attempt) -> None:
    repo = open_branch(attempt)
    carry_result(attempt)
    continue_branch(attempt, repo, lambda: _read_reviews(attempt, repo.pushed_head))


def _read_reviews(attempt: Attempt, head: str | None) -> dict[str, object]:
    assert attempt.job.pr
    found = open_reviews(require_forge(attempt).reviews(attempt.job.pr), head)
    if not found:
        message = f"#{attempt.job.pr} has no open review comment from anyone with write access."
        raise AttemptError(ErrorKind.NOTHING_TO_REPAIR, message)
    reviews = found[-MOST_REVIEWS:]
    attempt.outcome.result = {"reviewed_head": head, "reviews": [review.id for review in reviews]}
    texts = quote_within(attempt, [_as_text(review) for review in reviews], REVIEW_BUDGET)
    return {
        "head": head,
        "reviews": [
            {"verdict": review.verdict, "head": review.head, "text": text}
            for review, text in zip(reviews, texts, strict=True)
        ],
        "left_out": len(found) - len(reviews),
    }


def open_reviews(reviews: list[Review], head: str | None) -> list[Review]:
    """An approval settles its author's earlier reviews. Its own remarks last until a push."""
    still_open: list[Review] = []
    for review in reviews:
        if review.verdict is ReviewVerdict.APPROVED:
            still_open = [earlier for earlier in still_open if earlier.author != review.author]
            if review.head != head:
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
