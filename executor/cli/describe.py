"""This module puts jobs and attempts into words for people. `model/json_view.py` serves scripts."""

import json
import shlex
import time
from collections.abc import Iterator

from executor.cli.output import brief, labelled, table
from executor.model.advice import next_command
from executor.model.errors import bounded, some_of
from executor.model.evidence import AgentRun, CheckResult, Evidence, Trial, Verification
from executor.model.headlines import (
    cause_of,
    change_of,
    detail_of,
    dollars,
    publication_of,
    repo_name,
    title_of,
)
from executor.model.job import Job
from executor.model.outcome import AttemptRecord, JobMessage, JobRecord
from executor.model.quantities import format_duration

Pairs = Iterator[tuple[str, object]]


def job_table(records: list[JobRecord]) -> list[str]:
    """Returns the lines of `list`."""
    header = ("ID", "STATE", "TYPE", "ATTEMPTS", "SUBMITTED", "REPO", "WHAT", "CHANGE", "DETAIL")
    return table(header, map(_job_row, records))


def _job_row(record: JobRecord) -> tuple[object, ...]:
    job, submitted = record.job, local_time(record.submitted_at)
    what = (brief(repo_name(job), 30) or "-", brief(title_of(record), 40), change_of(record) or "-")
    said = reason(detail_of(record)) if record.ready else brief(detail_of(record), 60)
    if kinds := dict.fromkeys(each.kind for each in record.attention):
        said = f"[{', '.join(kinds)}] {said}"
    return record.id, record.state, job.type, len(record.attempts), submitted, *what, said


def job_ending(record: JobRecord) -> str:
    """Returns a sentence on how a job ended."""
    said = detail_of(record)
    return f"Job {record.id} {record.state}" + (f": {said}" if said else "")


def attempt_ending(attempt: AttemptRecord) -> str:
    """Returns a sentence on how an attempt ended."""
    outcome = attempt.outcome
    cause = cause_of(outcome) if outcome else None
    ending = f"ended with {cause}" if cause else "succeeded"
    return f"Attempt {attempt.number} of job {attempt.job_id} {ending}"


def _worker(job: Job) -> str | None:
    return shlex.join(job.argv) if job.argv else job.agent


def reason(text: str) -> str:
    """Returns a reason on one short line. Both ends are kept, since a remedy comes last."""
    return bounded(" ".join(text.split()), 200)


def size(count: int) -> str:
    """Formats a number of bytes, with a dash for none."""
    if count >= 2**20:
        return f"{count / 2**20:,.1f} MiB"
    return f"{count / 2**10:.0f} KiB" if count else "-"


def local_time(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))


def job_details(record: JobRecord) -> list[str]:
    """Returns the lines of `show`."""
    attention = [("attention", each.text) for each in record.attention]
    lines = labelled([*attention, *_status(record), *_request(record.job)])
    for attempt in record.attempts:
        lines += ["", f"Attempt {attempt.number}", *labelled(_attempt(attempt), indent="  ")]
    for message in record.messages:
        lines += ["", f"Message {message.number}", *labelled(_message(message), indent="  ")]
    ending = labelled(_ending(record))
    return [*lines, "", *ending] if ending else lines


def _status(record: JobRecord) -> Pairs:
    stopping = record.stop_requested and not record.state.ended
    yield "job", record.id
    yield "state", f"{record.state}, asked to stop" if stopping else record.state
    yield "submitted", local_time(record.submitted_at)
    yield "finished", record.finished_at and local_time(record.finished_at)
    yield "queued by", record.parent and f"job {record.parent}"


def _ending(record: JobRecord) -> Pairs:
    """Yields the outcome and the next step. They are printed last, to stay on the screen."""
    yield "waiting for", record.waiting_for
    yield "worker says", None if record.worker_summary == record.question else record.worker_summary
    yield "cause", record.error_kind if record.question else cause_of(record)
    yield "worker asks", record.question
    yield "verdict", record.judgement
    yield "pull request", record.pr_url
    yield "followed by", ", ".join(f"job {child}" for child in record.children)
    yield "total cost", dollars(record.cost)
    yield "next", next_command(record)


def _message(message: JobMessage) -> Pairs:
    yield "sent", local_time(message.sent_at) + (f" by {message.sender}" if message.sender else "")
    yield "question", message.question and brief(message.question, 200)
    yield message.kind, message.text
    yield "delivered", f"in attempt {message.heard_in}" if message.heard_in else "no"


