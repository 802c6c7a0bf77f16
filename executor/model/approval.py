"""This module decides whether the people and the forge have cleared a pull request's head.

The `merge` job and the `follow` job both ask here, so that neither has a way round the other's
rule. An approval belongs to the head that it was given on, and to what a clean rebase makes of
that. A head is flagged where its verification has a `flag`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from executor.model.errors import ErrorKind, some_of
from executor.model.evidence import Evidence, Verification
from executor.model.pull import (
    Ci,
    MergeState,
    Pull,
    Review,
    ReviewVerdict,
    current_reviews,
    last_verdicts,
)
from executor.model.pull_text import warning_in

HOW_TO_APPROVE = "a review, or the comment `/executor merge`"


@dataclass(frozen=True, kw_only=True)
class Standing:
    """Holds what the forge and the queue say of a pull request at one look."""

    pull: Pull
    ci: Ci
    reviews: list[Review] = field(default_factory=list)
    # For each `/executor merge`, the writer who gave it and the head that it was given on.
    merge_orders: list[tuple[str, str | None]] = field(default_factory=list)
    published: Sequence[Evidence] = ()  # The branch's publications, newest first.
    required_approvals: int = 0  # By the base's own rules, as far as the forge shows them.
    has_queue: bool = False  # The forge merges into the base through a queue of its own.

    @property
    def approvers(self) -> set[str]:
        """Names the writers who have approved the work at the head."""
        heads = _heads_with_same_work(self.pull.head, self.published)
        reviewed = current_reviews(self.reviews, ReviewVerdict.APPROVED)
        given = [*((review.author, review.head) for review in reviewed), *self.merge_orders]
        return {author for author, head in given if head in heads}

    @property
    def needs_approval(self) -> str | None:
        """Says why the head is flagged, until a writer has approved it."""
        if self.approvers:
            return None
        if flag := verification_of(self.pull.head, self.published).flag:
            return flag
        # The queue forgets old jobs, and has not heard of a push whose report is still on its way.
        is_warned_of = warning_in(self.pull.body)
        return "Its description warns that it needs an approval." if is_warned_of else None

    def hindrance(self, approvals: int) -> tuple[str, ErrorKind] | None:
        """Returns what a merge must wait for besides CI, and the error of a job that will not."""
        pull, refused = self.pull, ErrorKind.MERGE_REFUSED
        if why := self.needs_approval:
            return f"a writer to approve {pull.head[:12]}: {why.rstrip('.')}", refused
        if pull.draft:
            return "a person to mark the draft as ready", refused
        requests = last_verdicts(self.reviews, ReviewVerdict.CHANGES_REQUESTED)
        if opponents := [each.author for each in requests if each.can_write or each.by_app]:
            return f"another review by {some_of(opponents)}", refused
        if (missing := approvals - len(self.approvers)) > 0:
            writers = "a writer" if approvals == 1 else f"{missing} more of {approvals} writers"
            return f"approval of {pull.head[:12]} by {writers} ({HOW_TO_APPROVE})", refused
        # Only the forge knows whose reviews it counts, so this only spares asking it in vain.
        if len(last_verdicts(self.reviews, ReviewVerdict.APPROVED)) < self.required_approvals:
            wanted = f"{self.required_approvals} approving review(s), which {pull.base} requires"
            return wanted, ErrorKind.MERGE_NOT_READY
        # A merge queue applies the rules itself, to administrators too.
        if pull.merge_state is MergeState.BLOCKED and not self.has_queue:
            rules = f"the rules of {pull.base} to be met: the forge says that it is blocked"
            return rules, ErrorKind.MERGE_NOT_READY
        return None


def verification_of(head: str, published: Sequence[Evidence]) -> Verification:
    """Returns the verification that holds a head's flag, given the publications, newest first.

    A head that the executor did not publish may build on anything, so it has the newest one's flag.
    """
    own = [each for each in published if each.publication and each.publication.head == head]
    return next((each.verification for each in own or published), Verification())


def _heads_with_same_work(head: str, published: Sequence[Evidence]) -> list[str]:
    """Lists a head, and the earlier ones of which it is a clean rebase.

    A rebase that earns a new flag ends the line, since nobody who approved has seen that.
    """
    heads = [head]
    for each in published:
        earlier, flag = each.verification.rebased_from, each.verification.flag
        is_last = each.publication and each.publication.head == heads[-1]
        if earlier and is_last and flag in (None, verification_of(earlier, published).flag):
            heads.append(earlier)
    return heads
