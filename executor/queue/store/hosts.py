"""The hosts that have been heard from, and the operator's wish that one should drain."""

import math

import msgspec

from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Request
from executor.queue.db.protocol import Transaction
from executor.queue.store.columns import decode_needs, storable

# An idle host's heartbeats would otherwise each cost a write.
SEEN_WITHIN = 30.0
LONGEST_REPRIEVE = 60.0


def note_host(tx: Transaction, request: Request) -> bool:
    """Says whether the host is to drain. That wish is for one run of its supervisor."""
    host = request.host
    offers, faults = (msgspec.json.encode(sorted(of)).decode() for of in (host.offers, host.faults))
    facts = (storable(host.name), host.run, host.version, host.slots, host.state, offers, faults)
    rows = tx.rows(
        """SELECT name, run, version, slots, state, offers, faults, seen_at, draining_run
           FROM hosts WHERE id = ?""",
        host.id,
    )
    silence = tx.now - rows[0][-2] if rows else math.inf
    if silence > request.lease_seconds / 2:
        _reprieve_after_outage(tx, request)
    if silence > min(SEEN_WITHIN, request.lease_seconds / 4) or rows[0][:-2] != facts:
        tx.change(
            """INSERT INTO hosts (id, name, run, version, slots, state, offers, faults, seen_at)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET
                   name = excluded.name, run = excluded.run, version = excluded.version,
                   slots = excluded.slots, state = excluded.state, offers = excluded.offers,
                   faults = excluded.faults, seen_at = excluded.seen_at""",
            *(host.id, *facts, tx.now),
        )
        if host.state != "running" and rows and rows[0][4] == "running":
            tx.change(
                "UPDATE jobs SET kept_until = 0 WHERE state = 'queued' AND kept_for = ?", host.id
            )
    return bool(rows) and rows[0][-1] == host.run


def _reprieve_after_outage(tx: Transaction, request: Request) -> None:
    """Where no host at all was heard, the fault was likely the queue's. Give the others time.

    The first one back would otherwise take their jobs just before they deliver their results.
    """
    [(heard_at,)] = tx.rows("SELECT max(seen_at) FROM hosts")
    if heard_at is not None and tx.now - heard_at > request.lease_seconds / 2:
        until = tx.now + min(request.lease_seconds, LONGEST_REPRIEVE)
        tx.change(
            """UPDATE attempts SET expires_at = ?, reprieved = 1 WHERE (job_id, number) IN (
                   SELECT job_id, number FROM attempts
                   WHERE status = 'running' AND expires_at < ? AND reprieved = 0 AND host_id <> ?
                   {skip_locked})""",
            *(until, until, request.host.id),
        )


def hosts(tx: Transaction) -> list[HostRecord]:
    running: dict[str, list[int]] = {}
    for host_id, job_id in tx.rows("SELECT host_id, job_id FROM attempts WHERE status = 'running'"):
        running.setdefault(host_id, []).append(job_id)
    rows = tx.rows(
        """SELECT id, name, version, slots, state, offers, faults, seen_at, draining_run = run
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
            seen_at=seen_at,
            running=sorted(running.get(id, [])),
        )
        for id, name, version, slots, state, offers, faults, seen_at, asked in rows
    ]


def drain(tx: Transaction, name: str) -> None:
    named = [host for host in hosts(tx) if name in (host.id, host.name)]
    present = [host for host in named if host.state not in ("stopped", "silent")] or named[:1]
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
