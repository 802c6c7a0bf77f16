"""These options describe one job. `submit` and `exec` share them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from executor import jobs
from executor.cli.completion import batches, job_ids, repositories
from executor.cli.params import number_or_text
from executor.config.text_files import read_text
from executor.model.errors import InputError
from executor.model.fields import MAX_PROMPT
from executor.model.job import Posture

# Each is named after its field, and the job's own validation judges its value.
_OPTIONS = [
    click.option(
        "--type",
        metavar="TYPE",
        help=f"One of {', '.join(jobs.NAMES)}. By default "
        "implement where there is a branch, ticket or prompt, else command.",
    ),
    click.option("--branch", metavar="NAME", help="By default made from the ticket or the id."),
    click.option("--base", metavar="NAME", help="By default the remote's default branch."),
    click.option("--prompt", help="What the worker is to do. It gets this on stdin."),
    click.option("--prompt-file", metavar="FILE", help="Read the prompt from a file; - is stdin."),
    click.option("--agent", metavar="NAME", help="The worker, where no ARGV is given."),
    click.option("--reviewer", metavar="NAME", help="An agent that first reads the change."),
    click.option("--model", metavar="NAME", help="The agent's model."),
    click.option("--posture", metavar="|".join(Posture), help="What the agent may do."),
    click.option(
        "--optional-watcher",
        "optional_watchers",
        metavar="PATTERN",
        multiple=True,
        help="A background task that is not waited for. Repeats.",
    ),
    click.option("--max-cost", type=float, metavar="DOLLARS", help="For all attempts together."),
    click.option("--check", "checks", metavar="COMMAND", multiple=True, help="Must pass. Repeats."),
    click.option(
        "--timeout", metavar="DURATION", help="For each attempt, as in 15m. By default 1h."
    ),
    click.option("--max-attempts", type=int, metavar="N", help="By default 3; 1 for a command."),
    click.option("--priority", type=int, metavar="N", help="Higher runs first. By default 0."),
    click.option("--key", help="Submitting the same key twice gives the same job."),
    click.option(
        "--after",
        metavar="ID|KEY",
        shell_complete=job_ids,
        multiple=True,
        help="Must succeed first. Repeats.",
    ),
    click.option("--not-before", metavar="TIME", help="As in 22:00, 2h or 2030-01-31T22:00Z."),
    click.option("--batch", metavar="NAME", shell_complete=batches, help="The batch to join."),
    click.option("--env", metavar="NAME=VALUE", multiple=True, help="For the worker. Repeats."),
    click.option("--requires", metavar="LABEL", multiple=True, help="A host's label. Repeats."),
    click.option("--expected-head", metavar="SHA", help="Where the branch must be on the remote."),
    click.option("--pr", type=int, metavar="N", help="The pull request to work on."),
    click.option("--until", metavar="green|merged", help="Follow the pull request that far."),
    click.option("--merge-commit", metavar="SHA", help="What reconcile_overlap is to merge."),
    click.option(
        "--stack", is_flag=True, default=None, help="Start from the branch of the job in --after."
    ),
    click.option("--recurring", metavar="NAME", help="Keep one branch for every run of this name."),
    click.option("--scope", help="Advice to the worker on what to keep to. It is not enforced."),
    click.option(
        "--allowed-path",
        "allowed_paths",
        metavar="PATTERN",
        multiple=True,
        help="A change to any other path is refused. Repeats.",
    ),
    click.option(
        "--allow-no-change/--require-change",
        default=None,
        help="Whether it succeeds if nothing needs changing. Over several repositories it does.",
    ),
    click.option(
        "--resumable", is_flag=True, default=None, help="A retry runs ARGV on its earlier output."
    ),
    click.argument("argv", metavar="[-- ARGV...]", nargs=-1),
]


class JobCommand(click.Command):
    """Takes ARGV only after `--`, so that the rest of an unquoted prompt is never run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        if len(argv := ctx.params.get("argv") or []) > after_dashes and not ctx.resilient_parsing:
            advice = "put quotes around a value with spaces, and -- before a command"
            ctx.fail(f"Unexpected argument {argv[0]!r}: {advice}.")
        return rest


def job_options(command: Callable[..., None], *, many: bool = False) -> Callable[..., None]:
    """Adds the options of a job to a command. With `many`, `--repo` and `--ticket` repeat."""
    repeats = " Repeats." if many else ""
    repo = click.option(
        "--repo",
        metavar="REPO",
        multiple=many,
        shell_complete=repositories,
        help=f"A name from the settings, a path or a URL.{repeats}",
    )
    ticket = click.option(
        "--ticket", multiple=many, help=f"The ticket that the work is for, such as ABC-1.{repeats}"
    )
    for option in reversed([repo, ticket, *_OPTIONS]):
        command = option(command)
    return command


batch_options = partial(job_options, many=True)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that the user gave, with repeated ones as lists."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value not in (None, ())
    }


def raw_job(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the job that the options describe, as a job file would hold it."""
    raw = given(options)
    if not raw:
        raise click.UsageError("Describe the job with options, or give a command after --.")
    if "prompt_file" in raw:
        if "prompt" in raw:
            raise InputError("prompt: give --prompt or --prompt-file, not both")
        raw["prompt"] = _read_prompt(raw.pop("prompt_file"))
    if "env" in raw:
        raw["env"] = dict(map(_variable, raw["env"]))
    if "after" in raw:
        raw["after"] = list(map(number_or_text, raw["after"]))
    return raw


def _read_prompt(path: str) -> str:
    try:
        return read_text(path, MAX_PROMPT)
    except InputError as error:
        raise InputError(f"prompt: {error}") from None


def _variable(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"env: {name[:60]!r} has no value: write NAME=VALUE")
    return name, value
