"""Three hosts and two servers on one PostgreSQL, with servers killed and the database restarted.

They are behind nginx with its default limits, and some jobs print megabytes.

The check shares no code with the queue. It sets the database's rows against what the submitter
was told and what the workers themselves wrote down.
"""

import argparse
import functools
import itertools
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from executor.config.submissions import to_submissions
from executor.queue.protocol import QueueError
from tests.fleet.wire import Wire
from tests.support.host import Host, sh
from tests.support.nginx import Nginx, find_nginx
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.waiting import until

BATCH = 10
PATIENCE = 180
LOUD_EVERY = 50  # Jobs.
LOUD_LINES = 450_000  # 3 MB.


@functools.cache
def printed(lines):
    """What `seq` prints."""
    return b"".join(b"%d\n" % number for number in range(1, lines + 1))


def is_loud(key):
    return int(key.rpartition("-")[2]) % LOUD_EVERY == 0


@dataclass
class Seen:
    submitted: dict = field(default_factory=dict)  # Acknowledged ids, by key.
    faults: Counter = field(default_factory=Counter)
    jobs: dict = field(default_factory=dict)  # The database's (key, state), by id.
    accepted: dict = field(default_factory=lambda: defaultdict(list))  # Attempts, by job.
    ran: dict = field(default_factory=lambda: defaultdict(list))  # The same, as workers wrote.
    by_host: Counter = field(default_factory=Counter)
    handed_back: int = 0
    exited: list = field(default_factory=list)
    logs_whole: dict = field(default_factory=dict)  # By loud job, as the database has them.
    too_large: int = 0  # Requests that nginx refused.


def breaches(seen):
    states = {job: state for job, (_, state) in seen.jobs.items()}
    keys = {job: key for job, (key, _) in seen.jobs.items()}
    return {
        "acknowledged submits lost": [j for k, j in seen.submitted.items() if keys.get(j) != k],
        "jobs that nobody submitted": sorted(keys.keys() - seen.submitted.values()),
        "jobs without exactly one accepted result": [
            j for j in states if states[j] != "succeeded" or len(seen.accepted[j]) != 1
        ],
        "results lost or made up": [j for j in states if seen.ran[j] != seen.accepted[j]],
        "logs that are not whole": [j for j, whole in seen.logs_whole.items() if not whole],
        "requests too large for nginx": [413] * seen.too_large,
        "supervisors that exited": seen.exited,
    }


