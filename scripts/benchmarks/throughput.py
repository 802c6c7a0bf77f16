"""Jobs a second that run /bin/true, from the first one's start to the last one's end.

The supervisor has run a git job before them, and so has loaded the code for one.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from functools import partial

import rq

from benchmarks.peer import await_condition, fresh_rq
from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, make_repository
from tests.support.postgres import Postgres
from tests.support.server import Server

JOBS, ROUNDS = 600, 3


@benchmark
def throughput() -> Iterator[Row]:
    for slots in (8, 2):
        rates = interleaved(ROUNDS, partial(_embedded, slots), partial(_peer, slots))
        yield _row(f"Jobs a second, {slots} slots", *rates)


@benchmark
def fleet_throughput() -> Iterator[Row]:
    with closing(Postgres(fsync="on")) as database:
        rates = interleaved(ROUNDS, partial(_served, database), partial(_peer, 8))
    yield _row("Jobs a second over HTTP and PostgreSQL, 8 slots", *rates)


def _row(work: str, ours: float, theirs: float) -> Row:
    return Row(work, f"{ours:.0f}", f"{theirs:.0f}, RQ", f"{ours / theirs:.2f}x")


def _embedded(slots: int) -> float:
    with fresh_host() as host:
        (host.folder / "executor.toml").write_text(_repo(host))
        return _rate(host, slots)


def _served(database: Postgres) -> float:
    with fresh_host() as host, Server(host.folder / "server", database.fresh_database()) as server:
        (host.folder / "executor.toml").write_text(f'trusted_submitters = ["desk"]\n{_repo(host)}')
        host.env |= {"EXECUTOR_QUEUE": server.url, "EXECUTOR_TOKEN": server.token("submit", "desk")}
        return _rate(host, 8, EXECUTOR_TOKEN=server.token("host"))


def _repo(host: Host) -> str:
    """Makes a repository, and returns the settings that name it."""
    make_repository(host.folder / "small.git", 10)
    return f'[repos.small]\nurl = "{host.folder}/small.git"\n'


def _rate(host: Host, slots: int, **supervisors_env: str) -> float:
    edit = {"type": "implement", "repo": "small", "argv": ["touch", "new"], "checks": ["true"]}
    [first] = host.submit([edit])
    ids = host.submit([{"argv": ["/bin/true"], "after": [first]}] * JOBS)
    host.run("executor", "run", "--once", "--slots", slots, **supervisors_env)
    host.require_success(ids)
    listed = json.loads(host.run("executor-ctl", "list", "--limit", 0, "--json"))
    jobs = [job for job in listed if job["id"] != first]
    began = min(job["attempts"][0]["started_at"] for job in jobs)
    ended = max(job["finished_at"] for job in jobs)
    return JOBS / (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds()


def _peer(slots: int) -> float:
    with fresh_rq() as peer:
        ids = [peer.submit(["/bin/true"]).id for _ in range(JOBS)]
        with peer.pool(slots):
            await_condition(lambda: peer.queue.finished_job_registry.count == JOBS, pause=0.5)
        jobs = rq.job.Job.fetch_many(ids, peer.queue.connection)
    began, ended = min(job.started_at for job in jobs), max(job.ended_at for job in jobs)
    return JOBS / (ended - began).total_seconds()
