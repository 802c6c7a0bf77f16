"""A fleet's heartbeats on one server and PostgreSQL, all on this machine."""

import asyncio
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec
import psutil

from benchmarks.rig import Row, benchmark
from executor.model.evidence import Phase
from executor.model.exchange import Answer, Heartbeat, Host, Reply, Request
from executor.model.records import replace
from executor.queue.http.messages import LONGEST_POLL, Poll

HOSTS, INTERVAL, ROUNDS = 1000, 5.0, 3
AT_ONCE, FLAT_OUT = 16, 5.0


class Connection:
    """The least of HTTP, so that the load takes little CPU from the server."""

    async def open(self, port: int, token: str) -> "Connection":
        self._reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        self._headers = f"Host: bench\r\nAuthorization: Bearer {token}\r\n"
        return self

    async def post(self, path: str, message: object) -> bytes:
        body = msgspec.json.encode(message)
        head = f"POST /v1/{path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        body = await self._reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        if answer.split()[1] != b"200":
            raise RuntimeError(body)
        return body


class SimulatedHost:
    """It holds one attempt, and a long poll."""

    async def join(self, number: int, port: int, token: str) -> None:
        name, offers = f"host-{number}", frozenset({"type:smoke"})
        host = Host(id=name, name=name, boot_id="boot", offers=offers, slots=1)
        self.line, self.bell = [await Connection().open(port, token) for _ in range(2)]
        self._request = Request(host=host, lease_seconds=300, retry_delay=10, wanted=1)
        while not (claims := (await self._exchange()).claims):
            pass
        beat = Heartbeat(lease=claims[0].lease, phase=next(iter(Phase)))
        self._request = replace(self._request, wanted=0, heartbeats=[beat])
        self.listening = asyncio.create_task(self._listen())

    async def beat(self) -> None:
        if list((await self._exchange()).answers.values()) != [Answer.ACCEPTED]:
            raise RuntimeError("a heartbeat was not accepted")

    async def lateness(self, due: float) -> float:
        await asyncio.sleep(due - time.monotonic())
        await self.beat()
        return time.monotonic() - due

    async def _exchange(self) -> Reply:
        return msgspec.json.decode(await self.line.post("exchange", self._request), type=Reply)

    async def _listen(self) -> None:
        while True:
            await self.bell.post("news", Poll(self._request.host.id, wait=LONGEST_POLL))


@benchmark
def heartbeats() -> Iterator[Row]:
    """Each delay runs from when the heartbeat was due until its answer. Commits are synced."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.postgres import Postgres
    from tests.support.server import Server

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres(fsync="on")) as database,
        Server(folder, database.fresh_database()) as server,
    ):
        process = psutil.Process(server.process.pid)
        yield from asyncio.run(
            _measure(server.port, server.token("submit"), server.token("host"), process)
        )


async def _measure(port: int, submitter: str, token: str, server: psutil.Process) -> list[Row]:
    await (await Connection().open(port, submitter)).post("jobs", [{"type": "smoke"}] * HOSTS)
    hosts = [SimulatedHost() for _ in range(HOSTS)]
    for first in range(0, HOSTS, AT_ONCE):
        some = enumerate(hosts[first : first + AT_ONCE], first)
        await asyncio.gather(*(host.join(number, port, token) for number, host in some))
    start, cpu = time.monotonic(), sum(server.cpu_times()[:2])
    paced = (_paced(host, start + INTERVAL * n / HOSTS) for n, host in enumerate(hosts))
    delays = [1000 * delay for some in await asyncio.gather(*paced) for delay in some]
    cost = 1000 * (sum(server.cpu_times()[:2]) - cpu) / len(delays)
    start = time.monotonic()
    beats = sum(await asyncio.gather(*(_flat_out(h, start + FLAT_OUT) for h in hosts[:AT_ONCE])))
    rate = beats / (time.monotonic() - start)
    return [
        Row(
            f"Heartbeats, {HOSTS:,} hosts every {INTERVAL:g} s",
            f"{statistics.median(delays):.0f} ms median",
            f"p99 {statistics.quantiles(delays, n=100)[-1]:.0f} ms, {cost:.1f} ms of the server's "
            f"CPU each, {server.num_threads()} threads, {server.memory_info().rss >> 20} MiB",
        ),
        Row("Heartbeats, ceiling", f"{rate:.0f}/s", f"{rate * INTERVAL:,.0f} hosts"),
    ]


async def _paced(host: SimulatedHost, first: float) -> list[float]:
    return [await host.lateness(first + INTERVAL * round) for round in range(ROUNDS)]


async def _flat_out(host: SimulatedHost, end: float) -> int:
    beats = 0
    while time.monotonic() < end:
        await host.beat()
        beats += 1
    return beats
