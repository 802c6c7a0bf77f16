"""These parameter types and options are shared by several commands."""

from collections.abc import Callable
from functools import partial, wraps

import click

from executor.cli import completion
from executor.model.fields import MAX_INTEGER, MAX_PROMPT, filled, integer, trimmed
from executor.model.quantities import parse_delay, parse_duration


def _parsed(name: str, parse: Callable[[str], object]) -> Callable[[str], object]:
    """Makes a click type from a function that raises `ValueError` for bad text."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    convert.__name__ = name  # Click shows it in the help.
    return convert


def number_or_text(text: str) -> int | str:
    """Returns text of digits as a number, and any other text as it is."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 100 else text


DURATION = _parsed("duration", parse_duration)
DELAY = _parsed("duration", parse_delay)
NOTE = _parsed("text", lambda text: filled(text, MAX_PROMPT))
BATCH = _parsed("name", trimmed)
POSITIVE = _parsed("n", lambda text: integer(number_or_text(text), least=1))
LIMIT = click.IntRange(0, MAX_INTEGER)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
repo_option = click.option(
    "--repo",
    metavar="REPO",
    shell_complete=completion.repositories,
    help="Only this repository's jobs.",
)
batch_option = click.option(
    "--batch", type=BATCH, shell_complete=completion.batches, help="The jobs of this batch."
)
_id_argument = partial(click.argument, type=POSITIVE, shell_complete=completion.job_ids)
job_argument = _id_argument("job_id", metavar="ID")
jobs_argument = _id_argument("job_ids", metavar="ID...", nargs=-1, required=True)


def jobs_or_batch(command: Callable[..., None]) -> Callable[..., None]:
    """Has a command take either the ids of jobs or `--batch`."""

    @_id_argument("job_ids", metavar="[ID...]", nargs=-1)
    @batch_option
    @wraps(command)
    def checked(*args: object, **options: object) -> None:
        if bool(options["job_ids"]) == bool(options["batch"]):
            raise click.UsageError("Give the ids of jobs or --batch, and not both.")
        command(*args, **options)

    return checked
