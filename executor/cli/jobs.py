"""Jobs as they stand, with what the queued ones really wait for."""

from executor.cli.app import App
from executor.host.control import supervisor_pid
from executor.model.advice import explained
from executor.model.outcome import JobRecord


def with_reasons(app: App, records: list[JobRecord]) -> list[JobRecord]:
    if not any(record.ready for record in records):
        return records
    # A supervisor that was killed has not told the queue so.
    shared = app.settings.queue or app.settings.database
    hosts = app.queue.hosts() if shared or supervisor_pid(app.home) else []
    return [explained(record, hosts) for record in records]
