"""The handover is all that a supervisor passes to the version that replaces it in place.

Its children, its lock and its descriptors outlast the exec by themselves. What it knows of them is
written to a file in memory, as JSON. Two versions read and write that, so a field may be added,
with a default, but none may be renamed or change its meaning.
"""

import json
import os
import socket
from typing import TypeVar

import msgspec
from msgspec import Struct

from executor.attempt.protocol import LeaseTerms, attempt_channel
from executor.attempt.record import Record
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.exchange import Claim, Host, Report
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.process import messages, syscalls
from executor.process.channel import Channel, ChannelMaker
from executor.process.fork import Fork
from executor.supervisor.slot import Slot, State

T = TypeVar("T")

VERSION = 1  # Raise it for a change that the other version would misread.


class Line(Struct):
    """Holds an open channel, with the bytes that are on their way."""

    fd: int
    incoming: bytes
    outgoing: bytes

    @classmethod
    def of(cls, channel: Channel) -> "Line":
        return cls(channel.fd, *channel.buffers())

    def reopen(self, make_channel: ChannelMaker) -> Channel:
        os.set_inheritable(self.fd, False)
        channel = make_channel(socket.socket(fileno=self.fd))
        channel.restore_buffers(self.incoming, self.outgoing)
        return channel


class Followed(Struct, kw_only=True):
    """Holds those attributes of a `Slot` that pass as they are, named without any underscore."""

    record: Record
    terms: LeaseTerms
    began: float
    needs: frozenset[str]
    renewed_at: float
    pid: int | None
    phase: Phase
    head: str | None
    outcome: Outcome | None
    inherited: bool
    adopted: bool
    recoveries: int
    deadline: float
    stopped_at: float
    held: bool
    orders_given: int
    heard: int = 0
    passed_on: int = 0
    cost: float | None = None


class SavedSlot(Followed, kw_only=True):
    """Holds a slot, and the line to its process."""

    state: str
    reason: tuple[ErrorKind, str] | None
    grace: float
    line: Line | None
    claim: Claim | None  # Where it waits for an earlier attempt of its job.

    @classmethod
    def of(cls, slot: Slot, child: Fork | None, claim: Claim | None) -> "SavedSlot":
        return cls(
            **{name: getattr(slot, _attribute(slot, name)) for name in Followed.__struct_fields__},
            state=slot.state.name,
            reason=(slot.reason.kind, slot.reason.message) if slot.reason else None,
            grace=slot.settings.grace,
            line=Line.of(child.channel) if child else None,
            claim=claim,
        )

    def slot(self, settings: Settings) -> Slot:
        """Returns the slot again. It keeps the times that its attempt was started with."""
        slot = Slot(self.record, replace(settings, grace=self.grace), self.began, self.renewed_at)
        for name in Followed.__struct_fields__:
            setattr(slot, _attribute(slot, name), getattr(self, name))
        slot.state = State[self.state]
        slot.reason = AttemptError(*self.reason) if self.reason else None
        return slot

    def child(self) -> Fork | None:
        return AdoptedFork(self.pid, self.line) if self.pid and self.line else None


def _attribute(slot: Slot, name: str) -> str:
    return name if hasattr(slot, name) else f"_{name}"


class AdoptedFork(Fork):
    """Is the handle on a child that this process forked before its exec."""

    def __init__(self, pid: int, line: Line) -> None:
        self.pid, self.channel = pid, line.reopen(attempt_channel)
        self.pidfd = syscalls.pidfd_open(pid)

    def reap(self) -> int:
        status = os.waitpid(self.pid, 0)[1]
        self.channel.close()
        os.close(self.pidfd)
        return os.waitstatus_to_exitcode(status)


class Offer(Struct, kw_only=True):
    """Is the new version's answer at the end of its rehearsal. It says how to start it."""

    argv: list[str]
    build: str | None
    private: bytes  # What it has read and proven, for itself alone to read again.


class Header(Struct, kw_only=True):
    """Holds the fields that every version can read."""

    version: int = VERSION
    messages: int = messages.VERSION  # Of those that the running attempts understand.


class Handover(Header, kw_only=True):
    """Holds a supervisor's state. Its times are by clocks that an exec does not disturb."""

    command: list[str]  # It starts whichever version is installed.
    process_name: str = ""
    fixed: dict[str, str]  # The settings that say where the attempts belong.
    host: Host
    cgroups: str | None
    started_at: float
    paused: bool
    draining: bool
    terminate_at: float
    claims_left: float
    slots: list[SavedSlot]
    outbox: list[Report]
    strangers: list[int]  # Children that no sweep is to kill.
    dismissed: list[int] = []  # The sessions of the helpers that were killed for the exec.
    lock: int
    listener: int
    askers: list[Line] = []  # They wait to hear that the restart is done.
    offer: Offer | None = None

    def descriptors(self) -> list[int]:
        lines = [*self.askers, *(slot.line for slot in self.slots if slot.line)]
        return [self.lock, self.listener, *(line.fd for line in lines)]


def fixed_of(settings: Settings) -> dict[str, str]:
    """Returns the settings that a restart cannot change."""
    return {name: str(getattr(settings, name)) for name in ("home", "queue", "database")}


def write(fd: int, value: Struct) -> None:
    """Replaces a file's contents. The standard library's JSON keeps infinities and odd names."""
    os.ftruncate(fd, 0)
    with open(fd, "w", closefd=False) as file:
        file.seek(0)
        json.dump(msgspec.to_builtins(value), file)


def read(fd: int, shape: type[T]) -> T:
    """Returns a file's contents. Raises `ValueError` if they have another shape."""
    with open(fd, closefd=False) as file:
        file.seek(0)
        return msgspec.convert(json.load(file), shape)
