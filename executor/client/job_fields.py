"""A job's fields as a Python program writes them.

These types serve type checkers only. At run time the fields are validated as those of a job file
are, and None stands for a field that was left out. A test keeps the names in step with `Job`'s.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Required, TypedDict

Location = str | PathLike[str]
Duration = float | str | timedelta  # Seconds, or text such as "1h30m".


class CheckFields(TypedDict, total=False):
    """Describes a check that needs more than its command."""

    run: Required[str]
    name: str
    timeout: Duration | None
    defer_to_ci: bool


class JobFields(TypedDict, total=False):
    """Describes a job. `docs/reference/jobs.rst` explains each field."""

    type: str
    repo: Location | None
    branch: str | None
    base: str | None
    ticket: str | None
    prompt: str | None
    agent: str | None
    argv: Sequence[Location] | None
    env: Mapping[str, str]
    checks: Sequence[str | CheckFields]
    timeout: Duration
    max_attempts: int
    priority: int
    key: str | None
    after: Sequence[int | str]  # Ids or keys.
    requires: Sequence[str]
    expected_head: str | None
    recurring: str | None
    scope: str | None
    model: str | None
    posture: str | None
    optional_watchers: Sequence[str]
    max_cost: float | None
    pr: int | None
    until: str | None
    merge_commit: str | None
    stack: bool
    resumable: bool
    allow_no_change: bool
    allowed_paths: Sequence[str]
    policy: str
    reviewer: str | None
    batch: str | None
    not_before: datetime | timedelta | str | None
