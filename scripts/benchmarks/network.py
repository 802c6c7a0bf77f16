"""What a network of its own adds to a sandbox's start, and how much the gateway carries."""

import json
import socket
import ssl
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import psutil
import trustme

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved

ROUNDS, CHECKS, JOBS = 15, 10, 300
SIZE, BLOCK = 2 * 10**9, 10**6
DOWNLOAD = """
import os, socket, sys, time
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    began, buffer = time.perf_counter(), bytearray(2**20)
    total = sum(iter(lambda: server.recv_into(buffer), 0))
    print(total / (time.perf_counter() - began))
"""
# The registry encrypts its answer beforehand, and this client counts it without decrypting it.
# Otherwise the two would need more CPU than the gateway, and a small host would be timing them.
ANSWER_SIZE = 5 * 10**8
FETCH = """
import os, socket, ssl, sys, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
plain = socket.create_connection((proxy.hostname, proxy.port))
plain.sendall(b"CONNECT pypi.org:443 HTTP/1.1\\r\\nHost: pypi.org:443\\r\\n\\r\\n")
plain.recv(4096)
context = ssl.create_default_context(cafile=os.environ["CURL_CA_BUNDLE"])
server = context.wrap_socket(plain.dup(), server_hostname="pypi.org")
server.sendall(b"GET /large HTTP/1.1\\r\\nHost: pypi.org\\r\\nConnection: close\\r\\n\\r\\n")
assert server.recv(4096).startswith(b"HTTP/1.1 200")
began, buffer = time.perf_counter(), bytearray(2**20)
total = sum(iter(lambda: plain.recv_into(buffer), 0))
assert total > int(sys.argv[1])
print(int(sys.argv[1]) / (time.perf_counter() - began))
"""


@benchmark
def network() -> Iterator[Row]:
    """Sandboxed programs with a network of their own, beside the same on the host's."""
    with socket.create_server(("127.0.0.1", 0)) as server, fresh_host() as own:
        threading.Thread(target=_serve, args=[server], daemon=True).start()
        port = server.getsockname()[1]
        with fresh_host() as shared:
            for host, line in ((own, f"forward_ports = [{port}]"), (shared, 'network = "host"')):
                (host.folder / "executor.toml").write_text(f'sandbox = "all"\n{line}\n')
            with own.supervising() as first, shared.supervising() as second:
                starts = interleaved(ROUNDS, partial(_start, own), partial(_start, shared))
                costs = [_cpu_for_each_program(each.pid) for each in (first, second)]
                rates = interleaved(3, partial(_rate, own, port), partial(_rate, shared, port))
    yield Row(
        "What its own network adds to a sandbox's start",
        f"{(starts[0] - starts[1]) * 1000:.1f} ms",
        f"{starts[1] * 1000:.0f} ms on the host's network",
        f"{starts[0] / starts[1]:.2f}x",
    )
    yield Row(
        "The same, in CPU",
        f"{(costs[0] - costs[1]) * 1000:.1f} ms",
        f"{costs[1] * 1000:.0f} ms on the host's network",
        f"{costs[0] / costs[1]:.2f}x",
    )
    yield Row(
        "A download through the gateway",
        f"{rates[0] / 1e9:.1f} GB/s",
        f"{rates[1] / 1e9:.1f} GB/s with none",
        f"{rates[0] / rates[1]:.2f}x",
    )
    yield from _registry()


@benchmark
def sandbox_cost() -> Iterator[Row]:
    """All the CPU time that the machine spends on a job that does nothing."""
    with fresh_host() as sandboxed, fresh_host() as bare:
        (sandboxed.folder / "executor.toml").write_text('sandbox = "all"\n')
        with sandboxed.supervising(), bare.supervising():
            measures = partial(_cpu_for_each_job, sandboxed), partial(_cpu_for_each_job, bare)
            ours, theirs = interleaved(3, *measures)
    work, beside = "CPU time of a sandboxed job", f"{theirs * 1000:.1f} ms, unsandboxed"
    yield Row(work, f"{ours * 1000:.1f} ms", beside, f"{ours / theirs:.1f} of")


def _cpu_for_each_job(host: Host) -> float:
    def busy() -> float:
        times = psutil.cpu_times()
        return times.user + times.system + times.softirq

    host.run("executor-ctl", "pause")
    ids = host.submit([{"argv": ["/bin/true"]}] * JOBS)
    before = busy()
    host.run("executor-ctl", "unpause")
    host.require_success(ids[-1:])
    spent = busy() - before
    host.require_success(ids)
    return spent / JOBS


