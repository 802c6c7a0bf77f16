"""Prompts: packaged templates that a repository may override.

A template is rendered once, so text from a ticket, a review or a log is only ever a value in it.
"""

from collections.abc import Callable, Mapping

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull_text import fenced
from executor.model.quantities import format_duration

OVERRIDES = ".executor/prompts"
PACKAGED = jinja2.PackageLoader("executor.agents")


def render(name: str, values: Mapping[str, object], read: Callable[[str], str | None]) -> str:
    """`read` gives a file of the repository. An override can extend `packaged/<its name>`."""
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
