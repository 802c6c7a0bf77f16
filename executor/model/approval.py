"""This module decides whether a pull request's head may be merged without a person's approval.

A head is flagged where its verification has a `flag`. The `merge` job and the `follow` job
both ask here, so that neither has a way round the other's rule.
"""

from collections.abc import Sequence

from executor.model.evidence import Evidence, Verification
from executor.model.pull import Pull, Review, ReviewVerdict, current_reviews
from executor.model.pull_text import warning_in


def verification_of(head: str, published: Sequence[Evidence]) -> Verification:
    """Returns the verification that holds a head's flag, given the publications, newest first.

    A head that the executor did not publish may build on anything, so it has the newest one's flag.
    """
    own = [each for each in published if each.publication and each.publication.head == head]
    return next((each.verification for each in own or published), Verification())


def awaited_approval(
    pull: Pull, published: Sequence[Evidence], reviews: Sequence[Review]
) -> str | None:
    """Returns why the head needs an approval that no writer has given it, or else None."""
    if any(each.head == pull.head for each in current_reviews(reviews, ReviewVerdict.APPROVED)):
        return None
    if flag := verification_of(pull.head, published).flag:
        return flag
    # The queue forgets old jobs, and has not heard of a push whose report is still on its way.
    return "Its description warns that it needs an approval." if warning_in(pull.body) else None
