"""The pure decision, over random histories. The test keeps its own account of what is true."""

import random
from collections import Counter

from executor.jobs.follow_steps import JoinTrain, Situation, Submit, Terms, next_step
from executor.model.evidence import Evidence, Publication, Verification
from executor.model.job import Until
from executor.model.pull import (
    CiCheck,
    CiState,
    MergeState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    judge_ci,
)
from executor.model.records import replace

WRITERS, APP, STRANGER = ("writer 1", "writer 2"), "app[bot]", "stranger"
CHECKS = ("build", "required", "deferred")
RESULTS = {"pending": "pending", "failed": "failed", "passed": "passed", "skipped": "passed"}


class History:
    """Numbers each piece of work. A clean rebase gives the same work a new head."""

    def __init__(self, random):
        self.random, self.approvals = random, random.choice([0, 1, 1, 2])
        self.is_strict, self.has_turn, self.is_blocked = random.random() < 0.5, False, False
        self.head, self.work, self.published, self.reviews, self.orders = 0, 0, [], [], []
        self.verdicts, self.ordered = {}, set()
        self.repair()

    def _push(self, *, is_ours, is_same_work):
        earlier, self.head = f"h{self.head}", self.head + 1
        self.results, self.is_verified = {}, is_ours
        if not is_same_work:
            self.work += 1
            self.flag = "It edits its tests." if self.random.random() < 0.2 else None
        if is_ours:
            rebased_from = earlier if is_same_work else None
            verification = Verification(rebased_from=rebased_from, needs_approval=self.flag)
            publication = Publication(branch="b", head=f"h{self.head}", base="main")
            self.published.insert(0, Evidence(verification=verification, publication=publication))

    def repair(self):
        self._push(is_ours=True, is_same_work=False)
        self.is_current = True

    def rebase(self):
        if self.is_verified:
            self._push(is_ours=True, is_same_work=True)
            self.is_current = True

    def foreign_push(self):
        self._push(is_ours=False, is_same_work=False)

    def base_moves(self):
        self.is_current = False

    def rules_change(self):
        self.is_blocked = self.random.random() < 0.3

    def review(self):
        author = self.random.choice([*WRITERS, *WRITERS, APP, STRANGER])
        verdict = self.random.choice([*["approved"] * 5, "changes_requested", "commented"])
        self.reviews.append(
            Review(
                id=len(self.reviews),
                author=author,
                can_write=author in WRITERS,
                by_app=author == APP,
                verdict=ReviewVerdict(verdict),
                head=f"h{self.head}",
            )
        )
        if verdict != "commented":
            self.verdicts[author] = (verdict, self.work, self.reviews[-1].id)

    def dismiss(self):
        if self.verdicts:
            *_, id = self.verdicts.pop(self.random.choice(sorted(self.verdicts)))
            self.reviews[id] = replace(self.reviews[id], verdict=ReviewVerdict.DISMISSED)

    def order(self):
        self.orders.append((author := self.random.choice(WRITERS), f"h{self.head}"))
        self.ordered.add((author, self.work))

    def report(self):
        for name in self.random.sample(CHECKS, self.random.randint(1, 3)):
            self.results[name] = self.random.choice([*RESULTS, *["passed"] * 6])

    def as_seen(self):
        checks = [
            CiCheck(name=name, state=CiState(RESULTS[result]), skipped=result == "skipped")
            for name, result in self.results.items()
        ]
        state = MergeState.BEHIND if self.is_strict and not self.is_current else MergeState.CLEAN
        fields = {"number": 1, "url": "", "title": "", "body": "", "branch": "b", "base": "main"}
        fields["merge_state"] = MergeState.BLOCKED if self.is_blocked else state
        return Situation(
            pull=Pull(**fields, state=PullState.OPEN, draft=False, head=f"h{self.head}"),
            ci=judge_ci(checks, ["required"], ["deferred"]),
            reviews=self.reviews,
            merge_orders=self.orders,
            published=self.published,
            verified=self.is_verified,
            is_current=self.is_current,
            has_turn=self.has_turn,
        )

    def objections(self):
        said = {author: entry[:2] for author, entry in self.verdicts.items() if author != STRANGER}
        approvers = [
            writer
            for writer in WRITERS
            if said.get(writer) == ("approved", self.work) or (writer, self.work) in self.ordered
        ]
        truths = {
            "unverified": not self.is_verified,
            "unapproved": len(approvers) < max(self.approvals, bool(self.flag)),
            "opposed": any(verdict == "changes_requested" for verdict, _ in said.values()),
            "not green": self.results.get("deferred") != "passed"
            or "required" not in self.results
            or not {*self.results.values()} <= {"passed", "skipped"},
            "blocked": self.is_blocked,
            "behind": self.is_strict and not self.is_current,
            "out of turn": not self.has_turn,
        }
        return [name for name, is_true in truths.items() if is_true]


EVENTS = {History.report: 8, History.review: 6, History.dismiss: 2, History.rebase: 2}
EVENTS |= dict.fromkeys([History.repair, History.foreign_push, History.order], 1)
EVENTS |= dict.fromkeys([History.base_moves, History.rules_change], 1)


def test_a_head_is_merged_exactly_when_it_is_verified_approved_green_and_in_its_turn():
    seen = Counter()
    for seed in range(400):
        history = History(random.Random(seed))
        terms = Terms(until=Until.MERGED, approvals=history.approvals, max_rounds=99, patience=1)
        for event in history.random.choices(list(EVENTS), EVENTS.values(), k=50):
            event(history)
            step, objections = next_step(history.as_seen(), terms), history.objections()
            merges = isinstance(step, Submit) and step.type == "merge"
            assert merges == (not objections), (seed, step, objections)
            if len(objections) <= 1:
                seen[objections[0] if objections else "merged"] += 1
            history.has_turn = isinstance(step, JoinTrain) or (
                history.has_turn and history.random.random() < 0.9
            )
    assert len(seen) == 8, f"each objection must have been the only one at some point: {seen}"
