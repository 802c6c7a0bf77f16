"""The gateway's TLS carries bytes unchanged, and never waits with some in hand."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from executor.gateway.authority import AUTHORITY
from executor.gateway.tls import TlsSocket


@pytest.fixture
def ends():
    """Yields our server's end, and the standard library's as its client."""
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    context = ssl.create_default_context(cadata=AUTHORITY.pem.decode())
    with ThreadPoolExecutor() as pool:
        started = pool.submit(TlsSocket.start, ours, AUTHORITY.context_for("pypi.org"))
        client = context.wrap_socket(theirs, server_hostname="pypi.org")
        with client, started.result() as server:
            yield server, client


def test_bytes_pass_both_ways_whatever_the_size_of_a_read(ends):
    (server, client), chance = ends, random.Random(0)
    data, received = chance.randbytes(2_000_000), bytearray()
    with ThreadPoolExecutor() as pool, client.makefile("rb") as answer:
        pool.submit(client.sendall, data)
        while len(received) < len(data):
            received += server.recv(chance.choice([1, 100, 2**14, 2**14 + 1, 2**18]))
        pool.submit(server.sendall, received)
        assert answer.read(len(data)) == data


def test_one_read_takes_every_record_that_has_come_and_the_next_sees_the_end(ends):
    server, client = ends
    for word in (b"a", b"b", b"c"):
        client.sendall(word)
    client.shutdown(socket.SHUT_WR)
    assert [server.recv(2**16), server.recv(2**16)] == [b"abc", b""]


def test_a_damaged_record_is_an_error_and_no_end(ends):
    server, client = ends
    socket.socket.sendall(client, b"\x17\3\3\0\x20" + bytes(32))
    with pytest.raises(ssl.SSLError):
        server.recv(2**16)


def test_a_client_that_leaves_during_the_handshake_ends_it():
    ours, theirs = socket.socketpair()
    theirs.close()
    with pytest.raises(ssl.SSLError):
        TlsSocket.start(ours, AUTHORITY.context_for("pypi.org"))
