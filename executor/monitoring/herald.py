"""Finds what has happened and sends word of it. Each entry has a thread, and delays no other."""

import json
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress

from executor.config.monitoring import NotifySettings
from executor.model.errors import InputError
from executor.monitoring import events
from executor.monitoring.pauses import AgentPause, pauses
from executor.monitoring.target import Target
from executor.process.clock import now
from executor.queue import hosts, notices
from executor.queue.database import Transaction
from executor.queue.protocol import QueueError
from executor.queue.store import Store

log = logging.getLogger(__name__)

LOOK_EVERY = 0.5
AT_ONCE = 200
STALE_AFTER = 7 * 86400.0


class Herald:
    def __init__(self, store: Store, entries: Sequence[NotifySettings]) -> None:
        """Whatever ends after this has returned will be told."""
        self._store, self._leaving = store, threading.Event()
        self._targets = [Target(store, entry, f"notify[{n}]") for n, entry in enumerate(entries)]
        self._since = min(target.since for target in self._targets)
        self._stopped = False
        with store.transaction(write=True) as tx:
            notices.expire(tx, STALE_AFTER)
        self._threads = [
            threading.Thread(target=self._attend, args=[target], daemon=True)
            for target in self._targets
        ]
        for thread in self._threads:
            thread.start()

    def wind_up(self) -> None:
        """Start on a last round."""
        self._leaving.set()

    def close(self, deadline: float) -> None:
        self.wind_up()
        for thread in self._threads:
            thread.join(max(0.0, deadline - now()))
        self._stopped = True
        for target in self._targets:
            with suppress(QueueError, InputError):
                target.abandon()

    def _attend(self, target: Target) -> None:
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
        """Says whether it found anything. An idle queue is only read."""
        with self._store.transaction(write=False) as tx:
            if not (notices.any_endings(tx) or self._new_pauses(tx)):
                return False
        with self._store.transaction(write=True) as tx:
            since = max(self._since, tx.now - STALE_AFTER)
            for record in notices.take_endings(tx, since, AT_ONCE):
                self._owe(tx, events.of_ending(record), record.finished_at or tx.now)
            for pause in self._new_pauses(tx):
                notices.note_pause(tx, pause.host.id, pause.agent, pause.until)
                self._owe(tx, events.of_pause(pause), pause.host.seen_at)
        return True

    def _new_pauses(self, tx: Transaction) -> list[AgentPause]:
        known = notices.noticed_pauses(tx)
        latest = {(pause.host.id, pause.agent): pause for pause in pauses(hosts.hosts(tx))}
        return [pause for key, pause in latest.items() if (*key, pause.until) not in known]

    def _owe(self, tx: Transaction, event: events.Event, at: float) -> None:
        wanting = (t for t in self._targets if event["event"] in t.entry.events and at >= t.since)
        for target_id in {target.id for target in wanting}:
            notices.add(tx, event["id"], target_id, json.dumps(event))