def _registry() -> Iterator[Row]:
    """Downloads from a registry. A mock of a company's proxy answers for it, so nothing leaves."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("pypi.org").configure_cert(tls)
    costs: list[float] = []
    with socket.create_server(("127.0.0.1", 0)) as proxy, fresh_host() as opened:
        threading.Thread(target=_serve_registry, args=[proxy, tls, costs], daemon=True).start()
        authority.cert_pem.write_to_path(trusted := str(opened.folder / "ca.pem"))
        with fresh_host() as tunnel:
            for host, line in ((opened, ""), (tunnel, 'allow_hosts = ["pypi.org"]')):
                (host.folder / "executor.toml").write_text(f'sandbox = "all"\n{line}\n')
                host.env = {k: v for k, v in host.env.items() if not k.lower().endswith("_proxy")}
                host.env["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
                host.env["CURL_CA_BUNDLE"] = trusted
            with opened.supervising(), tunnel.supervising():
                argv = [sys.executable, "-ISc", FETCH, str(ANSWER_SIZE)]
                both = [(_told(opened, argv), _told(tunnel, argv)) for _ in range(3)]
    rates = [statistics.median(each) for each in zip(*both, strict=True)]
    ours, theirs = statistics.median(costs[::2]), statistics.median(costs[1::2])
    yield Row(
        "A download from a registry, whose TLS the gateway opens",
        f"{rates[0] / 1e9:.2f} GB/s",
        f"{rates[1] / 1e9:.2f} GB/s in a tunnel",
        f"{rates[0] / rates[1]:.2f}x",
    )
    yield Row(
        "The gateway's CPU for each GB of it",
        f"{ours:.2f} s",
        f"{theirs:.2f} s in a tunnel",
        f"{ours / theirs:.2f}x",
    )


def _cpu_for_each_program(supervisor: int) -> float:
    """Returns the CPU seconds of all attempts so far, shared among their workers and checks."""
    times = psutil.Process(supervisor).cpu_times()
    return (times.children_user + times.children_system) / (ROUNDS * (CHECKS + 1))


def _start(host: Host) -> float:
    """Returns the seconds that one sandboxed `true` takes, from its plan to its sweep."""
    checks = [{"name": f"check {number}", "run": "true"} for number in range(CHECKS)]
    [job_id] = host.submit([{"argv": ["true"], "checks": checks}])
    host.require_success([job_id])
    [attempt] = json.loads(host.run("executor-ctl", "show", job_id, "--json"))["attempts"]
    return attempt["evidence"]["phases"]["verify"] / CHECKS


def _rate(host: Host, port: int) -> float:
    return _told(host, [sys.executable, "-ISc", DOWNLOAD, str(port)])


def _told(host: Host, argv: list[str]) -> float:
    """Runs a job, and returns the number that it prints."""
    [job_id] = host.submit([{"argv": argv}])
    host.require_success([job_id])
    return float(host.run("executor-ctl", "logs", job_id).split()[-1])


def _serve(server: socket.socket) -> None:
    while True:
        with server.accept()[0] as client:
            block = bytes(BLOCK)
            for _ in range(SIZE // BLOCK):
                client.sendall(block)


def _serve_registry(proxy: socket.socket, context: ssl.SSLContext, costs: list[float]) -> None:
    """Answers each request, and notes the CPU seconds that a GB of it took the gateway."""
    while True:
        client, peer = proxy.accept()
        with client, suppress(OSError):
            client.recv(BLOCK)
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            *pieces, last = _encrypted_answer(client, context)
            [pid] = (each.pid for each in psutil.net_connections("tcp") if each.laddr == peer)
            gateway = psutil.Process(pid)
            before = sum(gateway.cpu_times()[:2])
            for piece in pieces:
                client.sendall(piece)
            costs.append((sum(gateway.cpu_times()[:2]) - before) * 1e9 / ANSWER_SIZE)
            client.sendall(last)  # The gateway ends with the job, so this waits for the reading.


def _encrypted_answer(client: socket.socket, context: ssl.SSLContext) -> Iterator[bytes]:
    """Shakes hands and takes a request. Yields the records that answer it."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls, request = context.wrap_bio(incoming, outgoing, server_side=True), b""
    while not request:
        client.sendall(outgoing.read())
        if not incoming.write(client.recv(BLOCK)):
            incoming.write_eof()
        with suppress(ssl.SSLWantReadError):
            request = tls.read(BLOCK)
    tls.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % ANSWER_SIZE)
    for _ in range(ANSWER_SIZE // BLOCK):
        tls.write(bytes(BLOCK))
        yield outgoing.read()
