"""RQ on a real Redis, as `worker-pool` with its job module preloaded, and the same for us."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import redis
import rq

from benchmarks.rig import fresh_host
from executor.config.load import load_settings
from executor.config.submissions import to_submissions
from executor.queue import open_queue

JOB_MODULE = "import subprocess\ndef run(argv):\n    subprocess.run(argv, check=True)\n"
PRELOADED = "import peer_job; from rq.cli import main; main()"


@dataclass(frozen=True)
class Runner:
    """An idle job runner: how to give it a command through its API, and its processes."""

    submit: Callable[[list[str]], object]
    roots: list[int]

    def processes(self) -> list[psutil.Process]:
        roots = list(map(psutil.Process, self.roots))
        return [*roots, *(child for root in roots for child in root.children(recursive=True))]


class Rq:
    def __init__(self, folder: Path, port: int, server: int) -> None:
        self.folder, self.url, self.server = folder, f"redis://127.0.0.1:{port}", server
        self.queue = rq.Queue(connection=redis.Redis(port=port, host="127.0.0.1"))

    def submit(self, argv: list[str]) -> rq.job.Job:
        return self.queue.enqueue("peer_job.run", argv)

    def command(self, *words: str) -> None:
        argv = ["rq", *words, "--url", self.url]
        subprocess.run(argv, cwd=self.folder, check=True, capture_output=True)

    @contextmanager
    def pool(self, workers: int) -> Iterator[int]:
        argv = [sys.executable, "-c", PRELOADED, "worker-pool", "-n", str(workers), "-u", self.url]
        argv.append("--quiet")  # As `run --once` is, with no terminal.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(argv, cwd=self.folder, **quiet) as pool:
            try:
                yield pool.pid
            finally:
                for process in [*psutil.Process(pool.pid).children(recursive=True), pool]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@contextmanager
def fresh_rq() -> Iterator[Rq]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peer_job.py").write_text(JOB_MODULE)
        argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--logfile", os.devnull]
        with subprocess.Popen(argv, cwd=folder) as server:
            try:
                peer = Rq(Path(folder), port, server.pid)
                await_condition(lambda: _answers(peer))
                yield peer
            finally:
                server.kill()


@contextmanager
def idle_rq(slots: int) -> Iterator[Runner]:
    with fresh_rq() as peer, peer.pool(slots) as pool:
        await_condition(lambda: rq.Worker.count(queue=peer.queue) == slots)
        yield Runner(peer.submit, [pool, peer.server])


@contextmanager
def idle_executor(slots: int) -> Iterator[Runner]:
    with fresh_host() as host, host.supervising("--slots", slots) as supervisor:
        settings = load_settings(host.folder / "executor.toml", home=host.home)
        with closing(open_queue(settings)) as queue:

            def submit(argv: list[str]) -> object:
                return queue.submit(to_submissions([("", {"argv": argv})], settings))

            await_condition(queue.hosts)
            yield Runner(submit, [supervisor.pid])


def await_condition(condition: Callable[[], object], pause: float = 0.05) -> None:
    give_up = time.monotonic() + 300
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError(condition)
        time.sleep(pause)


def _answers(peer: Rq) -> bool:
    with suppress(redis.ConnectionError):
        return bool(peer.queue.connection.ping())
    return False
