"""This module writes the text of a job's commit and pull request.

All that users, tickets and workers wrote stays literal in it.
"""

import re
import shlex

from executor.model.attention import CHECKS_CHANGED, REVIEW_FINDING, attention_for
from executor.model.errors import bounded, some_of
from executor.model.evidence import AgentRun, CheckResult, Evidence, Trial, Verdict, Verification
from executor.model.job import Job
from executor.model.markdown import fenced, prose
from executor.model.outcome import Account, Status

BEGIN, END = "<!-- executor: evidence -->", "<!-- executor: end of evidence -->"
OUR_SECTION = re.compile(f"^{BEGIN}\r?$.*?^{END}\r?$", re.DOTALL | re.MULTILINE)
WARNING_BEGIN, WARNING_END = "<!-- executor: warning -->", "<!-- executor: end of warning -->"
OUR_WARNING = re.compile(rf"^{WARNING_BEGIN}\r?$.*?^{WARNING_END}\s*", re.DOTALL | re.MULTILINE)
ACCOUNT_BEGIN, ACCOUNT_END = (
    "<!-- executor: account of job {} -->",
    "<!-- executor: end of account -->",
)
OUR_ACCOUNT = re.compile(
    rf"^{ACCOUNT_BEGIN.format('([0-9]+)')}\r?$.*?^{ACCOUNT_END}\s*", re.DOTALL | re.MULTILINE
)
# It stands in a prompt before an issue's comments, and is for the worker alone.
COMMENTS = "Maintainers have commented since. Where they correct the issue, follow them."
MOST_ACCOUNTS = 4  # A forge limits the length of a body.
LONGEST_TASK, LONGEST_NAME, MOST_CHECKS = 4000, 200, 100
LONGEST_TEMPLATE = 16_000
# The first two choices pass over comments and code, in which a heading is none.
DESCRIPTION = re.compile(
    r"(?ims)<!--.*?-->|^```.*?^```|^(#+ \W*(?:description|summary|overview|what|changes)\b[^\n<]*)$"
)
# Forges look for references such as "closes #5" in the raw text of a title, and of some bodies.
REFERENCE = re.compile(
    r"(?i)\b((?:clos|fix|resolv|reopen)\w*:?\s+\S*?(?:[#!]|GH-|/(?:issues|pulls?)/))(?=\d)"
)
# With one of these in its message, CI services run nothing for a commit.
SKIPS_CI = re.compile(
    r"(?i)(\[(?=\s*(?:(?:skip|no)[\s_-]\w+|\w+[\s_-]skip)\s*\])|\bskip(?=-checks:)|\*NO(?=_CI\*))"
)


def without_ci_skips(text: str) -> str:
    """Puts a word joiner wherever text would make CI pass over a commit."""
    return SKIPS_CI.sub("\\1\u2060", text)


def inert(text: str) -> str:
    """Puts a word joiner wherever text would close an issue, skip CI or pass for our markers."""
    text = without_ci_skips(REFERENCE.sub("\\1\u2060", text))
    return text.replace("<!-- executor", "<!--\u2060 executor")


def new_body(job: Job, section: str, template: str = "") -> str:
    """Writes the body of a new pull request: its ticket, its task, the template and our section.

    The task goes under the template's heading for a description. No box of it is ticked.
    """
    ticket = f"Closes #{job.issue}" if job.issue else job.ticket and f"Ticket: {_code(job.ticket)}"
    task = job.prompt and prose(inert(bounded(_task(job), LONGEST_TASK)))
    template = inert(template) if len(template) <= LONGEST_TEMPLATE else ""
    at = next((found.end() for found in DESCRIPTION.finditer(template) if found[1]), 0)
    parts = [ticket, template[:at], task, template[at:].strip("\n"), section]
    return "\n\n".join(filter(None, parts))


def _task(job: Job) -> str:
    return (job.prompt or "").replace(f"{COMMENTS}\n\n", "").strip()


def with_section(body: str, section: str) -> str:
    """Replaces our section of a body, and keeps whatever people wrote around it."""
    replaced, count = OUR_SECTION.subn(lambda _: section, body, count=1)
    return replaced if count else f"{body.rstrip()}\n\n{section}".lstrip()


def with_account(body: str, job_id: int, account: Account | None, findings: list[str]) -> str:
    """Puts a job's account and its reviewer's open findings above our section of a body.

    Other jobs' accounts stay, so a repair does not hide what the first worker left undone. Where
    there are too many, the oldest repair's goes.
    """
    parts = []
    if account and account.summary:
        partly = " It says that it did only a part." if account.status is Status.PARTIAL else ""
        parts += [
            f"### The worker's account (job {job_id})",
            _words(f"Its own words, which are not evidence.{partly}", account.summary),
        ]
    if findings:
        listed = "\n".join(f"- {each}" for each in findings)
        parts += [
            f"### Open findings (job {job_id})",
            _words("The reviewing agent's own words.", listed),
        ]
    others = [found[1] for found in OUR_ACCOUNT.finditer(body) if found[1] != str(job_id)]
    dropped = {str(job_id), *others[1 : 2 - MOST_ACCOUNTS]}
    body = OUR_ACCOUNT.sub(lambda found: "" if found[1] in dropped else found[0], body)
    if not parts:
        return body
    section = "\n\n".join([ACCOUNT_BEGIN.format(job_id), *parts, ACCOUNT_END])
    return OUR_SECTION.sub(lambda found: f"{section}\n\n{found[0]}", body, count=1)


