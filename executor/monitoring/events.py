"""This module builds the events that notifications carry: a job has ended, or an agent is paused.

An event's `summary` holds no word that a job wrote, so it is safe to show. Its `message` may, and
its `worker_summary` and `question` are the worker's own words.
"""

import time
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from executor.config.settings import EventKind
from executor.model.encoding import storable
from executor.model.exchange import BlockerKind, HostRecord
from executor.model.outcome import JobRecord

Event = dict[str, Any]


class Refusal(str):
    """Is a fault in sending an event that sending it again would not mend."""


class AgentPause(NamedTuple):
    """Says that an agent is paused on a host."""

    host: HostRecord
    agent: str
    until: str  # Tells one pause from the next.
    message: str


def pauses(hosts: Iterable[HostRecord]) -> Iterator[AgentPause]:
    """Lists the pauses among the hosts' blockers.

    The queue stores `until` for each pause that it has told of, as version 0.1.0 did. Its form must
    not change, or a pause that outlasts an upgrade would be told again.
    """
    for host in hosts:
        for blocker in host.blockers:
            if blocker.kind is BlockerKind.DAILY_CAP:
                until = time.strftime("%F", time.localtime(host.seen_at))
            elif blocker.kind is BlockerKind.PAUSE and blocker.until:
                until = blocker.until[:19].replace("T", " ")  # The host's time, less its zone.
            else:
                continue
            agent = (blocker.need or "").removeprefix("agent:")
            yield AgentPause(host, storable(agent), storable(until), blocker.text)


def of_ending(record: JobRecord) -> Event:
    """Returns the event for a job that has ended."""
    cause = f": {record.error_kind}" if record.error_kind else ""
    summary = f"Job {record.id} ({record.job.type}) {record.state}{cause}"
    return _event(EventKind(record.state), record.finished_at or 0.0, summary) | {
        "message": record.error_message,
        "host": record.attempts[-1].host if record.attempts else None,
        "job_id": record.id,
        "type": record.job.type,
        "key": record.job.key,
        "branch": record.job.branch,
        "error_kind": record.error_kind,
        "attention": [each._asdict() for each in record.attention],
        "worker_summary": record.worker_summary,
        "question": record.question,
        "attempts": len(record.attempts),
        "cost_usd": record.cost,
    }


def of_pause(pause: AgentPause) -> Event:
    """Returns the event for a pause."""
    event = _event(EventKind.AGENT_PAUSED, pause.host.seen_at, "An agent is paused")
    return event | {"message": pause.message, "host": pause.host.name, "agent": pause.agent}


def _event(kind: EventKind, at: float, summary: str) -> Event:
    when = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    return {"id": str(uuid.uuid4()), "event": kind, "time": when, "summary": summary}
