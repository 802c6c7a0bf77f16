"""Giving a pushed branch its one pull request, and seeing it at the verified head."""

from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.forge.protocol import Forge
from executor.model import pull_text
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase, Publication, Verdict
from executor.model.follow import follow_up
from executor.model.job import JobType
from executor.model.pull import Pull, PullState
from executor.model.pull_text import subject_of
from executor.phases.forge import current_pull, observe, reach_forge, require_forge

# A forge learns of a push a moment after git has taken it.
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)


def admit_forge_needs(attempt: Attempt) -> None:
    """Before any work: refuse what needs a forge where there is none, and read the ticket."""
    job = attempt.job
    if job.until:
        require_forge(attempt, f"until = {job.until}")
    if job.issue and not job.pr and job.type.needs_worker:
        issue = require_forge(attempt, f"The ticket {job.ticket}").issue(job.issue)
        text = "\n\n".join(filter(None, [issue.title, issue.body.strip(), job.prompt]))
        attempt.job = replace(job, prompt=text.replace("\0", ""))


def publish_pull(attempt: Attempt, publication: Publication) -> None:
    forge = reach_forge(attempt)
    if forge:
        attempt.enter(Phase.FORGE)
        attempt.save_record()
    pull = current_pull(attempt) or _opened_earlier(attempt, publication)
    if forge:
        attempt.link.confirm_lease()
    if attempt.link.held and not pull:
        raise AttemptError(ErrorKind.HELD)
    if not forge or not (pull or attempt.job.type in (JobType.IMPLEMENT, JobType.RESUME)):
        return
    pull = _confirm(attempt, forge, _write(attempt, forge, publication, pull), publication)
    publication.pr_url, publication.pr = pull.url, pull.number
    attempt.log.note(f"pull request {pull.url}")
    if attempt.job.until:
        attempt.outcome.follow_ups.append(
            follow_up(attempt.job, JobType.FOLLOW, pull, f"follow:{attempt.claim.work_name}")
        )


def _opened_earlier(attempt: Attempt, publication: Publication) -> Pull | None:
    """By an attempt that could not report it. A person may have closed or merged it since."""
    forge, saved = reach_forge(attempt), attempt.claim.saved
    if not (forge and saved and saved.job_id == attempt.claim.lease.job_id):
        return None
    pull = forge.find_pull(publication.branch)
    return pull if pull and publication.head in pull.body else None


def _write(attempt: Attempt, forge: Forge, publication: Publication, pull: Pull | None) -> Pull:
    job, claim, redact = attempt.job, attempt.claim, attempt.secrets.redact
    section = redact(
        pull_text.evidence_section(claim.lease.job_id, job, attempt.evidence, claim.spent)
    )
    if pull:
        return forge.update_pull(pull.number, body=pull_text.with_section(pull.body, section))
    job = replace(
        job, prompt=job.prompt and redact(job.prompt), ticket=job.ticket and redact(job.ticket)
    )
    return forge.open_pull(
        branch=publication.branch,
        base=publication.base,
        title=subject_of(job)[0],
        body=pull_text.new_body(job, section),
        draft=attempt.evidence.verification.verdict is Verdict.NOT_DECLARED,
    )


def _confirm(attempt: Attempt, forge: Forge, pull: Pull, publication: Publication) -> Pull:
    for pause in PAUSES:
        if pull.head == publication.head:
            break
        attempt.scope.sleep(pause)
        pull = forge.pull(pull.number)
    observe(attempt, pull)
    if pull.base != publication.base:
        message = (
            f"{pull.url} is against {pull.base}, and the work was verified for {publication.base}."
        )
        raise AttemptError(ErrorKind.WRONG_BRANCH, message)
    if pull.state is PullState.CLOSED:
        raise AttemptError(ErrorKind.PULL_CLOSED, f"{pull.url} was closed. The work is pushed.")
    if pull.head != publication.head:
        message = f"{pull.url} shows {pull.head}, not the pushed {publication.head}."
        raise AttemptError(ErrorKind.PULL_UNCONFIRMED, message)
    return pull