class Trial:
    def __init__(self, folder, stack):
        self.seen, self.journal = Seen(), folder / "journal"
        self.journal.touch()
        self.database = stack.enter_context(closing(Postgres(fsync="on")))
        self.servers = [
            stack.enter_context(Server(folder / f"server{n}", self.database.url())) for n in (1, 2)
        ]
        self.balancer = stack.enter_context(closing(Wire(*(s.port for s in self.servers))))
        self.nginx = stack.enter_context(Nginx(folder / "nginx", self.balancer.url))
        self.desk = self._machine(folder / "desk", "submit")
        self.queue = stack.enter_context(self.desk.queue())
        self.hosts = [
            stack.enter_context(closing(self._machine(folder / f"host{n}", "host")))
            for n in (1, 2, 3)
        ]

    def run(self, jobs, faults):
        """Each fault strikes while the jobs submitted since the last one are being run."""
        supervisors = [host.start() for host in self.hosts]
        kinds = itertools.cycle([self._kill_server, self._crash_database, self._restart_database])
        for share in range(faults):
            first, end = jobs * share // faults, jobs * (share + 1) // faults
            for start in range(first, end, BATCH):
                self._submit([f"job-{n}" for n in range(start, min(start + BATCH, end))])
            self._await_runs(first + (end - first) // 2)
            next(kinds)()
        self._await_runs(jobs)
        until(lambda: self._unfinished() == [(0,)], PATIENCE, "the last reports")
        self.seen.exited = [each.pid for each in supervisors if each.poll() is not None]
        self._read_back()
        return self.seen

    def _machine(self, folder, role):
        host, token = Host(folder), self.servers[0].token(role, folder.name)
        reach = {"queue": self.nginx.url, "token": token, "name": folder.name}
        host.configure(**reach, heartbeat=1, trusted_submitters=["desk"])
        return host

    def _submit(self, keys):
        note = f"echo $EXECUTOR_JOB_ID $EXECUTOR_ATTEMPT | tee -a {self.journal}"
        scripts = {key: f"{note}; seq {LOUD_LINES}" if is_loud(key) else note for key in keys}
        jobs = [(key, {"key": key, "argv": sh(script)}) for key, script in scripts.items()]
        batch = to_submissions(jobs, self.desk.settings)

        def submit():
            with suppress(QueueError):
                return self.queue.submit(batch)

        self.seen.submitted.update(zip(keys, until(submit, PATIENCE), strict=True))

    def _await_runs(self, count):
        until(lambda: self.journal.read_text().count("\n") >= count, PATIENCE, f"{count} runs")

    def _unfinished(self):
        return self.database.sql("SELECT count(*) FROM jobs WHERE state IN ('queued', 'running')")

    def _kill_server(self):
        for server in self.servers:
            server.kill()
            server.start()
            self.seen.faults["servers killed"] += 1

    def _crash_database(self):
        self.database.kill()
        self.database.start()
        self.seen.faults["database crashes"] += 1

    def _restart_database(self):
        self.database.restart()
        self.seen.faults["database restarts"] += 1

    def _read_back(self):
        seen, sql = self.seen, self.database.sql
        seen.jobs = {
            job: (key, state) for job, key, state in sql("SELECT id, key, state FROM jobs")
        }
        query = "SELECT job_id, number, host_id, status, outcome FROM attempts ORDER BY number"
        for job, number, host, status, outcome in sql(query):
            if status == "reported" and not json.loads(outcome).get("error_kind"):
                seen.accepted[job].append(number)
                seen.by_host[host] += 1
            else:
                seen.handed_back += 1
        for line in self.journal.read_text().splitlines():
            job, number = map(int, line.split())
            seen.ran[job].append(number)
        query = "SELECT data FROM log_pieces WHERE job_id = %s AND number = %s ORDER BY ends_at"
        for job, (key, _) in seen.jobs.items():
            if is_loud(key) and seen.accepted[job]:
                log = b"".join(data for (data,) in sql(query, job, seen.accepted[job][0]))
                seen.logs_whole[job] = printed(LOUD_LINES) in log
        seen.too_large = self.nginx.count(413)


def run_trial(folder, jobs, faults):
    with ExitStack() as stack:
        return Trial(folder, stack).run(jobs, faults)


def main():
    parser = argparse.ArgumentParser(prog="scripts/fleet-trial", description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=12, help="rounds, each with one kind")
    options, began = parser.parse_args(), time.monotonic()
    if not 1 <= options.faults <= options.jobs:
        parser.error("--faults must be from 1 to the number of jobs")
    if not find_nginx():
        parser.error("nginx is not installed")
    with tempfile.TemporaryDirectory(prefix="fleet-trial-") as folder:
        seen = run_trial(Path(folder), options.jobs, options.faults)
    print(f"{len(seen.jobs)} jobs in {time.monotonic() - began:.0f}s: {dict(seen.faults)}")
    print(f"results by host: {sorted(seen.by_host.values())}; other attempts: {seen.handed_back}")
    print(f"jobs that printed {len(printed(LOUD_LINES)) / 1e6:.0f} MB: {len(seen.logs_whole)}")
    found = breaches(seen)
    for promise, cases in found.items():
        print(f"{promise}: {len(cases)}", *cases[:10])
    return any(found.values())


if __name__ == "__main__":
    sys.exit(main())
