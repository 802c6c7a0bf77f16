"""This module publishes a verified commit: it is pushed, read back, and given its pull request."""

from executor.forge.protocol import Forge
from executor.model import pull_text
from executor.model.approval import verification_of
from executor.model.ending import Published
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase, Publication, Reservation, Verdict
from executor.model.job_type import Worker, registry
from executor.model.outcome import Status
from executor.model.pull import Pull, PullState, follow_up
from executor.model.records import replace
from executor.phases.conventions import pull_template, titled
from executor.phases.forge import current_pull, observe, reach_forge, unless_refused
from executor.phases.repository import Branch
from executor.phases.series import with_change_noted
from executor.phases.stack import base_by_now
from executor.phases.verify import Verified
from executor.phases.worker.launch import require_all_heard
from executor.secrets.paths import without_host_paths
from executor.workspace import lfs, remote

# A forge learns of a push a moment after git has taken it. These are the waits between looks.
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)


def publish(branch: Branch, verified: Verified) -> Published:
    """Pushes the verified commit, and opens or updates its pull request where there is a forge."""
    if not isinstance(verified, Verified) or not verified.holds_for(branch):
        raise TypeError("only a commit that was verified under this branch's policy is published")
    attempt, job = branch.attempt, branch.job
    verified = _with_reservations(branch, _with_inherited_flag(branch, verified))
    publication = _push(branch, verified.commit)
    if not (pull := _publish_pull(branch, verified, publication)):
        return Published(publication, [])
    publication = replace(publication, pr_url=pull.url, pr=pull.number)
    attempt.journal.saw(publication=publication)
    attempt.log.note(f"pull request {pull.url}")
    key = f"follow:{attempt.claim.work_name}"
    follow_ups = [follow_up(job, registry().FOLLOWER, pull, key)] if job.until else []
    return Published(publication, follow_ups)


def _with_inherited_flag(branch: Branch, verified: Verified) -> Verified:
    """Flags a rebase or merge of a flagged head, since it carries the same work.

    Its own verification cannot see that an earlier repair bent a test which only the branch has.
    """
    is_integration = branch.job.traits.worker is Worker.FOR_CONFLICTS
    if verified.verification.needs_approval or not (is_integration and branch.pushed_head):
        return verified
    flag = verification_of(branch.pushed_head, branch.attempt.claim.published).needs_approval
    verification = replace(verified.verification, needs_approval=flag)
    branch.attempt.journal.saw(verification=verification)
    return replace(verified, verification=verification)


def _with_reservations(branch: Branch, verified: Verified) -> Verified:
    """Flags work that its worker calls partial, or in which its reviewer still finds faults.

    A repair keeps the reservations of the head that it builds on, since it settles neither.
    """
    attempt, outcome = branch.attempt, branch.attempt.journal.outcome
    built_on = [] if branch.job.recurring else attempt.claim.published  # A series starts afresh.
    found = set(verification_of(branch.pushed_head or "", built_on).reservations)
    if outcome.account and outcome.account.status is Status.PARTIAL:
        found.add(Reservation.PARTIAL)
    if outcome.evidence.review and outcome.evidence.review.findings:
        found.add(Reservation.REVIEW_FINDINGS)
    verification = replace(verified.verification, reservations=tuple(sorted(found)))
    attempt.journal.saw(verification=verification)
    return replace(verified, verification=verification)


def _push(branch: Branch, head: str) -> Publication:
    attempt, name = branch.attempt, branch.job.branch
    assert name
    attempt.journal.enter(Phase.PUBLISH)
    # Whoever finds this record after a crash must know which commit may be on the remote.
    attempt.journal.save(durably=True)
    base = base_by_now(branch)
    lfs.upload(branch.mirror, head, branch.last_trusted)
    attempt.link.confirm_lease()
    require_all_heard(attempt)
    # A push that is cut off leaves nobody knowing whether it arrived.
    with attempt.scope.shielded(attempt.link.grace):
        remote.push(branch.mirror, head, name, replacing=branch.pushed_head)
    publication = Publication(branch=name, head=head, base=base)
    attempt.journal.saw(publication=publication)
    attempt.log.note(f"pushed {head} to {name}")
    return publication


