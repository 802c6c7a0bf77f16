"""The paused agents among the faults that hosts tell the queue."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from executor.model.exchange import HostRecord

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
