"""Give jobs to a host, at a cost that does not grow with the queue."""

import os
from collections.abc import Callable

from executor.model.exchange import Claim, Lease, Request
from executor.model.job import lacking
from executor.model.job_type import Start
from executor.model.outcome import AttemptRecord
from executor.queue.db.protocol import Row, Transaction, rows_among
from executor.queue.store import follow_ups, read
from executor.queue.store.columns import (
    ATTEMPT,
    attempt_record,
    decode_job,
    decode_needs,
    possible_ids,
)


def claim(tx: Transaction, request: Request) -> tuple[list[Claim], list[str]]:
    """The claims, and the needs of ready jobs that the host does not meet."""
    if request.wanted <= 0:
        return [], []
    unmet: set[str] = set()

    def can_run(needs: str) -> bool:
        unmet.update(missing := lacking(decode_needs(needs), request.host.offers))
        return not missing and all(request.quotas.get(need, 1) > 0 for need in decode_needs(needs))

    found = (
        _best(tx, request, can_run) if request.only is None else _among(tx, request.only, can_run)
    )
    claims: list[Claim] = []
    quotas = dict(request.quotas)
    for _, job_id, last, needs in sorted(found, key=lambda row: (-row[0], row[1])):
        limited = quotas.keys() & decode_needs(needs)
        if all(quotas[need] > 0 for need in limited) and (
            lease := _lease(tx, request, job_id, last + 1)
        ):
            quotas |= {need: quotas[need] - 1 for need in limited}
            claims.append(describe(tx, lease))
            if len(claims) == request.wanted:
                break
    # Another host may have passed over the jobs that were locked here and then left.
    tx.has_news |= tx.locks_rows and 0 < len(claims) < len(found)
    return claims, sorted(unmet)


def describe(tx: Transaction, lease: Lease) -> Claim:
    [(spec, note, submitted_at, repo, lane, parent, retried_after, boot_id)] = tx.rows(
        """SELECT s.spec, s.note, j.submitted_at, j.repo, j.lane, j.parent, j.retried_after,
                  a.boot_id
           FROM attempts a JOIN jobs j ON j.id = a.job_id JOIN specs s ON s.job_id = a.job_id
           WHERE a.job_id = ? AND a.number = ?""",
        lease.job_id,
        lease.number,
    )
    job = decode_job(spec)
    inherited = _saved_on_lane(tx, lease, lane) if job.traits.start is Start.SAVED_WORK else None
    follows, on_pull = job.traits.follows, job.traits.start is Start.PULL
    return Claim(
        lease=lease,
        job=job,
        submitted_at=submitted_at,
        boot_id=boot_id,
        previous=_own_latest(tx, lease, "slept = 1" if follows else "launched = 1") or inherited,
        saved=_own_latest(tx, lease, "saved = 1") or inherited,
        spent=_spent(tx, lease),
        parent=parent,
        round=retried_after,
        published=follow_ups.publications(tx, repo, job) if on_pull else [],
        children=read.children(tx, lease.job_id) if follows else [],
        note=note,
    )


def _best(tx: Transaction, request: Request, can_run: Callable[[str], bool]) -> list[Row]:
    """The first few jobs for each set of needs that the host meets."""
    found = []
    for needs in _distinct_needs(tx):
        if can_run(needs):
            found += tx.rows(
                """SELECT priority, id, last_attempt, needs FROM jobs
                   WHERE gate = 'open' AND needs = ? AND (kept_until <= ? OR kept_for = ?)
                   ORDER BY priority DESC, id LIMIT ? {skip_locked}""",
                *(needs, tx.now, request.host.id, request.wanted),
            )
    return found


def _distinct_needs(tx: Transaction) -> list[str]:
    """One step of the index for each, where DISTINCT would read every open job."""
    rows = tx.rows(
        """WITH RECURSIVE steps (needs) AS (
               SELECT min(needs) FROM jobs WHERE gate = 'open'
               UNION ALL
               SELECT (SELECT min(needs) FROM jobs WHERE gate = 'open' AND needs > steps.needs)
               FROM steps WHERE steps.needs IS NOT NULL)
           SELECT needs FROM steps"""
    )
    return [needs for (needs,) in rows if needs]


def _among(tx: Transaction, job_ids: list[int], can_run: Callable[[str], bool]) -> list[Row]:
    wanted = generation = possible_ids(job_ids)
    while generation:
        offspring = rows_among(tx, "SELECT id FROM jobs WHERE parent IN (...)", generation)
        generation = [child for (child,) in offspring]
        wanted = wanted + generation
    rows = rows_among(tx, "SELECT id, gate, needs FROM jobs WHERE id IN (...)", wanted)
    ready = [job_id for job_id, gate, needs in rows if gate == "open" and can_run(needs)]
    query = "SELECT priority, id, last_attempt, needs FROM jobs WHERE id IN (...) {skip_locked}"
    return rows_among(tx, query, ready)


def _lease(tx: Transaction, request: Request, job_id: int, number: int) -> Lease | None:
    if not tx.change(
        """UPDATE jobs SET state = 'running', gate = NULL, last_attempt = ?
           WHERE id = ? AND gate = 'open'""",
        number,
        job_id,
    ):
        return None
    host, token = request.host, os.urandom(16).hex()
    tx.change(
        """INSERT INTO attempts (job_id, number, lane, charged_before, hand_backs_before, status,
                                 token, host_id, host_name, boot_id, started_at, expires_at)
           SELECT id, last_attempt, lane, charged, hand_backs, 'running', ?, ?, ?, ?, ?, ?
           FROM jobs WHERE id = ?""",
        *(token, host.id, host.name, host.boot_id, tx.now, tx.now + request.lease_seconds),
        job_id,
    )
    return Lease(job_id=job_id, number=number, token=token)


def _spent(tx: Transaction, lease: Lease) -> float:
    if lease.number == 1:
        return 0.0
    query = """SELECT coalesce(sum(a.cost), 0) FROM attempts a JOIN jobs j ON j.id = a.job_id
               WHERE a.job_id = ? AND a.number > j.retried_after"""
    return float(tx.rows(query, lease.job_id)[0][0])


def _own_latest(tx: Transaction, lease: Lease, condition: str) -> AttemptRecord | None:
    if lease.number == 1:
        return None
    rows = tx.rows(
        f"""SELECT {ATTEMPT} FROM attempts a WHERE job_id = ? AND {condition}
            ORDER BY number DESC LIMIT 1""",
        lease.job_id,
    )
    return attempt_record(rows[0]) if rows else None


def _saved_on_lane(tx: Transaction, lease: Lease, lane: str | None) -> AttemptRecord | None:
    """What a command left, or a conflict half resolved, is not the branch's work."""
    for job_id, number in tx.rows(
        """SELECT job_id, number FROM attempts
           WHERE lane = ? AND saved = 1 AND passed_over = 0 AND job_id <> ?
           ORDER BY started_at DESC""",
        lane,
        lease.job_id,
    ):
        [(spec,)] = tx.rows("SELECT spec FROM specs WHERE job_id = ?", job_id)
        query = f"SELECT {ATTEMPT} FROM attempts a WHERE job_id = ? AND number = ?"
        saved = attempt_record(tx.rows(query, job_id, number)[0])
        was_pushed = saved.outcome and saved.outcome.evidence.publication
        if was_pushed or decode_job(spec).traits.can_be_resumed:
            return saved
    return None
