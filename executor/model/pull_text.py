"""This module writes the text of a job's commit and pull request.

All that users, tickets and workers wrote stays literal in it.
"""

import re
import shlex
import textwrap

from executor.model.errors import bounded
from executor.model.evidence import AgentRun, CheckResult, Verdict, Verification
from executor.model.job import Job

BEGIN, END = "<!-- executor: evidence -->", "<!-- executor: end of evidence -->"
OUR_SECTION = re.compile(f"^{BEGIN}\r?$.*?^{END}\r?$", re.DOTALL | re.MULTILINE)
LONGEST_TASK, LONGEST_NAME, MOST_CHECKS = 4000, 200, 100
# Forges look for references such as "closes #5" in the raw text of a title, and of some bodies.
REFERENCE = re.compile(r"(?i)\b((?:clos|fix|resolv|reopen)\w*:?\s+\S*?[#!])(?=\d)")


def fenced(text: str) -> str:
    """Wraps text in a Markdown code block that nothing in the text can close."""
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}\n{text.rstrip()}\n{fence}"


def inert(text: str) -> str:
    """Puts a word joiner wherever the text would close an issue or pass for one of our markers."""
    return REFERENCE.sub("\\1\u2060", text).replace("<!-- executor", "<!--\u2060 executor")


def new_body(job: Job, section: str) -> str:
    """Writes the body of a new pull request: its ticket, its task and our section."""
    ticket = f"Closes #{job.issue}" if job.issue else job.ticket and f"Ticket: {_code(job.ticket)}"
    task = job.prompt and fenced(inert(bounded(job.prompt.strip(), LONGEST_TASK)))
    return "\n\n".join(filter(None, [ticket, task, section]))


def with_section(body: str, section: str) -> str:
    """Replaces our section of a body, and keeps whatever people wrote around it."""
    replaced, count = OUR_SECTION.subn(lambda _: section, body, count=1)
    return replaced if count else f"{body.rstrip()}\n\n{section}".lstrip()


def evidence_section(
    job_id: int, job: Job, verification: Verification, agent: AgentRun | None, spent: float
) -> str:
    """Writes our section of the body. `spent` is what the job's earlier attempts cost."""
    lines = [BEGIN, "### Evidence", ""]
    if verification.verdict is Verdict.NOT_DECLARED:
        lines += ["**No checks are declared, so nothing has tested this.**", ""]
    lines.append(f"- Commit: {verification.tested_head}, from job {job_id} (`{job.type}`)")
    lines += map(_check, verification.checks[:MOST_CHECKS])
    if agent:
        lines.append(_agent(agent, spent))
    return "\n".join([*lines, "", END])


def _check(check: CheckResult) -> str:
    result = "deferred to CI" if check.deferred else f"passed in {check.seconds or 0:.1f} s"
    return f"- Check {_code(check.name)}: {result}"


def _agent(run: AgentRun, spent: float) -> str:
    who = ", ".join(map(_code, filter(None, [run.name, run.version, run.model])))
    cost = "" if run.cost_usd is None else f"; cost ${spent + run.cost_usd:.2f}"
    return f"- Agent: {who}{cost}"


def _code(text: str) -> str:
    line = inert(bounded(" ".join(text.split()), LONGEST_NAME))
    ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{ticks} {line} {ticks}" if len(ticks) > 1 else f"`{line}`"


SUBJECT_WIDTH, LONGEST_BODY = 72, 2000


def subject_of(job: Job) -> tuple[str, str]:
    """Returns the subject of a job's commit, and the rest of its task as the body."""
    task = job.traits.subject or (job.prompt or "").strip() or job.recurring or _run(job.argv)
    first_line, _, rest = task.partition("\n")
    # Git takes a line that starts with # for a comment, so an issue's number goes last.
    named = (
        f"{first_line.strip()} ({job.ticket})"
        if job.issue
        else ": ".join(filter(None, [job.ticket, first_line.strip()]))
    )
    subject = named or "Apply the job's changes"
    short = textwrap.shorten(subject[: 4 * SUBJECT_WIDTH], SUBJECT_WIDTH, placeholder="...")
    return inert(short), inert(bounded(rest.strip() if short == subject else task, LONGEST_BODY))


def _run(argv: list[str] | None) -> str:
    """Names the program alone, since its arguments were never meant for git's history."""
    return f"Run {shlex.quote(argv[0].rpartition('/')[2])}" if argv else ""
