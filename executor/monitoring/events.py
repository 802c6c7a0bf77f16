"""What a notification says. `summary` holds no word of a job's; `message` may.

The paused agents among the faults that hosts tell the queue.
"""

import re
import time
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from executor.config.settings import EventKind
from executor.model.exchange import HostRecord
from executor.model.outcome import JobRecord

PAUSED = re.compile(r"(.+?) is paused until (midnight|[-0-9]+ [:0-9]+): ")


class AgentPause(NamedTuple):
    host: HostRecord
    agent: str
    until: str  # Tells one pause from the next.
    message: str


def pauses(hosts: Iterable[HostRecord]) -> Iterator[AgentPause]:
    for host in hosts:
        for found in filter(None, map(PAUSED.match, host.faults)):
            until = time.strftime(found[2].replace("midnight", "%F"), time.localtime(host.seen_at))
            yield AgentPause(host, found[1], until, found.string)


Event = dict[str, Any]


def of_ending(record: JobRecord) -> Event:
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
        "attempts": len(record.attempts),
        "cost_usd": record.cost,
    }


def of_pause(pause: AgentPause) -> Event:
    event = _event(EventKind.AGENT_PAUSED, pause.host.seen_at, "An agent is paused")
    return event | {"message": pause.message, "host": pause.host.name, "agent": pause.agent}


def _event(kind: EventKind, at: float, summary: str) -> Event:
    time = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    return {"id": str(uuid.uuid4()), "event": kind, "time": time, "summary": summary}
