"""This module shows a job as JSON, in the one shape that users script against."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from executor.model.advice import next_command
from executor.model.attention import Attention
from executor.model.outcome import AttemptRecord, JobRecord, Outcome
from executor.model.selection import ScheduleRecord

INTERNAL = ("diff", "no_push", "waiting_for", "memory", "judgement", "heard", "version")
OUTCOME_FIELDS = [name for name in Outcome.__struct_fields__ if name not in INTERNAL]


def job_view(record: JobRecord) -> dict[str, Any]:
    """Returns a job as `show --json` prints it."""
    return {
        "id": record.id,
        "state": record.state,
        "attention": attention_view(record.attention),
        "worker_summary": record.worker_summary,
        "question": record.question,
        **msgspec.to_builtins(record.job),
        "error_kind": record.error_kind,
        "error_message": record.error_message,
        "waiting_for": record.waiting_for,
        "next_command": next_command(record),
        "stop_requested": record.stop_requested,
        "held": record.held,
        "parent": record.parent,
        "children": record.children,
        "cost_usd": record.cost,
        "submitted_at": rfc3339(record.submitted_at),
        "finished_at": rfc3339(record.finished_at),
        "messages": [_plain(each) | {"sent_at": rfc3339(each.sent_at)} for each in record.messages],
        "attempts": [_attempt_view(attempt) for attempt in record.attempts],
    }


def schedule_view(schedule: ScheduleRecord) -> dict[str, Any]:
    """Returns a schedule as `schedules --json` prints it."""
    last_run = schedule.last_run and job_view(schedule.last_run)
    fields: dict[str, Any] = _plain(schedule)
    return fields | {"next_run": rfc3339(schedule.next_run), "last_run": last_run}


def attention_view(attention: list[Attention]) -> list[dict[str, str]]:
    """Returns attention as JSON objects, each with its `kind` and `text`."""
    return [each._asdict() for each in attention]


def _attempt_view(attempt: AttemptRecord) -> dict[str, Any]:
    """Returns one attempt. While it runs, each field of its outcome is null."""
    return {
        "number": attempt.number,
        "host": attempt.host,
        "started_at": rfc3339(attempt.started_at),
        "finished_at": rfc3339(attempt.finished_at),
        "phase": attempt.phase,
        "charged": attempt.charged,
        **{name: _plain(getattr(attempt.outcome, name, None)) for name in OUTCOME_FIELDS},
    }


def rfc3339(epoch: float | None) -> str | None:
    if epoch is None:
        return None
    moment = datetime.fromtimestamp(epoch, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _plain(value: Any) -> Any:
    """Turns records into dictionaries, without the deep copies that slow a long list down."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # Structs and dataclasses name their fields differently.
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", ())
    return {name: _plain(getattr(value, name)) for name in names} if names else value
