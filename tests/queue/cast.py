"""Jobs, outcomes and hosts for talking to a queue with no supervisor."""

import pickle
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from executor.model.errors import ErrorKind
from executor.model.evidence import Evidence, Phase, Publication, Verdict, Verification
from executor.model.exchange import Heartbeat, Host, Report, Request
from executor.model.job import CURRENT_HOST, Job, Submission, Until
from executor.model.outcome import Classification, Outcome
from tests.queue.backends import connect


def job(type="smoke", *, after_keys=(), place="", **fields):
    return Submission(job=Job(type=type, **fields), after_keys=list(after_keys), place=place)


def on_branch(branch="fix", type="implement", *, repo="app", identity="/app", **fields):
    """Valid as a user's job, since a server checks what it is sent."""
    fields = {"argv": ["true"], "until": Until.MERGED if type == "follow" else None} | fields
    return Submission(
        job=Job(type=type, repo=repo, branch=branch, **fields), repo_identity=identity
    )


def success(claim):
    evidence = Evidence(verification=Verification(verdict=Verdict.NOT_DECLARED, tested_head="abc"))
    if claim.job.traits.publishes:
        evidence.publication = Publication(branch=claim.job.branch, head="abc", base="main")
    return Outcome(classification=Classification.CLEAN_EXIT, exit_code=0, evidence=evidence)


def failure(kind=ErrorKind.WORKER_FAILED, message="It broke.", **evidence):
    return Outcome(
        classification=Classification.CRASHED,
        exit_code=1,
        error_kind=kind,
        error_message=message,
        evidence=Evidence(**evidence),
    )


def refusal(kind=ErrorKind.BUSY):
    return Outcome(error_kind=kind, error_message=kind.meaning)


class FakeHost:
    def __init__(self, queue, name, offers=("git", "sandbox"), *, released=False):
        self.queue = queue
        self.identity = Host(
            id=f"id-{name}",
            name=name,
            boot_id="boot",
            offers=frozenset(
                [*offers, *([] if released else [CURRENT_HOST]), "type:*", "repo:*", "submitter:*"]
            ),
        )

    def exchange(self, *, lease_seconds=600.0, retry_delay=0.0, **fields):
        timing = {"lease_seconds": lease_seconds, "retry_delay": retry_delay}
        return self.queue.exchange(Request(host=self.identity, **timing, **fields))

    def claim(self, **fields):
        [claim] = self.exchange(wanted=1, **fields).claims
        return claim

    def claim_all(self, **fields):
        return [claim.lease.job_id for claim in self.exchange(wanted=1000, **fields).claims]

    def claim_and_vanish(self, **fields):
        claim = self.claim(lease_seconds=0.0, **fields)
        self.exchange()
        return claim

    def report(self, claim, outcome=None, **fields):
        report = Report(lease=claim.lease, outcome=outcome or success(claim))
        return self.exchange(reports=[report], **fields).answers[claim.lease.token]

    def beat(self, claim, **fields):
        heartbeat = Heartbeat(lease=claim.lease, phase=Phase.WORK, head="abc", pid=7)
        return self.exchange(heartbeats=[heartbeat], **fields).answers[claim.lease.token]


def work_until_empty(queue, name):
    host, reports, done = FakeHost(queue, name), [], []
    while claims := host.exchange(reports=reports, wanted=2).claims:
        reports = [Report(lease=claim.lease, outcome=success(claim)) for claim in claims]
        done += [claim.lease.job_id for claim in claims]
    return done


def submit_shared_and_own(queue, name):
    return queue.submit([job(key="shared"), job(key=name)])


def race(count, task, settings):
    """Start real processes that open the queue at the same moment, and gather their results."""
    with ExitStack() as stack:
        racers = [stack.enter_context(_start_racer()) for _ in range(count)]
        for racer in racers:
            assert racer.stdout.readline() == b"ready\n"
        for number, racer in enumerate(racers):
            racer.stdin.write(pickle.dumps((task, settings, f"racer-{number}")))
            racer.stdin.flush()
        return [pickle.load(racer.stdout) for racer in racers]


def _start_racer():
    argv = [sys.executable, "-c", "from tests.queue.cast import _racer; _racer()"]
    root = Path(__file__).parents[2]
    return subprocess.Popen(argv, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _racer():
    print("ready", flush=True)
    task, settings, name = pickle.load(sys.stdin.buffer)
    with closing(connect(settings)) as queue:
        pickle.dump(task(queue, name), sys.stdout.buffer)
