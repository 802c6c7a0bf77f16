"""This module finds what has happened in the queue, and tells each ``[[notify]]`` entry of it.

An event is first stored as a notice for each entry that wants it, so a restart loses none. Each
entry has a thread of its own, and delays no other.
"""

import hashlib
import json
import logging
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from threading import Event, Thread

from executor.config.settings import NotifySettings
from executor.model.errors import InputError
from executor.monitoring import events
from executor.process.clock import now
from executor.queue.db.protocol import Transaction
from executor.queue.protocol import QueueError
from executor.queue.store import hosts, notices
from executor.queue.store.notices import Notice
from executor.queue.store.store import Store

log = logging.getLogger(__name__)

CLAIM = 90.0  # Seconds, longer than any delivery. After a crash, a notice is then sent again.
LONGEST_PAUSE = 900.0
GIVE_UP_AFTER = 86400.0
TIME_TO_SWEEP = 0.5
LOOK_EVERY = 0.5
BATCH_SIZE = 200
STALE_AFTER = 7 * 86400.0


class Target:
    """Delivers the notices of one ``[[notify]]`` entry."""

    def __init__(self, store: Store, entry: NotifySettings, name: str) -> None:
        self.entry, self.name, self._store = entry, name, store
        place = json.dumps([entry.command, entry.url, entry.url_file, entry.secret_file])
        self.id = hashlib.sha256(place.encode()).hexdigest()
        self._sending: Notice | None = None
        self._runner: subprocess.Popen[bytes] | None = None
        self._abandoned = False
        with store.transaction(write=True) as tx:
            self.since = notices.subscribe(tx, self.id)

    def send_next(self) -> bool:
        """Sends the first notice that is due, and says whether to look for another at once."""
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
        """Stops sending, and leaves any notice that is under way for the next run."""
        self._abandoned = True
        notice, runner = self._sending, self._runner
        if runner and runner.stdin:
            runner.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                runner.wait(TIME_TO_SWEEP)
        if notice:
            with self._store.transaction(write=True, alone=False) as tx:
                notices.put_off(tx, notice, 0)

    def _settle(self, notice: Notice, fault: str | None) -> None:
        """Removes a notice or schedules its retry. Only its first and last faults are logged."""
        with self._store.transaction(write=True, alone=False) as tx:
            may_pass = fault and not isinstance(fault, events.Refusal)
            again = may_pass and tx.now - notice.queued_at < GIVE_UP_AFTER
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
        """Runs the entry's command and returns the fault, if any. Closing stdin ends the runner."""
        argv = [sys.executable, "-P", "-m", "executor.monitoring.run_command", *self.entry.command]
        pipe = subprocess.PIPE
        try:
            with subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, process_group=0) as runner:
                assert runner.stdin and runner.stdout
                self._runner = runner
                runner.stdin.write(f"{event}\n".encode())
                fault = runner.stdout.read().decode(errors="replace")
        except (OSError, ValueError) as error:
            return str(error)
        return fault or ("the command was cut short" if runner.returncode else None)


class Notifier:
    """Runs a thread for each entry. Every job that ends after its creation is announced."""

    def __init__(self, store: Store, entries: Sequence[NotifySettings]) -> None:
        self._store, self._leaving = store, Event()
        self._targets = [Target(store, entry, f"notify[{n}]") for n, entry in enumerate(entries)]
        self._since = min(target.since for target in self._targets)
        self._stopped = False
        with store.transaction(write=True) as tx:
            notices.expire(tx, STALE_AFTER)
        self._threads = [Thread(target=self._serve, args=[t], daemon=True) for t in self._targets]
        for thread in self._threads:
            thread.start()

    def wind_up(self) -> None:
        """Has each thread make one last round, without waiting for it."""
        self._leaving.set()

    def close(self, deadline: float) -> None:
        """Waits for the last round until the deadline, and then abandons what is left."""
        self.wind_up()
        for thread in self._threads:
            thread.join(max(0.0, deadline - now()))
        self._stopped = True
        for target in self._targets:
            with suppress(QueueError, InputError):
                target.abandon()

    def _serve(self, target: Target) -> None:
        failing = last_round = False
        while not last_round:
            last_round = self._leaving.is_set()
            try:
                while not self._stopped and self._collect() | target.send_next():
                    pass
                failing = False
            except (QueueError, InputError) as error:
                if not (failing or self._stopped):
                    log.warning("%s: %s", target.name, error)
                failing = True
            self._leaving.wait(LOOK_EVERY)

    def _collect(self) -> bool:
        """Turns new events into notices, and says if there were any. An idle queue is only read."""
        with self._store.transaction(write=False) as tx:
            if not (notices.any_endings(tx) or self._new_pauses(tx)):
                return False
        with self._store.transaction(write=True) as tx:
            since = max(self._since, tx.now - STALE_AFTER)
            for record in notices.take_endings(tx, since, BATCH_SIZE):
                self._enqueue(tx, events.of_ending(record), record.finished_at or tx.now)
            for pause in self._new_pauses(tx):
                notices.note_pause(tx, pause.host.id, pause.agent, pause.until)
                self._enqueue(tx, events.of_pause(pause), pause.host.seen_at)
        return True

    def _new_pauses(self, tx: Transaction) -> list[events.AgentPause]:
        known = notices.noticed_pauses(tx)
        latest = {(pause.host.id, pause.agent): pause for pause in events.pauses(hosts.hosts(tx))}
        return [pause for key, pause in latest.items() if (*key, pause.until) not in known]

    def _enqueue(self, tx: Transaction, event: events.Event, at: float) -> None:
        wanting = (t for t in self._targets if event["event"] in t.entry.events and at >= t.since)
        for target_id in {target.id for target in wanting}:
            notices.add(tx, event["id"], target_id, json.dumps(event))
