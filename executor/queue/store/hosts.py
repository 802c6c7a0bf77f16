"""This module stores what each host last said of itself, and the operator's wish that it drain.

A host's row is written only when something in it changes or it has grown old, so the heartbeats of
an idle host cost no writes.
"""

import math

import msgspec

from executor.model.encoding import encode, storable
from executor.model.errors import InputError
from executor.model.exchange import Blocker, HostRecord, Request
from executor.model.job import REVIEWS, Job
from executor.model.records import replace
from executor.queue.db.protocol import Transaction
from executor.queue.store import twins
from executor.queue.store.columns import decode_needs

SEEN_WITHIN = 30.0  # How old `seen_at` may grow while a host is heard from.
LONGEST_REPRIEVE = 60.0


def note_host(tx: Transaction, request: Request) -> tuple[Request, bool]:
    """Stores what a host says of itself.

    Returns its request as it is to be applied, which differs if it has or may have a twin, and
    whether this run of its supervisor is to drain.
    """
    host = request.host
    lists = (sorted(host.offers), sorted(host.faults), host.blockers)
    facts = (
        *(storable(host.name), host.run, host.version, host.slots, host.state),
        *(encode(each).decode() for each in lists),
    )
    rows = tx.rows(
        """SELECT name, run, version, slots, state, offers, faults, blockers,
                  seen_at, draining_run, seats, unsure_until
           FROM hosts WHERE id = ?""",
        host.id,
    )
    *known, seen_at, draining_run, seats, unsure_until = (
        rows[0] if rows else (-math.inf, None, "", 0)
    )
    if rows and host.seat and seats.rpartition(" ")[2] != host.seat:
        if host.state == "stopped":  # A last word shows no life, and is not the present seat's.
            return request, False
        return note_host(tx, replace(request, host=twins.take_seat(tx, request)))
    if request.reports and host.seat and tx.now < unsure_until:
        request = replace(request, reports=twins.own_reports(tx, request))
    silence = tx.now - seen_at
    if silence > request.lease_seconds / 2:
        reprieve_after_outage(tx, request.lease_seconds, host.id)
    if silence > min(SEEN_WITHIN, request.lease_seconds / 4) or tuple(known) != facts:
        tx.change(
            """INSERT INTO hosts
                   (id, name, run, version, slots, state, offers, faults, blockers, seen_at, seats)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET
                   name = excluded.name, run = excluded.run, version = excluded.version,
                   slots = excluded.slots, state = excluded.state, offers = excluded.offers,
                   faults = excluded.faults, blockers = excluded.blockers,
                   seen_at = excluded.seen_at""",
            *(host.id, *facts, tx.now, host.seat),
        )
        if host.state != "running" and rows and rows[0][4] == "running":
            # Jobs that were kept for this host may now go to any other.
            tx.change(
                "UPDATE jobs SET kept_until = 0 WHERE state = 'queued' AND kept_for = ?", host.id
            )
    return request, draining_run == host.run


def reprieve_after_outage(tx: Transaction, lease_seconds: float, but_for: str = "") -> None:
    """Extends the other hosts' leases, once, if no host at all has been heard for a while.

    The fault was then likely the queue's. The first host back would otherwise take the others' jobs
    just before they deliver their results.
    """
    [(heard_at,)] = tx.rows("SELECT max(seen_at) FROM hosts")
    if heard_at is not None and tx.now - heard_at > lease_seconds / 2:
        until = tx.now + min(lease_seconds, LONGEST_REPRIEVE)
        tx.change(
            """UPDATE attempts SET expires_at = ?, reprieved = 1 WHERE (job_id, number) IN (
                   SELECT job_id, number FROM attempts
                   WHERE status = 'running' AND expires_at < ? AND reprieved = 0 AND host_id <> ?
                   {skip_locked})""",
            *(until, until, but_for),
        )


def hosts(tx: Transaction) -> list[HostRecord]:
    """Returns every host that has been heard from, by name."""
    running: dict[str, list[int]] = {}
    for host_id, job_id in tx.rows("SELECT host_id, job_id FROM attempts WHERE status = 'running'"):
        running.setdefault(host_id, []).append(job_id)
    rows = tx.rows(
        """SELECT id, name, version, slots, state, offers, faults, blockers, seen_at,
                  draining_run = run
           FROM hosts ORDER BY name, id"""
    )
    return [
        HostRecord(
            id=id,
            name=name,
            version=version,
            slots=slots,
            state=_state(state, tx.now - seen_at, bool(asked)),
            offers=sorted(decode_needs(offers)),
            faults=sorted(decode_needs(faults)),
            blockers=msgspec.json.decode(blockers, type=list[Blocker]),
            seen_at=seen_at,
            running=sorted(running.get(id, [])),
        )
        for id, name, version, slots, state, offers, faults, blockers, seen_at, asked in rows
    ]


def drain(tx: Transaction, name: str) -> None:
    """Asks the host with this name or id to drain. Refuses an ambiguous name."""
    named = [host for host in hosts(tx) if name in (host.id, host.name)]
    present = [host for host in named if host.is_present] or named[:1]
    if not present:
        raise InputError(f"no host is named {name!r}: see `executor-ctl hosts`")
    if len(present) > 1:
        raise InputError(
            f"several hosts are named {name}: give one of the ids {[h.id for h in present]}"
        )
    tx.change("UPDATE hosts SET draining_run = run WHERE id = ?", present[0].id)


def _state(said: str, silence: float, asked_to_drain: bool) -> str:
    if said != "stopped" and silence > 4 * SEEN_WITHIN:
        return "silent"
    return "draining" if asked_to_drain and said in ("running", "paused") else said


def would_review(tx: Transaction, job: Job) -> bool:
    """Says whether any host's settings give this job a reviewer."""
    rows = tx.rows("SELECT offers FROM hosts") if job.traits.can_be_reviewed else []
    return any(f"{REVIEWS}{job.repo}" in decode_needs(offers) for (offers,) in rows)
