"""This module makes a reply readable for a host or client of version 0.1.0.

That version cannot decode an error kind that it does not know, and would lose the whole reply.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from executor.model.errors import ErrorKind, Next

# These are the kinds of 0.1.0, so the list never changes.
_RELEASED = """
    agent_error agent_lingered agent_missing agent_silent attempt_lost bad_payload base_missing
    base_red broken_lineage busy cancelled check_failed checks_red ci_failed conflicts_unresolved
    database_unavailable dependency_failed dirty_worktree forge_rate_limited forge_refused
    forge_unavailable guard_inactive head_moved held history_rewritten host_fault internal
    invalid_job invalid_policy invalid_result launch_failed lease_lost mcp_mismatch merge_failed
    merge_not_ready merge_refused model_unavailable needs_person no_change no_forge no_output
    no_time not_found not_logged_in not_qualified nothing_to_merge nothing_to_repair
    nothing_to_resume over_limit prompt_undelivered protected_path pull_closed pull_unconfirmed
    push_rejected push_unauthorized push_unconfirmed remote_refused remote_unreachable rerun_refused
    sandbox_failed secret_committed secret_missing setup_failed shutdown spending_cap stale_branch
    stale_evidence stream_unreadable survivors timeout tool_timeout unfetchable unsupported
    unsupported_success unverified usage_limit work_pending worker_failed wrong_branch wrong_parents
"""
RELEASED_KINDS = frozenset(_RELEASED.split())
# A newer kind is told as a released one that has the same effect on its job.
STAND_INS = {
    Next.RETRY: ErrorKind.WORKER_FAILED,
    Next.HAND_BACK: ErrorKind.HOST_FAULT,
    Next.WAIT: ErrorKind.FORGE_RATE_LIMITED,
    Next.END: ErrorKind.INVALID_JOB,
    Next.PARK: ErrorKind.NEEDS_PERSON,
    Next.CANCEL: ErrorKind.CANCELLED,
}


def for_released_peer(value: Any) -> Any:
    """Returns a reply with a stand-in for each newer error kind, which the message then names.

    It looks into records and lists. A plain document, such as a job's view, holds only text.
    """
    if isinstance(value, list):
        items = [for_released_peer(item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, Struct):
        return value
    parts = asdict(value)
    changes = {
        name: new for name, old in parts.items() if (new := for_released_peer(old)) is not old
    }
    if (kind := parts.get("error_kind")) and kind not in RELEASED_KINDS:
        message = f"{kind}: {parts['error_message'] or kind.meaning}"
        changes |= {"error_kind": STAND_INS[kind.next], "error_message": message}
    return replace(value, **changes) if changes else value
