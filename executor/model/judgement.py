"""A judgement is a review job's verdict. It decides whether the jobs after that one run."""

from msgspec import Struct

from executor.model.encoding import OpenEnum
from executor.model.errors import bounded

LONGEST_SUMMARY = 1000


class Ruling(OpenEnum):
    """Names a verdict. Any but `approve`, known or not, stops the jobs that wait for it."""

    APPROVE = "approve"
    REVISE = "revise"
    REJECT = "reject"


class Judgement(Struct, frozen=True):
    """Holds a review's verdict, and the reviewer's summary."""

    verdict: Ruling
    summary: str = ""

    @property
    def approves(self) -> bool:
        return self.verdict is Ruling.APPROVE

    def __str__(self) -> str:
        summary = bounded(" ".join(self.summary.split()), LONGEST_SUMMARY)
        return f"{self.verdict}: {summary}" if summary else f"{self.verdict}."
