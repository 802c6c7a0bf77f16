"""What a notification says. `summary` holds no word of a job's; `message` may."""

import uuid
from datetime import UTC, datetime
from typing import Any

from executor.config.monitoring import EventKind
from executor.model.outcome import JobRecord
from executor.monitoring.pauses import AgentPause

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
