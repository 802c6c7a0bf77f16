"""A night's work in a queue, made without running anything."""

from executor.model.errors import ErrorKind
from executor.model.evidence import AgentRun, ChangeSize, CheckResult, Trial, Verdict
from executor.model.job_type import NoPush
from executor.model.judgement import Judgement, Ruling
from executor.model.outcome import Account, Status
from executor.model.records import replace
from tests.queue.cast import FakeHost, failure, job, success


class Night:
    """Each method queues one job, takes it to its end, and gives its id. `odd` joins every text."""

    def __init__(self, store, odd=""):
        self.store, self.odd = store, odd
        self.host = FakeHost(store, f"build-1{odd}", ["git", "sandbox", "agent:claude"])
        self.host.identity = replace(self.host.identity, slots=2, version="0.2.0", run="first")

    def queued(self, task, type="implement", repo="shop", **fields):
        fields = {"agent": None if "argv" in fields else "claude", "max_attempts": 1} | fields
        return self.store.submit([job(type, repo=repo, prompt=task + self.odd, **fields)])[0]

    def running(self, task, **fields):
        self.claim = self.host.claim(only=[self.queued(task, **fields)])
        self.host.beat(self.claim)
        return self.claim.lease.job_id

    def failed(self, task, kind, message, cost=None, **fields):
        self.running(task, **fields)
        return self._end(failure(kind, message + self.odd), cost)

    def asking(self, task, question, **fields):
        self.running(task, **fields)
        return self.ask(question)

    def ask(self, question):
        """Ends the running attempt with a question."""
        outcome = failure(ErrorKind.QUESTION, f"The worker asks: {question}{self.odd}")
        outcome.account = Account(status=Status.BLOCKED, question=question + self.odd)
        return self._end(outcome, 0.31)

    def idle(self, task, says):
        self.running(task)
        outcome = failure(ErrorKind.NO_CHANGE, says)
        outcome.account = Account(status=Status.DONE, summary=says)
        return self._end(outcome)

    def published(self, task, size, cost, says, flag=None, **fields):
        job_id = self.running(task, **fields)
        outcome = success(self.claim)
        outcome.account = Account(status=Status.DONE, summary=says + self.odd)
        evidence, checked = outcome.evidence, outcome.evidence.verification
        evidence.base_head, evidence.change = "base", ChangeSize(*size)
        evidence.publication.pr_url = f"https://forge.example.com/acme/pulls/{job_id + 200}"
        checked.verdict, checked.needs_approval = Verdict.PASSED, flag and flag + self.odd
        checked.checks = [CheckResult(name=n, from_repository=True, exit_code=0) for n in "ab"]
        checked.new_tests_on_base = Trial.NOT_RUN if flag else Trial.FAILED
        return self._end(outcome, cost)

    def unchanged(self, task, **fields):
        self.running(task, allow_no_change=True, argv=["./bump.sh"], **fields)
        outcome = success(self.claim)
        outcome.evidence.publication, outcome.no_push = None, NoPush.NO_CHANGE
        return self._end(outcome)

    def rejected(self, task, why):
        self.running(task, type="spec_review")
        outcome = success(self.claim)
        outcome.judgement = Judgement(Ruling.REJECT, why + self.odd)
        return self._end(outcome, 0.12)

    def all(self):
        """Gives the ids by name."""
        slow = "The worker used up its share of the job's 30m."
        deleted = "tests/test_price.py was deleted; the base's tests fail on this change."
        says = "Retries now back off, and stop after five tries. I added two tests."
        return {
            "question": self.asking(
                "Round gross prices to whole cents", "Round half up, or half even?", ticket="#57"
            ),
            "timeout": self.failed(
                "Move the invoices to the new schema", ErrorKind.TIMEOUT, slow, 2.4,
                repo="billing", timeout=1800.0,
            ),
            "flagged": self.published(
                "Raise the VAT rate to 21%", (3, 14, 62), 0.58, "It is now a setting.", deleted
            ),
            "ready": self.published(
                "Retry failed webhooks", (4, 118, 9), 1.12, says, repo="billing", ticket="PAY-88"
            ),
            "unchanged": self.unchanged("Bump the linter", repo="docs", batch=f"bump{self.odd}"),
            "running": self.running("Translate the checkout page"),
        }  # fmt: skip

    def _end(self, outcome, cost=None):
        if cost:
            run = {"name": "claude", "kind": "claude", "program": "claude", "home": "home"}
            outcome.evidence.agent = AgentRun(**run, version=None, cost_usd=cost)
        self.host.report(self.claim, outcome)
        return self.claim.lease.job_id