def _request(job: Job) -> Pairs:
    for name in ("type", "repo", "branch", "base", "ticket", "expected_head", "recurring", "key"):
        yield name.replace("_", " "), getattr(job, name)
    yield "batch", job.batch
    yield "not before", job.not_before and local_time(job.earliest_start)
    yield "worker", _worker(job)
    yield "model", job.model
    yield "reviewer", job.reviewer
    yield "prompt", job.prompt and brief(job.prompt, 200)
    yield "scope", job.scope and brief(job.scope, 200)
    yield "allowed paths", ", ".join(job.allowed_paths)
    yield "policy", job.policy and "its own, in place of the base's"
    yield "env", ", ".join(job.env)
    yield "checks", "\n".join(brief(check.name, 200) for check in job.checks)
    yield "timeout", format_duration(job.timeout)
    yield "max attempts", job.max_attempts
    yield "priority", job.priority or None
    yield "after", ", ".join(map(str, job.after))
    yield "requires", ", ".join(job.requires)


def _attempt(attempt: AttemptRecord) -> Pairs:
    yield "host", attempt.host
    yield "started", local_time(attempt.started_at)
    if attempt.finished_at is not None:
        yield "took", format_duration(attempt.finished_at - attempt.started_at)
    if (outcome := attempt.outcome) is None:
        yield "phase", attempt.phase
        return
    code = "" if outcome.exit_code is None else f", exit code {outcome.exit_code}"
    yield "note", outcome.note and brief(outcome.note, 200)
    yield "phases", _phases(outcome.evidence)
    yield "worker", f"{outcome.classification}{code}"
    yield "result", json.dumps(outcome.result, ensure_ascii=False) if outcome.result else None
    yield from _evidence(outcome.evidence)
    yield "ended with", cause_of(outcome)


def _phases(evidence: Evidence) -> str:
    spans = (f"{phase} {format_duration(seconds)}" for phase, seconds in evidence.phases.items())
    return " > ".join(spans)


def _evidence(evidence: Evidence) -> Pairs:
    cleanup, verification = evidence.cleanup, evidence.verification
    if evidence.agent:
        yield from _agent(evidence.agent)
    yield "cleanup", f"{cleanup.verdict}, {cleanup.killed} killed, {cleanup.survivors} survivors"
    if memory := evidence.usage.peak_memory:
        cpu = format_duration(evidence.usage.cpu_seconds)
        yield "used", f"{size(memory)} at most, {cpu} of CPU"
    yield (
        "verification",
        "none, as the policy says" if verification.waived else verification.verdict,
    )
    yield "tested head", verification.tested_head
    for check in verification.checks:
        yield "check", f"{brief(check.name, 200)}: {_check_result(check)}"
        yield "", check.output_tail
    yield from _crossed_runs(verification)
    if review := evidence.review:
        found = "no verdict" if review.findings is None else f"{len(review.findings)} found"
        said = [review.agent.name, review.agent.model, f"round {review.round}", found]
        yield "review", ", ".join(filter(None, [*said, dollars(review.agent.cost_usd)]))
    yield "left out", "\n".join(f"{each.path} ({each.why})" for each in evidence.left_out)
    yield "also edited", some_of(evidence.edited_beyond_conflicts)
    yield "change", evidence.change
    yield "checkpoint", evidence.checkpoint
    yield "published", publication_of(evidence)
    yield "artifacts", "\n".join(evidence.artifacts)


def _crossed_runs(verification: Verification) -> Pairs:
    """Yields both crossed runs, unless the change gave cause for neither."""
    changed, new_tests = verification.changed_check_files, verification.new_tests_on_base
    if changed or new_tests is not Trial.NOT_RUN:
        yield "check files", some_of(changed)
        yield (
            "base's tests",
            f"{verification.base_tests_on_change.replace('_', ' ')} on this change",
        )
        yield "", verification.base_tests_output
        yield "new tests", f"{new_tests.replace('_', ' ')} on the base's code"


def _agent(run: AgentRun) -> Pairs:
    yield "agent", ", ".join(filter(None, [run.name, run.version, run.model]))
    yield "in place of", run.in_place_of
    if run.conversation:
        yield "conversation", run.conversation + (", continued" if run.continued else "")
    yield "tokens", f"{run.input_tokens:,} in, {run.output_tokens:,} out" if run.turns else None
    yield "cost", None if run.cost_usd is None else f"${run.cost_usd:.4f}"


def _check_result(check: CheckResult) -> str:
    if check.deferred:
        return "deferred to CI"
    if check.timed_out:
        return "timed out"
    if check.exit_code is None:
        return "not run"
    if check.flaky:
        return "passed, but flaky: it failed on the same files before"
    return "passed" if check.passed else f"failed with exit code {check.exit_code}"
