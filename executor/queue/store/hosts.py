"""This module stores what each host last said of itself, and the operator's orders to it.

A host's row is written only when something in it changes or it has grown old, so the heartbeats of
an idle host cost no writes.
"""

import math
from typing import NamedTuple

import msgspec

from executor.model.encoding import encode, storable
from executor.model.errors import InputError
from executor.model.exchange import Blocker, HostRecord, PauseOrder, Request
from executor.model.job import CURRENT_HOST, REVIEWS, Job
from executor.model.records import replace
from executor.queue.db.protocol import Transaction
from executor.queue.store import twins
from executor.queue.store.columns import decode_needs

SEEN_WITHIN = 30.0  # How old `seen_at` may grow while a host is heard from.
LONGEST_REPRIEVE = 60.0

UNOBEYED = "(coalesce(ordered_run, '') = run AND last_order > last_obeyed)"


class Orders(NamedTuple):
    """Holds what the operator asks of this run of a host's supervisor."""

    drain: bool = False
    pause: PauseOrder | None = None

    @property
    def allow_claims(self) -> bool:
        """Says whether the host may get jobs. So one of 0.1.0, which obeys no pause, gets none."""
        return not (self.drain or (self.pause and self.pause.paused))


def note_host(tx: Transaction, request: Request) -> tuple[Request, Orders]:
    """Stores what a host says of itself.

    Returns its request as it is to be applied, which differs if it has or may have a twin, and
    its orders.
    """
    host = request.host
    lists = (sorted(host.offers), sorted(host.faults), host.blockers)
    facts = (
        *(storable(host.name), host.run, host.version, host.slots, host.state, host.obeyed),
        *(encode(each).decode() for each in lists),
    )
    rows = tx.rows(
        """SELECT name, run, version, slots, state, last_obeyed, offers, faults, blockers,
                  seen_at, draining_run, seats, unsure_until, ordered_run, last_order, ordered_pause
           FROM hosts WHERE id = ?""",
        host.id,
    )
    *known, seen_at, draining_run, seats, unsure_until, ordered_run, number, paused = (
        rows[0] if rows else (-math.inf, None, "", 0, None, 0, 0)
    )
    if rows and host.seat and seats.rpartition(" ")[2] != host.seat:
        if host.state == "stopped":  # A last word shows no life, and is not the present seat's.
            return request, Orders()
        return note_host(tx, replace(request, host=twins.take_seat(tx, request)))
    if request.reports and host.seat and tx.now < unsure_until:
        request = replace(request, reports=twins.own_reports(tx, request))
    silence = tx.now - seen_at
    if silence > request.lease_seconds / 2:
        reprieve_after_outage(tx, request.lease_seconds, host.id)
    if silence > min(SEEN_WITHIN, request.lease_seconds / 4) or tuple(known) != facts:
        tx.change(
            """INSERT INTO hosts (id, name, run, version, slots, state, last_obeyed,
                                  offers, faults, blockers, seen_at, seats)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET
                   name = excluded.name, run = excluded.run, version = excluded.version,
                   slots = excluded.slots, state = excluded.state, offers = excluded.offers,
                   faults = excluded.faults, blockers = excluded.blockers,
                   last_obeyed = excluded.last_obeyed, seen_at = excluded.seen_at""",
            *(host.id, *facts, tx.now, host.seat),
        )
        if host.state != "running" and rows and rows[0][4] == "running":
            # Jobs that were kept for this host may now go to any other.
            tx.change(
                "UPDATE jobs SET kept_until = 0 WHERE state = 'queued' AND kept_for = ?", host.id
            )
    is_news = ordered_run == host.run and number > host.obeyed
    pause = PauseOrder(number, bool(paused)) if is_news else None
    return request, Orders(draining_run == host.run, pause)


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
        f"""SELECT id, name, version, slots, state, offers, faults, blockers, seen_at,
                   draining_run = run, {UNOBEYED} AND ordered_pause = 1
            FROM hosts ORDER BY name, id"""
    )
    return [
        HostRecord(
            id=id,
            name=name,
            version=version,
            slots=slots,
            state=_state(state, tx.now - seen_at, *asked),
            offers=sorted(decode_needs(offers)),
            faults=sorted(decode_needs(faults)),
            blockers=msgspec.json.decode(blockers, type=list[Blocker]),
            seen_at=seen_at,
            running=sorted(running.get(id, [])),
        )
        for id, name, version, slots, state, offers, faults, blockers, seen_at, *asked in rows
    ]


def drain(tx: Transaction, name: str) -> None:
    """Asks the host with this name or id to drain."""
    tx.change("UPDATE hosts SET draining_run = run WHERE id = ?", _named(tx, name).id)


def pause(tx: Transaction, name: str, paused: bool) -> None:
    """Asks the host with this name or id to claim no jobs, or to claim them again."""
    host = _named(tx, name)
    if host.state not in ("running", "paused"):
        raise InputError(f"{host.name} is {host.state}: only `executor run` there brings it back")
    [(said,)] = tx.rows("SELECT state FROM hosts WHERE id = ?", host.id)
    if not paused and said == "paused" and CURRENT_HOST not in host.offers:
        raise InputError(f"{host.name} runs version 0.1.0: run `executor-ctl unpause` there")
    tx.change(
        """UPDATE hosts SET ordered_run = run, ordered_pause = ?, last_order = last_order + 1
           WHERE id = ?""",
        *(int(paused), host.id),
    )


def _named(tx: Transaction, name: str) -> HostRecord:
    """Returns the host with this name or id. Refuses an ambiguous name."""
    named = [host for host in hosts(tx) if name in (host.id, host.name)]
    present = [host for host in named if host.is_present] or named[:1]
    if not present:
        raise InputError(f"no host is named {name!r}: see `executor-ctl hosts`")
    if len(present) > 1:
        raise InputError(
            f"several hosts are named {name}: give one of the ids {[h.id for h in present]}"
        )
    return present[0]


def _state(said: str, silence: float, asked_to_drain: bool, asked_to_pause: bool) -> str:
    if said != "stopped" and silence > 4 * SEEN_WITHIN:
        return "silent"
    if said not in ("running", "paused"):
        return said
    return "draining" if asked_to_drain else "paused" if asked_to_pause else said


def would_review(tx: Transaction, job: Job) -> bool:
    """Says whether any host's settings give this job a reviewer."""
    rows = tx.rows("SELECT offers FROM hosts") if job.traits.can_be_reviewed else []
    return any(f"{REVIEWS}{job.repo}" in decode_needs(offers) for (offers,) in rows)
