"""A report that the server cannot take is kept whole on its host, and sent in a smaller form."""

from pathlib import Path

from executor.config.home import Home
from executor.model.encoding import encode
from executor.model.errors import bounded
from executor.model.exchange import Report
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.process import files
from executor.queue.store.report import without_evidence

LONGEST_LIST = 20


def set_aside(home: Home, report: Report) -> Path:
    """Writes the report into `refused/` in the home, and returns its path."""
    kept = home.refused / f"{report.lease}.json"
    kept.parent.mkdir(exist_ok=True)
    files.write_durably(kept, encode(report.outcome))
    return kept


def smaller_forms(report: Report, kept: Path) -> list[Report]:
    """Lists what to send instead, in turn. Only the first can still prove a success."""
    notice = {"cut_down": f"The server refused the whole report, which its host keeps at {kept}."}
    cut = _without_bulk(report.outcome)
    forms = (cut, without_evidence(cut))
    return [replace(report, outcome=replace(form, result=notice)) for form in forms]


def _without_bulk(outcome: Outcome) -> Outcome:
    """Leaves out what only people read, and keeps all that the queue decides by."""
    evidence, verification = outcome.evidence, outcome.evidence.verification
    verification = replace(
        verification,
        checks=[
            replace(check, run=None, output_tail=None, output_at_failure=None)
            for check in verification.checks
        ],
        changed_check_files=verification.changed_check_files[:LONGEST_LIST],
        base_tests_output=None,
    )
    evidence = replace(
        evidence,
        verification=verification,
        left_out=evidence.left_out[:LONGEST_LIST],
        edited_beyond_conflicts=evidence.edited_beyond_conflicts[:LONGEST_LIST],
        artifacts=evidence.artifacts[:LONGEST_LIST],
    )
    message = outcome.error_message and bounded(outcome.error_message)
    return replace(outcome, error_message=message, note=None, diff=None, evidence=evidence)
