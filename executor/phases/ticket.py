"""This module reads a job's issue into its prompt, with what writers have added in comments."""

import math
import re
from urllib.parse import urlsplit

from executor.attempt.attempt import Attempt
from executor.forge.address import locate
from executor.forge.orders import is_command
from executor.forge.protocol import OWN_MARK, Forge
from executor.forge.tracker import Ticket
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import IssueSeen
from executor.model.job import Job
from executor.model.job_type import Worker
from executor.model.pull import is_app
from executor.model.pull_text import COMMENTS
from executor.model.records import replace
from executor.phases.forge import reach_tracker, require_forge, unless_refused

ISSUE_PATH = re.compile(r"(.*)/issues/([0-9]{1,9})/?")


def with_ticket(attempt: Attempt, job: Job) -> Job:
    """Puts the text of the job's issue at the start of its prompt, and its comments after that."""
    if not job.ticket or job.traits.worker is not Worker.ANY:
        return job
    if not (job := _with_issue_number(attempt, job)).issue:
        return job
    if job.pr and attempt.claim.parent:  # A follow's repair can do without an issue that is gone.
        with unless_refused(attempt, f"the prompt lacks {job.ticket}"):
            return _with_issue(attempt, job)
        return job
    return _with_issue(attempt, job)


def describe_pull(attempt: Attempt, number: int | None) -> str:
    """Returns a pull request's title and description, as its page shows them.

    A stranger can open one from a branch of ours, and reword it at any time, so theirs is left out.
    """
    from executor.forge.visible_text import visible

    assert number
    forge = require_forge(attempt)
    pull = forge.pull(number)
    is_heeded = is_app(pull.author) or (pull.author and forge.writers(number, {pull.author}))
    return (
        visible(f"{pull.title}\n\n{pull.body}", f"The description of #{number}")
        if is_heeded
        else ""
    )


def _with_issue_number(attempt: Attempt, job: Job) -> Job:
    """Turns the URL of one of the repository's own issues into its number."""
    found = re.fullmatch(r"(?i)https?://[^\s\[\]]+", job.ticket or "") and urlsplit(
        job.ticket or ""
    )
    if not (found and (path := ISSUE_PATH.fullmatch(found.path))):
        return job
    if attempt.repo.forge_kind:
        address = locate(attempt.repo)
        own = f"{address.site}/{address.path}".partition("://")[2]
        if f"{found.netloc}{path[1]}".lower().removeprefix("www.") == own.lower():
            return replace(job, ticket=f"#{int(path[2])}")
    if job.prompt or job.argv is not None:
        return job
    require_forge(attempt, f"The ticket {job.ticket}")
    message = f"{job.ticket} is no issue of this repository, so it is not read. Give a --prompt."
    raise AttemptError(ErrorKind.INVALID_JOB, message)


def _with_issue(attempt: Attempt, job: Job) -> Job:
    forge = require_forge(attempt, f"The ticket {job.ticket}")
    # The supervisor loads the parser only for a repository that has a forge.
    from executor.forge.visible_text import visible, without_invisible

    assert job.issue
    issue = forge.issue(job.issue)
    # With an origin, the prompt is the issue as a writer saw it. Anybody may have edited it since.
    read = (
        None if job.origin or not (issue.is_open or job.pr) else _as_submitted(attempt, job.issue)
    )
    title = without_invisible((job.origin or read or issue).title)
    attempt.journal.saw(issue=IssueSeen(number=issue.number, title=title, url=issue.url))
    if not (issue.is_open or job.pr):
        message = f"{issue.url} is closed. To have it worked on, reopen it and retry."
        raise AttemptError(ErrorKind.ISSUE_CLOSED, message)
    comments = _writers_comments(attempt, forge, issue.number)
    parts = [job.prompt, comments]
    if read:
        parts = [title, visible(read.body, f"Issue #{read.number}"), comments, job.prompt]
    return replace(job, prompt="\n\n".join(filter(None, parts)))


def _as_submitted(attempt: Attempt, number: int) -> Ticket:
    """Reads an issue. A stranger's is as it stood when the operator queued the work."""
    tracker, claim = reach_tracker(attempt), attempt.claim
    ticket = tracker.ticket(number)
    if ticket.author and tracker.writers(ticket, {ticket.author}):
        return ticket
    # A tracker's times are whole seconds, so an edit in the very second counts as later.
    at = math.floor(claim.first_submitted_at or claim.submitted_at) - 0.5
    if seen := tracker.as_it_stood(ticket, at):
        return seen
    raise AttemptError(
        ErrorKind.NOT_FOUND,
        f"The author of {ticket.url} is no writer, and may have edited it since the job was "
        "submitted. Its text of that time cannot be read. Read it again, and submit a new job.",
    )


def _writers_comments(attempt: Attempt, forge: Forge, number: int) -> str:
    from executor.forge.visible_text import visible

    comments = [
        each
        for each in forge.comments(number)
        if not (each.body.startswith(OWN_MARK) or is_command(each.body))
    ]
    writers = forge.writers(number, {each.author for each in comments}) if comments else ()
    texts = [
        f"From {each.author}:\n{text}"
        for each in comments
        if each.author in writers and (text := visible(each.body, f"A comment on #{number}"))
    ]
    return attempt.secrets.redact("\n\n".join([COMMENTS, *texts])) if texts else ""
