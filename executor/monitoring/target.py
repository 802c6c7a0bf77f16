"""One ``[[notify]]`` entry, and the sending of what it is owed."""

import hashlib
import json
import logging
import subprocess
import sys
from contextlib import suppress

from executor.config.monitoring import NotifySettings
from executor.queue import notices
from executor.queue.notices import Notice
from executor.queue.store import Store

log = logging.getLogger(__name__)

CLAIM = 90.0  # Longer than any delivery. After a crash, it is sent again once this has passed.
LONGEST_PAUSE = 900.0
GIVE_UP_AFTER = 86400.0
TIME_TO_SWEEP = 0.5


class Target:
    def __init__(self, store: Store, entry: NotifySettings, name: str) -> None:
        self.entry, self.name, self._store = entry, name, store
        place = json.dumps([entry.command, entry.url, entry.url_file, entry.secret_file])
        self.id = hashlib.sha256(place.encode()).hexdigest()
        self._sending: Notice | None = None
        self._keeper: subprocess.Popen[bytes] | None = None
        self._abandoned = False
        with store.transaction(write=True) as tx:
            self.since = notices.subscribe(tx, self.id)

    def send_next(self) -> bool:
        """Says whether to go on at once."""
        with self._store.transaction(write=False) as tx:
            notice = notices.first_due(tx, self.id)
        if not notice or self._abandoned:
            return False
        with self._store.transaction(write=True, alone=False) as tx:
            if not notices.claim(tx, notice, CLAIM):
                return True
        self._sending = notice
        fault = self._run(notice.event) if self.entry.command else self._post(notice.event)
        if not (fault and self._abandoned):
            self._settle(notice, fault)
        self._sending = None
        return not fault

    def abandon(self) -> None:
        """What is under way is left for the next run."""
        self._abandoned = True
        notice, keeper = self._sending, self._keeper
        if keeper and keeper.stdin:
            keeper.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                keeper.wait(TIME_TO_SWEEP)
        if notice:
            with self._store.transaction(write=True, alone=False) as tx:
                notices.put_off(tx, notice, 0)

    def _settle(self, notice: Notice, fault: str | None) -> None:
        with self._store.transaction(write=True, alone=False) as tx:
            again = fault and tx.now - notice.queued_at < GIVE_UP_AFTER
            if again:
                notices.put_off(tx, notice, min(2 ** min(notice.failures, 20), LONGEST_PAUSE))
            else:
                notices.remove(tx, notice)
        if fault and not (again and notice.failures):
            log.warning("%s: %s; %s", self.name, fault, "trying again" if again else "giving up")

    def _post(self, event: str) -> str | None:
        from executor.monitoring.webhook import post

        return post(self.entry, json.loads(event))

    def _run(self, event: str) -> str | None:
        argv = [sys.executable, "-P", "-m", "executor.monitoring.keeper", *self.entry.command]
        pipe = subprocess.PIPE
        try:
            with subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, process_group=0) as keeper:
                assert keeper.stdin and keeper.stdout
                self._keeper = keeper
                keeper.stdin.write(f"{event}\n".encode())
                fault = keeper.stdout.read().decode(errors="replace")
        except (OSError, ValueError) as error:
            return str(error)
        return fault or ("the command was cut short" if keeper.returncode else None)
