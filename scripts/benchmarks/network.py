"""What a network of its own adds to a sandbox's start, and how much the gateway carries."""

import json
import socket
import sys
import threading
from collections.abc import Iterator
from functools import partial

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


def _start(host: Host) -> float:
    """Returns the seconds that one sandboxed `true` takes, from its plan to its sweep."""
    checks = [{"name": f"check {number}", "run": "true"} for number in range(CHECKS)]
    [job_id] = host.submit([{"argv": ["true"], "checks": checks}])
    host.require_success([job_id])
    [attempt] = json.loads(host.run("executor-ctl", "show", job_id, "--json"))["attempts"]
    return attempt["evidence"]["phases"]["verify"] / CHECKS


def _rate(host: Host, port: int) -> float:
    [job_id] = host.submit([{"argv": [sys.executable, "-ISc", DOWNLOAD, str(port)]}])
    host.require_success([job_id])
    return float(host.run("executor-ctl", "logs", job_id).split()[-1])


def _serve(server: socket.socket) -> None:
    block = bytes(BLOCK)
    while True:
        with server.accept()[0] as client:
            for _ in range(SIZE // BLOCK):
                client.sendall(block)
