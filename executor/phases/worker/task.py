"""This module writes a worker's task from a packaged template, which a repository may override.

A template is rendered once, so text from a ticket, a review or a log is only ever a value in it.
Such text is first cleared of the host's secrets, and bounded.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.resources import files

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from executor.agents.instructions import Instructions
from executor.attempt.attempt import Attempt
from executor.config.agents import AgentSettings, kind_of
from executor.config.kinds import agent_kinds
from executor.config.policy import POLICY_FILE
from executor.model.errors import AttemptError, ErrorKind
from executor.model.markdown import fenced
from executor.model.quantities import format_duration
from executor.phases.repository import Branch
from executor.process.clock import now

OVERRIDES = ".executor/prompts"
# These are read at import, so that an upgrade on disk cannot reach a running attempt.
PACKAGED = jinja2.DictLoader(
    {
        f.name: f.read_text("utf-8")
        for f in files("executor.jobs").iterdir()
        if f.name.endswith(".md")
    }
)


def render(name: str, values: Mapping[str, object], read: Callable[[str], str | None]) -> str:
    """Renders a template. `read` gives a repository's file, which can extend `packaged/<name>`."""
    overrides = jinja2.FunctionLoader(lambda template: read(f"{OVERRIDES}/{template}"))
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PrefixLoader({"packaged": PACKAGED}), overrides, PACKAGED]
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": format_duration, "fenced": fenced}
    try:
        return environment.get_template(f"{name}.md").render(values).strip() + "\n"
    except (jinja2.TemplateError, RecursionError, TypeError) as error:
        where = getattr(error, "name", None) or f"{name}.md"
        raise AttemptError(ErrorKind.INVALID_POLICY, f"{OVERRIDES}/{where}: {error}") from error


def describe_task(branch: Branch, material: Mapping[str, object], name: str | None = None) -> str:
    """Renders the template of this name, or else that of the job's type."""
    attempt, job, previous = branch.attempt, branch.job, branch.attempt.claim.previous
    earlier = previous.outcome.evidence.verification.checks if previous and previous.outcome else []
    values = {
        "job": job,
        "branch": job.branch,
        "base": branch.base,
        "base_head": branch.base_head,
        "checks": branch.checks,
        "services": [service.name for service in branch.policy.services],
        "failed_checks": [check.name for check in earlier if check.failed],
        "troubled_checks": {
            name: {"failed": failed, "flaky": flaky}
            for name, failed, flaky in attempt.claim.troubled_checks
        },
        "protected": [POLICY_FILE, *branch.policy.protected],
        "time_budget": max(1, round(branch.worker_deadline - now())),
        "result_file": str(attempt.scratch.result),
    }
    return render(name or job.type, values | dict(material), partial(_read, branch))


def instructions(branch: Branch) -> Instructions:
    """Returns the base's set-up, with every built-in agent's instruction files and the job's."""
    name, tables = branch.job.agent or "", branch.attempt.settings.agents
    own = kind_of(name, tables.get(name, AgentSettings()))
    kinds = (kind for each, kind in agent_kinds().items() if kind.built_in or each == own)
    names = [path for kind in kinds for path in kind.instruction_files]
    return Instructions(branch.mirror, branch.base_head, names)


def _read(branch: Branch, path: str) -> str | None:
    content = branch.mirror.read_file(branch.base_head, path)
    return None if content is None else content.decode("utf-8-sig", errors="replace")


CUT = "\n[cut for length]\n"


def keep_ends(text: str, limit: int) -> str:
    """Shortens text by cutting out its middle."""
    half = (limit - len(CUT)) // 2
    return text if len(text) <= limit else text[:half] + CUT + text[-half:]


def quote_within(
    attempt: Attempt,
    texts: Sequence[str],
    budget: int,
    shorten: Callable[[str, int], str] = keep_ends,
) -> list[str]:
    """Fits texts into a budget. Short ones stay whole, and long ones share what is left."""
    # Redacted first, as a secret that was cut in two is no longer recognised.
    quoted = [attempt.secrets.redact(text.replace("\0", "")) for text in texts]
    for done, at in enumerate(sorted(range(len(quoted)), key=lambda at: len(quoted[at]))):
        quoted[at] = shorten(quoted[at], budget // (len(quoted) - done))
        budget -= len(quoted[at])
    return quoted
