"""This module chooses the jobs that a host gets in an exchange, and leases them to it."""

import os
from collections.abc import Callable

from executor.model.exchange import Claim, Lease, Request
from executor.model.job import CURRENT_HOST, Job, lacking
from executor.queue.db.protocol import Row, Transaction, rows_among
from executor.queue.store import gates, hosts
from executor.queue.store.columns import (
    decode_job,
    decode_needs,
    encode_needs,
    possible_ids,
)
from executor.queue.store.history import (
    WAS_SANDBOXED,
    branch_of,
    describe,
    publications,
    sandboxed_heads,
)


def claim(tx: Transaction, request: Request) -> tuple[list[Claim], list[str]]:
    """Returns new claims, and the needs of ready jobs that the host does not meet."""
    if request.wanted <= 0:
        return [], []
    unmet: set[str] = set()

    def here(needs: str) -> set[str]:
        return {request.fallbacks.get(need, need) for need in decode_needs(needs)}

    def can_run(needs: str) -> bool:
        unmet.update(missing := lacking(wanted := here(needs), request.host.offers))
        return not missing and all(request.quotas.get(need, 1) > 0 for need in wanted)

    found = (
        _best(tx, request, can_run) if request.only is None else _among(tx, request.only, can_run)
    )
    if CURRENT_HOST not in request.host.offers and _keep_from_released_hosts(tx, found):
        return claim(tx, request)
    claims: list[Claim] = []
    quotas = dict(request.quotas)
    for _, job_id, last, needs in sorted(found, key=lambda row: (-row[0], row[1])):
        limited = quotas.keys() & here(needs)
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


def _best(tx: Transaction, request: Request, can_run: Callable[[str], bool]) -> list[Row]:
    """Locks and returns the first few jobs for each set of needs that the host meets."""
    found = []
    for needs in gates.open_needs(tx):
        if can_run(needs):
            found += tx.rows(
                """SELECT priority, id, last_attempt, needs FROM jobs
                   WHERE gate = 'open' AND needs = ? AND (kept_until <= ? OR kept_for = ?)
                   ORDER BY priority DESC, id LIMIT ? {skip_locked}""",
                *(needs, tx.now, request.host.id, request.wanted),
            )
    return found


def _among(tx: Transaction, job_ids: list[int], can_run: Callable[[str], bool]) -> list[Row]:
    """Locks and returns the ready jobs among these and all that they have queued."""
    wanted = newest = possible_ids(job_ids)
    while newest:
        children = rows_among(tx, "SELECT id FROM jobs WHERE parent IN (...)", newest)
        newest = [child for (child,) in children]
        wanted = wanted + newest
    rows = rows_among(tx, "SELECT id, gate, needs FROM jobs WHERE id IN (...)", wanted)
    ready = [job_id for job_id, gate, needs in rows if gate == "open" and can_run(needs)]
    query = "SELECT priority, id, last_attempt, needs FROM jobs WHERE id IN (...) {skip_locked}"
    return rows_among(tx, query, ready)


def _lease(tx: Transaction, request: Request, job_id: int, number: int) -> Lease | None:
    """Starts an attempt, or returns None if another host has just taken the job."""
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
                                 token, host_id, host_name, boot_id, seat, started_at, expires_at,
                                 turn)
           SELECT id, last_attempt, lane, charged, hand_backs, 'running', ?, ?, ?, ?, ?, ?, ?,
                  coalesce((SELECT max(turn) FROM attempts WHERE lane = jobs.lane), 0) + 1
           FROM jobs WHERE id = ?""",
        *(token, host.id, host.name, host.boot_id, host.seat),
        *(tx.now, tx.now + request.lease_seconds, job_id),
    )
    return Lease(job_id=job_id, number=number, token=token)


def _keep_from_released_hosts(tx: Transaction, found: list[Row]) -> bool:
    """Makes those jobs need a current host whose branch calls for one. Says if there were any.

    A host of 0.1.0 would merge a flagged head, or publish on top of it with no flag. It would also
    trust a sandboxed worker's code, and skip a reviewer that other hosts name. This is decided only
    at the claim, since a branch can change while its next job is in the queue.
    """
    query = """SELECT j.id, j.repo, j.lane, j.needs, s.spec FROM jobs j
               JOIN specs s ON s.job_id = j.id WHERE j.id IN (...) AND j.repo IS NOT NULL"""
    kept = []
    unmarked = [job_id for _, job_id, _, needs in found if CURRENT_HOST not in decode_needs(needs)]
    for job_id, repo, lane, needs, spec in rows_among(tx, query, unmarked):
        job = decode_job(spec)
        is_flagged = any(each.verification.flag for each in publications(tx, repo, job))
        if is_flagged or hosts.would_review(tx, job) or _would_trust_a_worker(tx, repo, lane, job):
            kept.append((encode_needs(job, CURRENT_HOST, *decode_needs(needs)), job_id))
    if kept:
        tx.change_each("UPDATE jobs SET needs = ? WHERE id = ?", kept)
        tx.has_news = True
    return bool(kept)


def _would_trust_a_worker(tx: Transaction, repo: str, lane: str | None, job: Job) -> bool:
    """Says whether a host of 0.1.0 would run a sandboxed worker's code as if it were trusted."""
    if not job.runs_own_commands:
        return not job.traits.forge_only and bool(sandboxed_heads(tx, repo, job.base))
    query = """SELECT 1 FROM attempts
               WHERE lane = ? AND saved = 1 AND passed_over = 0 AND outcome LIKE ? LIMIT 1"""
    heads = sandboxed_heads(tx, repo, job.base, branch_of(tx, repo, job))
    return bool(heads or tx.rows(query, lane, WAS_SANDBOXED))
