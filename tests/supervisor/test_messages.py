"""What supervisor, courier and attempt send each other is tagged JSON that survives odd content."""

import os
import socket

import pytest

from executor.attempt.link import Link
from executor.attempt.protocol import (
    ConfirmLease,
    Finished,
    Hold,
    LeaseTerms,
    Order,
    Progress,
    Release,
    attempt_channel,
)
from executor.host.control import json_channel
from executor.model.errors import ErrorKind
from executor.model.evidence import Phase
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.process.clock import NEVER, lease_now
from executor.process.fork import call_in_child
from executor.process.scope import Scope
from executor.supervisor.courier.messages import Reconfigure


@pytest.fixture
def ends():
    one, other = socket.socketpair()
    with one, other:
        yield one, other


def test_a_message_is_json_with_a_tag_and_a_version(ends):
    attempt_channel(ends[0]).send(Order(1, Hold()))
    [order] = json_channel(ends[1]).receive()
    assert (order["type"], order["version"], order["instruction"]["type"]) == ("Order", 1, "Hold")


def test_odd_file_names_and_unknown_kinds_and_phases_cross(ends):
    sender, receiver = map(attempt_channel, ends)
    odd = Outcome(error_kind=ErrorKind("melted"), result={"path": os.fsdecode(b"caf\xe9")})
    sender.send(Progress(Phase("cooling"), None))
    sender.send(Finished(odd))
    progress, finished = receiver.receive()
    assert progress.phase == "cooling"
    assert (finished.outcome.error_kind, finished.outcome.result) == ("melted", {"path": "caf?"})


def test_a_message_of_a_later_version_ends_the_channel_but_loses_no_earlier_one(ends):
    sender, receiver = json_channel(ends[0]), attempt_channel(ends[1])
    sender.send({"type": "ConfirmLease", "version": 1, "a_new_field": True})
    sender.send({"type": "ConfirmLease", "version": 2})
    assert (receiver.receive(), receiver.connected) == ([ConfirmLease()], False)


def test_an_order_that_is_sent_again_is_not_obeyed_again(host):
    terms = LeaseTerms.of(host.settings)

    def held_after_each():
        supervisor, channel = map(attempt_channel, socket.socketpair())
        link = Link(Scope(NEVER, 0), channel, terms, lease_now(), print)
        for order in (Order(1, Hold()), Order(2, Release()), Order(1, Hold())):
            supervisor.send(order)
            link.attend([channel.fd])
            yield link.held

    assert call_in_child(lambda: list(held_after_each())) == [True, False, False]


def test_settings_reach_the_courier_unchanged(host):
    host.configure(
        '[agents.a]\nargv = ["a"]\nmcp.m.url = "http://127.0.0.1:1"\n'
        '[repos.app]\nurl = "/srv/app.git"\nchecks = ["true"]\nsecrets.KEY = "/key"\n'
        '[[notify]]\ncommand = ["true"]\n'
    )
    settings = replace(host.settings, file=host.folder / os.fsdecode(b"caf\xe9.toml"))
    assert Reconfigure.of(settings).settings() == settings
