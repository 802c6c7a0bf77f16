"""An exchange takes a host's logs, reports and heartbeats, and gives it claims.

All of that is one transaction, and its cost does not grow with the queue.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from executor.model.errors import InputError
from executor.model.evidence import Evidence
from executor.model.exchange import Answer, Claim, Heartbeat, Lease, LogPiece, Reply, Request
from executor.model.job import CURRENT_HOST, Job, lacking
from executor.model.job_type import Start
from executor.model.outcome import AttemptRecord
from executor.model.records import replace
from executor.queue.db.protocol import Row, Transaction, rows_among
from executor.queue.store import gates, hosts, logs, messages, read, troubled_checks
from executor.queue.store.columns import (
    ATTEMPT,
    attempt_record,
    decode_job,
    decode_needs,
    encode_needs,
    possible_ids,
)
from executor.queue.store.report import expire_leases, take_report

MOST_PUBLICATIONS = 50  # That a claim tells of.
WAS_SANDBOXED = '%"sandboxed":true%'  # Matches the outcome of such an attempt.

T = TypeVar("T")


class _Orders(NamedTuple):
    """Holds what the operator asks of a running attempt, and its seat."""

    stop: int
    hold: int
    seat: str
    last_message: int
    last_heard: int


def exchange(tx: Transaction, request: Request, *, isolated: bool = False) -> Reply:
    """Applies a host's request, and returns the reply.

    With `isolated`, each log piece, report and heartbeat gets a savepoint of its own. That costs
    more statements, but a value that the database refuses then spoils nothing else.
    """
    given_id = request.host.id
    request, drain = hosts.note_host(tx, request)
    sizes = _take_logs(tx, request, isolated)
    answers = _answer(tx, request, isolated)
    ready_in = _apply_deadlines(tx, request)
    running = _running(tx, request)
    answers |= {lease.token: Answer.STOP for lease, told in running.items() if told.stop}
    forgotten = [_describe(tx, lease) for lease in _forgotten(request, running)]
    claims, unmet = ([], []) if drain else _claim(tx, request)
    if tx.has_news and ready_in is None:  # This host may itself have taken all that it freed.
        tx.has_news = gates.any_open(tx)
    return Reply(
        answers=answers,
        log_sizes=sizes,
        drain=drain,
        new_host_id=None if request.host.id == given_id else request.host.id,
        held=[lease.token for lease, told in running.items() if told.hold],
        messages={
            lease.token: messages.of_job(tx, lease.job_id, after=told.last_heard)
            for lease, told in running.items()
            if told.last_message > told.last_heard
        },
        claims=claims,
        forgotten=forgotten,
        unmet=unmet,
        ready_in=ready_in,
    )


def _take_logs(tx: Transaction, request: Request, isolated: bool) -> dict[str, int]:
    sizes = {}
    for piece in sorted(request.logs, key=_row_order):
        if (
            size := _first_storable(tx, isolated, partial(logs.append, tx, request.host.id, piece))
        ) is not None:
            sizes[piece.lease.token] = size
    return sizes


def _answer(tx: Transaction, request: Request, isolated: bool) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    for report in request.reports:
        take = partial(take_report, tx, request)
        answer = _first_storable(
            tx, isolated, partial(take, report), partial(take, report, bare=True)
        )
        answers[report.lease.token] = answer or Answer.STALE
    for heartbeat in sorted(request.heartbeats or (), key=_row_order):
        renew, bare = partial(_renew, tx, request), replace(heartbeat, head=None, pid=None, heard=0)
        answer = _first_storable(tx, isolated, partial(renew, heartbeat), partial(renew, bare))
        # Where an attempt sent both, the host needs the answer to its report.
        answers.setdefault(heartbeat.lease.token, answer or Answer.STALE)
    return answers


def _row_order(part: Heartbeat | LogPiece) -> tuple[int, int]:
    """Orders the locks on attempts, since a host's logs and heartbeats arrive side by side."""
    return part.lease.job_id, part.lease.number


def _first_storable(tx: Transaction, isolated: bool, *ways: Callable[[], T]) -> T | None:
    """Tries each way in turn, and returns the result of the first whose values can be stored."""
    if not isolated:
        return ways[0]()
    for way in ways:
        tx.change("SAVEPOINT part")
        try:
            result = way()
        except (InputError, UnicodeEncodeError):
            tx.change("ROLLBACK TO SAVEPOINT part")
        else:
            tx.change("RELEASE SAVEPOINT part")
            return result
    return None