def _publish_pull(branch: Branch, verified: Verified, publication: Publication) -> Pull | None:
    """Gives the branch its one pull request, and returns that once it shows the pushed head."""
    attempt, pull = branch.attempt, None
    if forge := reach_forge(attempt):
        attempt.journal.enter(Phase.FORGE)
        attempt.journal.save()
        pull = current_pull(attempt, branch.job) or _opened_earlier(branch, forge, publication)
        attempt.link.confirm_lease()
    if attempt.link.held and not pull:
        raise AttemptError(ErrorKind.HELD)
    if not forge or not (pull or branch.job.traits.opens_pull):
        return None
    # An attempt that was cut off may have opened it, and got no further.
    earlier = branch.earlier.publication if branch.earlier else None
    is_new = not pull or bool(branch.job.traits.opens_pull and earlier and not earlier.pr)
    pull = _write(branch, forge, verified, publication, pull)
    if is_new:
        _introduce(branch, forge, pull)
    return _confirm(branch, forge, pull, publication)


def _introduce(branch: Branch, forge: Forge, pull: Pull) -> None:
    """Gives a new pull request its labels and reviewers. People may change those afterwards."""
    if labels := branch.settings.labels:
        with unless_refused(branch.attempt, f"{pull.url} has no labels"):
            forge.add_labels(pull.number, labels)
    for reviewer in branch.settings.reviewers:  # A forge refuses a whole list for one bad name.
        with unless_refused(branch.attempt, f"{reviewer} was not asked for a review"):
            forge.request_review(pull.number, reviewer)


def _opened_earlier(branch: Branch, forge: Forge, publication: Publication) -> Pull | None:
    """Finds one that an attempt opened and could not report, even if it was closed since."""
    pull = forge.find_pull(publication.branch) if branch.earlier else None
    return pull if pull and publication.head in pull.body else None


def _write(
    branch: Branch, forge: Forge, verified: Verified, publication: Publication, pull: Pull | None
) -> Pull:
    attempt, job, verification = branch.attempt, branch.job, verified.verification
    claim, redact = attempt.claim, attempt.secrets.redact
    evidence = replace(attempt.journal.outcome.evidence, verification=verification)

    def public(text: str) -> str:
        return without_host_paths(redact(text), attempt.settings.home)

    section = public(pull_text.evidence_section(claim.lease.job_id, job, evidence, claim.spent))
    findings = list(map(public, (evidence.review and evidence.review.findings) or []))
    if (account := attempt.journal.outcome.account) and account.summary:
        account = replace(account, summary=public(account.summary))
    if output := verification.base_tests_output:
        verification = replace(verification, base_tests_output=public(output))

    def completed(body: str) -> str:
        body = pull_text.with_account(body, claim.lease.job_id, account, findings)
        return pull_text.with_warning(
            with_change_noted(branch, body, verified.commit), verification
        )

    if pull:
        _draft_if_newly_flagged(branch, forge, pull, verification.flag)
        return forge.update_pull(
            pull.number, body=completed(pull_text.with_section(pull.body, section))
        )
    job = replace(
        job, prompt=job.prompt and redact(job.prompt), ticket=job.ticket and redact(job.ticket)
    )
    is_unchecked = verification.verdict is Verdict.NOT_DECLARED and not verification.waived
    return forge.open_pull(
        branch=publication.branch,
        base=publication.base,
        title=titled(branch, job, verified.commit, verified.commit)[0],
        body=completed(pull_text.new_body(job, section, pull_template(branch))),
        draft=is_unchecked or bool(verification.flag),
    )


def _draft_if_newly_flagged(branch: Branch, forge: Forge, pull: Pull, reason: str | None) -> None:
    """Turns a pull request into a draft, unless a person has made it ready despite this reason.

    The body tells which reason they saw, so it must be rewritten only after this.
    """
    is_ready = pull.state is PullState.OPEN and not pull.draft
    if not (reason and is_ready) or pull_text.warns_of(pull.body, reason):
        return
    # Some plans have no drafts. The warning must still be written, and the merge still waits.
    with unless_refused(branch.attempt, f"{pull.url} could not be made a draft"):
        forge.make_draft(pull.number)


def _confirm(branch: Branch, forge: Forge, pull: Pull, publication: Publication) -> Pull:
    for pause in PAUSES:
        if pull.head == publication.head:
            break
        branch.attempt.scope.sleep(pause)
        pull = forge.pull(pull.number)
    observe(branch.attempt, pull)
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
