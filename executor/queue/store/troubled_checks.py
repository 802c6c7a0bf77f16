"""This module remembers which checks have lately failed or been flaky in each repository."""

from executor.model.encoding import storable
from executor.model.evidence import CheckResult
from executor.queue.db.protocol import Transaction

LATELY = 14 * 86400.0
MOST_CHECKS = 100


def note(tx: Transaction, job_id: int, checks: list[CheckResult]) -> None:
    """Stores those of an attempt's checks that failed or were flaky."""
    if troubled := [check for check in checks if check.failed or check.flaky]:
        tx.change_each(
            """INSERT INTO troubled_checks
               SELECT id, repo, ?, ?, ? FROM jobs WHERE id = ? AND repo IS NOT NULL""",
            ((storable(each.name), int(each.flaky), tx.now, job_id) for each in troubled),
        )


def lately(tx: Transaction, repo: str, job_id: int) -> tuple[tuple[str, int, int], ...]:
    """Returns each check's name, and in how many other jobs it failed and was flaky."""
    rows = tx.rows(
        """SELECT name, count(DISTINCT CASE WHEN flaky = 0 THEN job_id END),
                  count(DISTINCT CASE WHEN flaky = 1 THEN job_id END)
           FROM troubled_checks WHERE repo = ? AND seen_at > ? AND job_id <> ?
           GROUP BY name ORDER BY count(*) DESC LIMIT ?""",
        *(repo, tx.now - LATELY, job_id, MOST_CHECKS),
    )
    return tuple((name, failed, flaky) for name, failed, flaky in rows)
