"""Shell completion consists of a script, and of the values that it offers for jobs and repos.

A completer offers nothing where it meets an error, since a message would garble the command line.
"""

from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

from executor.cli.app import App
from executor.cli.output import brief
from executor.model.errors import InputError
from executor.queue import open_queue
from executor.queue.protocol import QueueError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

PROGRAMS = ("executor", "executor-ctl")
NEWEST = 200


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the completion script for both commands.

    In ~/.bashrc: eval "$(executor-ctl completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    for name in PROGRAMS:
        variable = f"_{name.upper().replace('-', '_')}_COMPLETE"
        click.echo(script(context.find_root().command, {}, name, variable).source())


def job_ids(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
    """Offers the ids of the newest jobs, each with its state and subject."""
    from click.shell_completion import CompletionItem

    from executor.model.headlines import title_of

    with suppress(InputError, QueueError, OSError):
        with closing(open_queue(_app(context).settings)) as queue:
            records = queue.jobs(limit=NEWEST)
        return [
            CompletionItem(str(each.id), help=f"{each.state} {brief(title_of(each), 50)}")
            for each in reversed(records)
            if str(each.id).startswith(typed)
        ]
    return []


def batches(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Offers the names of the newest batches."""
    with suppress(InputError, QueueError, OSError):
        with closing(open_queue(_app(context).settings)) as queue:
            found = queue.batches(NEWEST)
        return [each.name for each in reversed(found) if each.name.startswith(typed)]
    return []


def repositories(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
    """Offers the names in the settings, or folders where none of them fits."""
    from click.shell_completion import CompletionItem

    names: list[str] = []
    with suppress(InputError, OSError):
        names = [name for name in _app(context).settings.repos if name.startswith(typed)]
    return list(map(CompletionItem, names)) or [CompletionItem(typed, type="dir")]


def _app(context: click.Context) -> App:
    """Builds the `App`. While completing, click parses the group's options but does not run it."""
    options = context.find_root().params
    return App(options.get("config"), options.get("home"))