def _renew(tx: Transaction, request: Request, heartbeat: Heartbeat) -> Answer:
    lease = heartbeat.lease
    renewed = tx.change(
        """UPDATE attempts SET expires_at = ?, reprieved = 0, phase = ?, head = ?, pid = ?
           WHERE job_id = ? AND number = ? AND token = ? AND host_id = ? AND status = 'running'""",
        *(tx.now + request.lease_seconds, heartbeat.phase.value, heartbeat.head, heartbeat.pid),
        *(lease.job_id, lease.number, lease.token, request.host.id),
    )
    if renewed and heartbeat.heard:
        messages.note_heard(tx, lease.job_id, lease.number, heartbeat.heard)
    return Answer.ACCEPTED if renewed else Answer.STALE


def _apply_deadlines(tx: Transaction, request: Request) -> float | None:
    """Ends lapsed leases and delays, and returns the seconds until the next delayed job is due."""
    query = """SELECT (SELECT min(expires_at) FROM attempts WHERE status = 'running'),
                      (SELECT min(not_before) FROM jobs WHERE gate = 'time')"""
    [(lapses_at, due_at)] = tx.rows(query)
    # To wait for the turn while holding rows could deadlock. A later exchange will get it.
    if lapses_at is not None and lapses_at <= tx.now and tx.try_alone():
        expire_leases(tx, request.retry_delay)
        [(_, due_at)] = tx.rows(query)
    if due_at is not None and due_at <= tx.now:
        gates.open_due(tx)
        [(_, due_at)] = tx.rows(query)
    return None if due_at is None else max(0.0, float(due_at) - tx.now)


def _running(tx: Transaction, request: Request) -> dict[Lease, _Orders]:
    """Returns the host's running attempts, each with its orders."""
    rows = tx.rows(
        """SELECT a.job_id, a.number, a.token, j.stop_requested, j.held, a.seat,
                  j.last_message, j.last_heard
           FROM attempts a JOIN jobs j ON j.id = a.job_id
           WHERE a.host_id = ? AND a.status = 'running'""",
        request.host.id,
    )
    return {
        Lease(job_id=job_id, number=number, token=token): _Orders(*orders)
        for job_id, number, token, *orders in sorted(rows)
    }


def _forgotten(request: Request, running: dict[Lease, _Orders]) -> list[Lease]:
    """Returns the running attempts that a full round of heartbeats did not name.

    One of another seat is left to its lease, since a twin may be running it.
    """
    if request.heartbeats is None:
        return []
    named = {heartbeat.lease for heartbeat in request.heartbeats}
    own = ("", request.host.seat)
    return [lease for lease, at in running.items() if lease not in named and at.seat in own]


def _claim(tx: Transaction, request: Request) -> tuple[list[Claim], list[str]]:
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
        return _claim(tx, request)
    claims: list[Claim] = []
    quotas = dict(request.quotas)
    for _, job_id, last, needs in sorted(found, key=lambda row: (-row[0], row[1])):
        limited = quotas.keys() & here(needs)
        if all(quotas[need] > 0 for need in limited) and (
            lease := _lease(tx, request, job_id, last + 1)
        ):
            quotas |= {need: quotas[need] - 1 for need in limited}
            claims.append(_describe(tx, lease))
            if len(claims) == request.wanted:
                break
    # Another host may have passed over the jobs that were locked here and then left.
    tx.has_news |= tx.locks_rows and 0 < len(claims) < len(found)
    return claims, sorted(unmet)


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
        is_flagged = any(each.verification.flag for each in _publications(tx, repo, job))
        if is_flagged or hosts.would_review(tx, job) or _would_trust_a_worker(tx, repo, lane, job):
            kept.append((encode_needs(job, CURRENT_HOST, *decode_needs(needs)), job_id))
    if kept:
        tx.change_each("UPDATE jobs SET needs = ? WHERE id = ?", kept)
        tx.has_news = True
    return bool(kept)


def _would_trust_a_worker(tx: Transaction, repo: str, lane: str | None, job: Job) -> bool:
    """Says whether a host of 0.1.0 would run a sandboxed worker's code as if it were trusted."""
    if not job.runs_own_commands:
        return not job.traits.forge_only and bool(_sandboxed_heads(tx, repo, job.base))
    query = """SELECT 1 FROM attempts
               WHERE lane = ? AND saved = 1 AND passed_over = 0 AND outcome LIKE ? LIMIT 1"""
    heads = _sandboxed_heads(tx, repo, job.base, _branch(tx, repo, job))
    return bool(heads or tx.rows(query, lane, WAS_SANDBOXED))


