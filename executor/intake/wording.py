"""This module writes our comments. Anybody may read them, so they hold nothing of the host's.

An error's own message may quote a log, so a failure is told by its kind. A worker's words are
cleared of secrets and paths, and mention or close nothing.
"""

import re
from collections.abc import Iterator

from executor.agents.installed import learn_agent_secrets
from executor.config.settings import Settings
from executor.forge.visible_text import TOO_LONG
from executor.intake.conversation import Reply
from executor.model.errors import ErrorKind, bounded, some_of
from executor.model.intake import Progress, Taken, Verb
from executor.model.job import JobState
from executor.model.markdown import prose
from executor.model.pull_text import inert
from executor.secrets.known import learn_host_secrets, learn_variables
from executor.secrets.paths import without_host_paths
from executor.secrets.redactor import Redactor

ISSUE = "issue"
LONGEST_QUOTE, LONGEST_NAME = 4000, 200
# The first sentence of these names only what is on the forge. Any log comes after a colon.
SELF_EXPLAINING = (ErrorKind.NEEDS_PERSON, ErrorKind.STALE_BRANCH, ErrorKind.PROTECTED_PATH)
HOW_TO_RETRY = "A writer can comment `/executor retry`, or `/executor` and what to do differently."
# `retry` takes only the latest job, which this one need not be.
HOW_TO_REPEAT = "A writer can give the order again."
HOW_TO_REOPEN = (
    "A closed pull request takes no orders. A writer can reopen it and give the order again, or "
    "start afresh by taking the label off its issue and putting it back."
)