def _words(lead: str, text: str) -> str:
    return f"{lead}\n\n{fenced(inert(bounded(text, LONGEST_TASK)))}"


def with_warning(body: str, verification: Verification) -> str:
    """Opens a body with why its head needs a person's approval, in place of any older reason."""
    body = OUR_WARNING.sub("", body, count=1)
    if not (flag := verification.flag):
        return body
    cause = "edits its own checks" if verification.needs_approval else "is not finished"
    output = verification.base_tests_output
    lines = [
        WARNING_BEGIN,
        f"**This change {cause}. The executor will not merge it until a person has "
        "approved this commit.**",
        fenced(inert(flag)),
        *([fenced(inert(output))] if output else []),
        WARNING_END,
    ]
    return "\n\n".join([*lines, body])


def warning_in(body: str) -> str:
    """Returns our warning in a body, which is empty where it has none."""
    found = OUR_WARNING.search(body)
    return found[0].replace("\r\n", "\n") if found else ""


def warns_of(body: str, reason: str) -> bool:
    """Says whether a body's warning already gives this very reason."""
    return fenced(inert(reason)) in warning_in(body)


def evidence_section(job_id: int, job: Job, evidence: Evidence, spent: float) -> str:
    """Writes our section of the body. `spent` is what the job's earlier attempts cost."""
    verification = evidence.verification
    lines = [BEGIN, "### Evidence", ""]
    if verification.waived:
        lines += ["The repository's policy says that it has no checks.", ""]
    elif verification.verdict is Verdict.NOT_DECLARED:
        lines += ["**No checks are declared, so nothing has tested this.**", ""]
    lines.append(f"- Commit: {verification.tested_head}, from job {job_id} (`{job.type}`)")
    lines += map(_check, verification.checks[:MOST_CHECKS])
    if changed := verification.changed_check_files:
        lines.append(
            f"- Changed files that checks are made of: {some_of(list(map(_code, changed)))}"
        )
        lines.append(
            f"- The base's tests on this change: {_trial(verification.base_tests_on_change)}"
        )
    if verification.new_tests_on_base is not Trial.NOT_RUN:
        lines.append(
            f"- The new tests on the base's code: {_trial(verification.new_tests_on_base)}"
        )
    notes = (
        each
        for each in attention_for(evidence)
        if each.kind not in (CHECKS_CHANGED, REVIEW_FINDING)
    )
    lines += (f"- Note: {_code(each.text, LONGEST_TASK)}" for each in notes)
    if review := evidence.review:
        found = f"open findings: {len(review.findings)}" if review.findings else "no findings"
        lines.append(f"- Reviewer: {_agent(review.agent)}; round {review.round}, {found}")
    cost = "" if evidence.cost is None else f"; cost ${spent + evidence.cost:.2f}"
    if evidence.agent:
        lines.append(f"- Agent: {_agent(evidence.agent)}{cost}")
    return "\n".join([*lines, "", END])


def _trial(trial: Trial) -> str:
    return trial.replace("_", " ")


def _check(check: CheckResult) -> str:
    result = "deferred to CI" if check.deferred else f"passed in {check.seconds or 0:.1f} s"
    return f"- Check {_code(check.name)}: {result}"


def _agent(run: AgentRun) -> str:
    who = ", ".join(map(_code, filter(None, [run.name, run.version, run.model])))
    return f"{who}, in place of {_code(run.in_place_of)}" if run.in_place_of else who


def _code(text: str, limit: int = LONGEST_NAME) -> str:
    line = inert(bounded(" ".join(text.split()), limit))
    ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{ticks} {line} {ticks}" if len(ticks) > 1 else f"`{line}`"


SUBJECT_WIDTH, LONGEST_BODY = 72, 2000


def subject_of(job: Job) -> tuple[str, str]:
    """Returns the subject of a job's commit, and the rest of its task as the body."""
    task = job.traits.subject or _task(job) or job.recurring or _run(job.argv)
    first_line, _, rest = task.partition("\n")
    # Git takes a line that starts with # for a comment, so an issue's number goes last.
    named = (
        f"{first_line.strip()} ({job.ticket})"
        if job.issue
        else ": ".join(filter(None, [job.ticket, first_line.strip()]))
    )
    subject = named or "Apply the job's changes"
    short = shortened(subject)
    return inert(short), inert(bounded(rest.strip() if short == subject else task, LONGEST_BODY))


def shortened(subject: str) -> str:
    """Cuts a long subject at a space or, as in Japanese, wherever it must."""
    subject = " ".join(subject[: 4 * SUBJECT_WIDTH].split())
    if len(subject) <= SUBJECT_WIDTH:
        return subject
    words = subject[: SUBJECT_WIDTH - 2].rpartition(" ")[0]
    return f"{words if len(words) > SUBJECT_WIDTH // 2 else subject[: SUBJECT_WIDTH - 3]}..."


def _run(argv: list[str] | None) -> str:
    """Names the program alone, since its arguments were never meant for git's history."""
    return f"Run {shlex.quote(argv[0].rpartition('/')[2])}" if argv else ""
