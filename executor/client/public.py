"""These are the names that `import executor` offers. `docs/reference/python.rst` describes each."""

from executor.client.batches import BatchRow
from executor.client.client import Client, connect
from executor.client.job_fields import CheckFields, JobFields
from executor.client.patch import Patch
from executor.client.waiting import WaitTimeout
from executor.model.errors import ErrorKind, InputError
from executor.model.exchange import HostRecord
from executor.model.job import JobState
from executor.model.json_view import job_view
from executor.model.outcome import JobRecord
from executor.model.selection import BatchRecord, ScheduleRecord
from executor.queue.protocol import QueueError, TokenRefused

__all__ = [
    "BatchRecord",
    "BatchRow",
    "CheckFields",
    "Client",
    "ErrorKind",
    "HostRecord",
    "InputError",
    "JobFields",
    "JobRecord",
    "JobState",
    "Patch",
    "QueueError",
    "ScheduleRecord",
    "TokenRefused",
    "WaitTimeout",
    "connect",
    "job_view",
]