def _sandboxed_heads(tx: Transaction, repo: str | None, *branches: str | None) -> list[str]:
    """Returns the latest heads that jobs with a sandboxed worker published on these branches."""
    query = f"""SELECT {ATTEMPT} FROM publications p
                JOIN attempts a ON a.job_id = p.job_id AND a.number = p.number
                WHERE p.repo = ? AND p.branch = ? AND a.outcome LIKE ?
                  AND EXISTS (SELECT 1 FROM attempts WHERE job_id = a.job_id AND launched = 1)
                ORDER BY p.published_at DESC LIMIT {MOST_PUBLICATIONS}"""
    rows = (row for name in branches if name for row in tx.rows(query, repo, name, WAS_SANDBOXED))
    seen = (each.outcome.evidence for each in map(attempt_record, rows) if each.outcome)
    return [each.publication.head for each in seen if each.publication and each.sandboxed]


def _describe(tx: Transaction, lease: Lease) -> Claim:
    """Builds the claim for a lease, with all that the attempt must know of earlier ones."""
    [(spec, note, by, submitted_at, repo, lane, parent, retried_after, boot_id, told)] = tx.rows(
        """SELECT s.spec, s.note, s.submitters, j.submitted_at, j.repo, j.lane, j.parent,
                  j.retried_after, a.boot_id, j.last_message
           FROM attempts a JOIN jobs j ON j.id = a.job_id JOIN specs s ON s.job_id = a.job_id
           WHERE a.job_id = ? AND a.number = ?""",
        lease.job_id,
        lease.number,
    )
    job = decode_job(spec)
    inherited = _saved_on_lane(tx, lease, lane) if job.traits.start is Start.SAVED_WORK else None
    follows, on_pull = job.traits.follows, job.traits.start is Start.PULL
    sleeps = job.traits.forge_only
    continued = None if job.traits.start is Start.BASE or not repo else _branch(tx, repo, job)
    return Claim(
        lease=lease,
        job=job,
        submitted_at=submitted_at,
        boot_id=boot_id,
        previous=_own_latest(tx, lease, "slept = 1" if sleeps else "launched = 1") or inherited,
        saved=_own_latest(tx, lease, "saved = 1") or inherited,
        spent=_spent(tx, lease),
        parent=parent,
        round=retried_after,
        published=_publications(tx, repo, job) if on_pull or job.recurring else [],
        children=read.children(tx, lease.job_id) if follows else [],
        note=note,
        submitters=by.split(),
        sandboxed_heads=_sandboxed_heads(tx, repo, job.base, continued),
        messages=tuple(messages.of_job(tx, lease.job_id)) if told else (),
        troubled_checks=troubled_checks.lately(tx, repo, lease.job_id)
        if job.agent and not follows
        else (),
    )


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
    """Returns the latest attempt of another job whose work a `resume` may take over.

    What a command left behind, or a half resolved conflict, does not count as the branch's work.
    """
    for job_id, number in tx.rows(
        """SELECT job_id, number FROM attempts
           WHERE lane = ? AND saved = 1 AND passed_over = 0 AND job_id <> ?
           ORDER BY turn DESC""",
        lane,
        lease.job_id,
    ):
        query = f"SELECT {ATTEMPT} FROM attempts a WHERE job_id = ? AND number = ?"
        saved = attempt_record(tx.rows(query, job_id, number)[0])
        was_pushed = saved.outcome and saved.outcome.evidence.publication
        if was_pushed or read.job(tx, job_id).traits.can_be_resumed:
            return saved
    return None


def _branch(tx: Transaction, repo: str | None, job: Job) -> str | None:
    """Returns the job's branch, or else the one that its pull request was published from."""
    query = "SELECT min(branch) FROM publications WHERE repo = ? AND pr = ?"
    branch: str | None = job.branch or tx.rows(query, repo, job.pr)[0][0]
    return branch


def _publications(tx: Transaction, repo: str | None, job: Job) -> list[Evidence]:
    """Returns the publications on the job's branch or its pull request's, newest first."""
    rows = tx.rows(
        f"""SELECT {ATTEMPT} FROM publications p
            JOIN attempts a ON a.job_id = p.job_id AND a.number = p.number
            WHERE p.repo = ? AND p.branch = ? ORDER BY p.published_at DESC LIMIT ?""",
        *(repo, _branch(tx, repo, job), MOST_PUBLICATIONS),
    )
    return [record.outcome.evidence for record in map(attempt_record, rows) if record.outcome]