class Wording:
    """Words the comments of one repository."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._secrets = Redactor()
        learn_host_secrets(self._secrets, settings, name)
        learn_agent_secrets(self._secrets, settings)
        learn_variables(self._secrets, settings.repos[name].env)
        self._home = settings.home

    def replies(self, taken: list[Taken]) -> Iterator[Reply]:
        """Yields an issue's one comment, or those replies on a pull request that have news."""
        if not taken[0].on_pull:
            yield self._reply(ISSUE, _current(taken))._replace(finished=_finished(taken))
            return
        for each in taken:
            if not each.is_told and (each.job or each.note):
                yield self._reply(each.id, [each])._replace(finished=_finished([each]))

    def _reply(self, about: str, taken: list[Taken]) -> Reply:
        parts = [part for each in taken for part in self._parts(each)]
        if taken[-1].verb is Verb.WITHDRAW:  # The issue takes no orders, and the note says so.
            advice = (HOW_TO_RETRY, HOW_TO_REPEAT, HOW_TO_REOPEN)
            parts = [part for part in parts if part not in advice]
        asking = [each.job for each in taken if each.job and each.job.question]
        asks = (asking[-1].id, asking[-1].attempt) if asking else None
        return Reply(about, "\n\n".join(parts) or "The queue no longer has this job.", asks)

    def _parts(self, order: Taken) -> Iterator[str]:
        if order.note:
            # On an issue it stays below the job's later news, and must not read as the newest.
            is_old = not order.on_pull and order.verb not in (Verb.LABEL, Verb.WITHDRAW)
            yield f"{'*In reply to the last order:* ' if is_old else ''}{self._quoted(order.note)}"
        if order.job and order.verb is Verb.MERGE:
            yield from self._of_follow(order.job)
        elif order.job:
            yield from self._of_job(order.job, is_change=order.verb is Verb.CHANGE)
        if order.follow:
            yield from self._of_follow(order.follow)

    def _of_job(self, job: Progress, *, is_change: bool) -> Iterator[str]:
        if job.question:
            yield f"**Question** from job {job.id}:"
            yield self._block(job.question)
            yield "A writer's reply here answers it, and the work goes on."
        elif job.state is JobState.QUEUED:
            waits = f" It waits for {self._lead(job.waiting_for)}." if job.waiting_for else ""
            yield f"**Queued** as job {job.id}.{waits}"
        elif job.state is JobState.RUNNING:
            yield f"**Running** as job {job.id}."
        elif job.state is JobState.SUCCEEDED:
            yield from self._of_success(job, is_change)
        else:
            yield from self._of_ending(job)
            yield _way_on(job, HOW_TO_REPEAT if is_change else HOW_TO_RETRY)

    def _of_success(self, job: Progress, is_change: bool) -> Iterator[str]:
        checks = "passed the checks" if job.is_checked else "was not tested: no check ran"
        if is_change:
            yield f"**Done** in {job.head}, which {checks} (job {job.id})."
        else:
            yield f"**Pull request:** {job.pr_url}, which {checks} (job {job.id})."
        if job.needs_person:
            yield "It needs a person's look. The pull request says why."
        if is_change and job.summary:
            yield self._block(job.summary)

    def _of_follow(self, job: Progress) -> Iterator[str]:
        if job.state is JobState.SUCCEEDED:
            yield "**Merged.**" if job.is_merged else "CI is green."
        elif job.state is JobState.CANCELLED:
            yield f"Job {job.id} no longer follows the pull request."
        elif job.state.ended:
            yield from self._of_ending(job)
            yield _way_on(job, HOW_TO_RETRY)
        else:
            waits = f", and waits for {self._lead(job.waiting_for)}" if job.waiting_for else ""
            yield f"Job {job.id} follows the pull request{waits}."

    def _of_ending(self, job: Progress) -> Iterator[str]:
        if job.state is JobState.CANCELLED:
            yield f"**Cancelled** (job {job.id})."
            return
        kind, message = job.error_kind or ErrorKind.INTERNAL, job.error_message or ""
        cause = kind.meaning
        if (kind in SELF_EXPLAINING and message) or message.endswith(TOO_LONG):
            cause += " " + self._lead(re.sub(r"^https?://\S+ ", "", message)) + "."
        if job.failed_checks:
            names = [bounded(" ".join(name.split()), LONGEST_NAME) for name in job.failed_checks]
            cause += f" What failed: {self._quoted(some_of(names))}"
        yield f"**{'Failed' if job.state is JobState.FAILED else 'Stuck'}** (`{kind}`). {cause}"
        if job.summary:
            yield f"The worker's own words:\n\n{self._block(job.summary)}"
        yield f"`executor-ctl show {job.id}` has the details."

    def _lead(self, message: str) -> str:
        """Returns a message of ours up to where it may begin to quote a program."""
        return self._quoted(re.split(r": |\n", message)[0].rstrip("."))

    def _block(self, text: str) -> str:
        return "\n".join(f"> {line}" for line in self._quoted(text).split("\n"))

    def _quoted(self, text: str) -> str:
        cleared = without_host_paths(self._secrets.redact(text), self._home)
        return prose(inert(bounded(cleared, LONGEST_QUOTE)))


def _way_on(job: Progress, usual: str) -> str:
    """Says what a writer can do about a job that has ended badly."""
    return HOW_TO_REOPEN if job.error_kind is ErrorKind.PULL_CLOSED else usual


def _since_label(taken: list[Taken]) -> list[Taken]:
    labels = [at for at, each in enumerate(taken) if each.verb is Verb.LABEL]
    return taken[max(labels, default=0) :]


def _finished(taken: list[Taken]) -> tuple[str, ...]:
    """Selects the orders that are over. A label that must run again needs those that steered it."""
    orders = _since_label(taken)
    return tuple(each.id for each in orders if orders[0].is_finished and each.is_finished)


def _current(taken: list[Taken]) -> list[Taken]:
    """Selects what an issue's comment tells of: its latest label, change and other order."""
    first, *later = _since_label(taken)
    changes = [each for each in later if each.job]
    asking = [each for each in changes[:-1] if each.job and each.job.question]
    return [first, *asking, *changes[-1:], *(each for each in later[-1:] if not each.job)]
