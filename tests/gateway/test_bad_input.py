"""Whatever a job sends, the gateway answers or hangs up, within its bounds."""

import random
import socket
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from executor.gateway import names, proxy
from executor.gateway.opened import Registries
from executor.gateway.relay import relay
from executor.gateway.rules import Rules
from executor.gateway.server import MOST_CONNECTIONS, MOST_REFUSALS
from executor.gateway.upstream import Forbidden
from tests.gateway.test_isolation import gateway_of
from tests.sandbox.test_walls import command
from tests.support.waiting import until

NO_REGISTRIES = Registries(Rules(), (), pytest.fail)
QUERY = b"\x12\x34\x01\0\0\1\0\0\0\0\0\0\3cdn\4test\0\0\1\0\1"
REQUESTS = [
    b"CONNECT cdn.test:443 HTTP/1.1\r\nHost: cdn.test\r\n\r\n",
    b"CONNECT [2600::2]:443 HTTP/1.0\r\n\r\n",
    b"POST http://u@cdn.test:80/a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi",
]
FLOOD = """
import socket, time
for n in range(200):
    with socket.create_connection(("127.0.0.2", 1023)) as s:
        s.sendall(b"CONNECT n%d.test:443 HTTP/1.0\\r\\n\\r\\n" % n), s.recv(99)
held = [socket.create_connection(("127.0.0.2", 1023)) for _ in range(600)]
for s in held:
    s.sendall(b"GET http://a.test/ HTTP/1.1\\r\\nA: " + b"a" * 30000)
print("asked%d" % 0, flush=True)
time.sleep(100)
"""


def mutations(seeds, count):
    chance = random.Random(0)
    for _ in range(count):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            at, piece = chance.randrange(len(data) + 1), chance.choice(b'[]:.%@/"\0\xc0?9')
            new = chance.choice([b"", bytes([piece]) * chance.choice([1, 70]), chance.randbytes(1)])
            data[at : at + chance.randrange(3)] = new
        yield bytes(data)


def test_any_datagram_gets_a_short_reply_or_none_and_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(names, "MOST_NAMES", 20)
    table = names.Names()
    assert table.name_at(socket.inet_ntoa(table.answer(QUERY)[-4:])) == "cdn.test"
    for query in mutations([QUERY], 20000):
        if reply := table.answer(query):
            assert reply[:2] == query[:2] and len(reply) <= len(query) + 16
    assert table.name_at(str(names.FIRST_ADDRESS + 19))
    assert not table.name_at(str(names.FIRST_ADDRESS + 20))


def test_any_request_is_refused_cleanly_and_yields_only_plain_names():
    asked = set()

    def router(target, scheme):
        asked.add(str(target))
        raise Forbidden(target)

    for request in mutations(REQUESTS, 2000):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(request)
            ours.shutdown(socket.SHUT_WR)
            proxy.serve_proxy(theirs, router, NO_REGISTRIES)
            assert ours.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 403"), request
    assert len(asked) > 10
    assert set("".join(asked)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-.:[]")


def test_a_client_that_never_finishes_its_request_is_dropped(monkeypatch):
    monkeypatch.setattr(proxy, "HEAD_TIMEOUT", 0.05)
    monkeypatch.setattr(proxy, "LINGER", 0.01)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"GET ")
        proxy.serve_proxy(theirs, pytest.fail, NO_REGISTRIES)
        assert b"timed out" in ours.recv(1000)


def test_a_relay_carries_every_byte_after_one_side_has_finished():
    (client, near), (far, server) = socket.socketpair(), socket.socketpair()
    data = random.Random(0).randbytes(3_000_000)

    def answer():
        with server, server.makefile("rb") as request:
            server.sendall(request.read() + data)

    with client, near, far, client.makefile("rb") as reply:
        threading.Thread(target=answer).start()
        threading.Thread(target=relay, args=(near, far, 10, b"first ")).start()
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert reply.read() == b"first " + data + data


def test_many_connections_and_names_leave_the_gateway_and_the_evidence_bounded(sandboxed):
    sandboxed.start()
    job = sandboxed.submit(command(sys.executable, "-ISc", FLOOD), max_attempts=1)
    gateway = gateway_of(sandboxed, job)[1]

    until(lambda: gateway.num_threads() > MOST_CONNECTIONS, what="a full gateway")
    assert gateway.num_threads() <= MOST_CONNECTIONS + 2
    with suppress(psutil.AccessDenied):
        assert gateway.memory_full_info().uss < 100 * 2**20
    sandboxed.ctl("cancel", job)
    evidence = sandboxed.wait(job)["attempts"][0]["evidence"]
    assert len(evidence["network"]["refused"]) == MOST_REFUSALS
