"""What a network of its own adds to a sandbox's start, and how much the gateway carries."""

import json
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import trustme

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved

ROUNDS, CHECKS = 15, 10
SIZE, BLOCK = 2 * 10**9, 10**6
DOWNLOAD = """
import os, socket, sys, time
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    began, buffer = time.perf_counter(), bytearray(2**20)
    total = sum(iter(lambda: server.recv_into(buffer), 0))
    print(total / (time.perf_counter() - began))
"""
FETCH = "curl -fsS -o /dev/null -w %{speed_download} https://pypi.org/large"


@benchmark
def network() -> Iterator[Row]:
    """Sandboxed programs with a network of their own, beside the same on the host's."""
    with socket.create_server(("127.0.0.1", 0)) as server, fresh_host() as own:
        threading.Thread(target=_serve, args=[server], daemon=True).start()
        port = server.getsockname()[1]
        with fresh_host() as shared:
            for host, line in ((own, f"forward_ports = [{port}]"), (shared, 'network = "host"')):
                (host.folder / "executor.toml").write_text(f'sandbox = "all"\n{line}\n')
            with own.supervising(), shared.supervising():
                starts = interleaved(ROUNDS, partial(_start, own), partial(_start, shared))
                rates = interleaved(3, partial(_rate, own, port), partial(_rate, shared, port))
    yield Row(
        "What its own network adds to a sandbox's start",
        f"{(starts[0] - starts[1]) * 1000:.1f} ms",
        f"{starts[1] * 1000:.0f} ms on the host's network",
        f"{starts[0] / starts[1]:.2f}x",
    )
    yield Row(
        "A download through the gateway",
        f"{rates[0] / 1e9:.1f} GB/s",
        f"{rates[1] / 1e9:.1f} GB/s with none",
        f"{rates[0] / rates[1]:.2f}x",
    )
    yield _registry()


def _registry() -> Row:
    """Downloads from a registry. A mock of a company's proxy answers for it, so nothing leaves."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("pypi.org").configure_cert(tls)
    with socket.create_server(("127.0.0.1", 0)) as proxy, fresh_host() as opened:
        threading.Thread(target=_serve_registry, args=[proxy, tls], daemon=True).start()
        authority.cert_pem.write_to_path(trusted := str(opened.folder / "ca.pem"))
        with fresh_host() as tunnel:
            for host, line in ((opened, ""), (tunnel, 'allow_hosts = ["pypi.org"]')):
                (host.folder / "executor.toml").write_text(f'sandbox = "all"\n{line}\n')
                host.env = {k: v for k, v in host.env.items() if not k.lower().endswith("_proxy")}
                host.env["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
                host.env["CURL_CA_BUNDLE"] = trusted
            with opened.supervising(), tunnel.supervising():
                rates = interleaved(
                    3, *(partial(_told, h, FETCH.split()) for h in (opened, tunnel))
                )
    return Row(
        "A download from a registry, whose TLS the gateway opens",
        f"{rates[0] / 1e9:.2f} GB/s",
        f"{rates[1] / 1e9:.2f} GB/s in a tunnel",
        f"{rates[0] / rates[1]:.2f}x",
    )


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
            _send(client)


def _serve_registry(proxy: socket.socket, tls: ssl.SSLContext) -> None:
    while True:
        with proxy.accept()[0] as plain, suppress(OSError):
            plain.recv(BLOCK)
            plain.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with tls.wrap_socket(plain, server_side=True) as client:
                client.recv(BLOCK)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % SIZE)
                _send(client)
                client.recv(1)


def _send(client: socket.socket) -> None:
    block = bytes(BLOCK)
    for _ in range(SIZE // BLOCK):
        client.sendall(block)
