"""Both commands share their global options, their client, and the exit code for each error.

A command's module is imported only when it is called, so that each starts quickly.
"""

import gc
import os
import pkgutil
import signal
import sys
from collections import Counter, UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from executor import __version__
from executor.cli.output import discard_stdout, say
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import supervisor_pid
from executor.model.errors import InputError
from executor.queue.protocol import QueueError, TokenRefused

if TYPE_CHECKING:
    from executor.client.client import Client

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_NO_SUPERVISOR = 3
EXIT_TOKEN_REFUSED = 77
EXIT_TIMEOUT = 124


def exit_code_for(signal_number: int) -> int:
    """Returns the code by which a shell reports that this signal ended a program."""
    return 128 + signal_number


@dataclass
class App:
    """Holds the global options. Nothing is read or opened until a command asks for it."""

    config_flag: Path | None
    home_flag: Path | None

    def load_settings(self, **flags: Any) -> Settings:
        """Reads the settings afresh. Flags override them, unless they are None."""
        from executor.config.load import load_settings

        return load_settings(self.config_flag, home=self.home_flag, **flags)

    @cached_property
    def settings(self) -> Settings:
        return self.load_settings()

    @cached_property
    def home(self) -> Home:
        """Returns the home. If the settings are bad, it is the default one, if a supervisor runs.

        A mistake in the settings must not cut the operator off from a running supervisor.
        """
        try:
            return Home(self.settings.home)
        except InputError:
            likely = Home(App(Path(os.devnull), self.home_flag).settings.home)
            if supervisor_pid(likely) is None:
                raise
            return likely

    def argv_for(self, module: str) -> list[str]:
        """Returns the start of a command line that runs one of our programs on this same home."""
        config = ["--config", str(self.settings.file)] if self.settings.file else []
        # -P: a folder named `executor` in the user's directory must not stand in for this package.
        python = [sys.executable, "-P", "-m", f"executor.cli.{module}"]
        return [*python, *config, "--home", str(self.settings.home)]

    @cached_property
    def client(self) -> "Client":
        """Returns the client, which is closed when the command ends."""
        from executor.client.client import Client

        return click.get_current_context().with_resource(Client(self.settings, _tell_outage))


pass_app = click.make_pass_decorator(App)


class _Commands(UserDict[str, Any]):
    """Maps each name to "module:function", and imports only the command that is looked up."""

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.data[name]}")


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            _refuse_repeats(ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with exiting_on_errors():
            return super().invoke(ctx)


def _refuse_repeats(context: click.Context, args: list[str]) -> None:
    """Refuses a one-value option that is given twice, of which click would keep only the last."""
    command = context.command
    try:
        _, rest, given = command.make_parser(context).parse_args(list(args))
    except click.UsageError:  # The true parse comes next, and reports it.
        return
    for option, count in Counter(given).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            context.fail(f"{option.opts[-1]} takes one value, and is given {count} times.")
    if (
        isinstance(command, click.Group)
        and rest
        and (inner := command.get_command(context, rest[0]))
    ):
        _refuse_repeats(click.Context(inner, context, rest[0], **inner.context_settings), rest[1:])


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """Turns the errors that a user can cause or meet into a message and an exit code."""
    try:
        yield
    except TokenRefused as error:
        _fail(error, EXIT_TOKEN_REFUSED)
    except InputError as error:
        _fail(error, EXIT_BAD_INPUT)
    except BrokenPipeError:
        discard_stdout()  # Python flushes it once more on its way out, and would complain.
        sys.exit(exit_code_for(signal.SIGPIPE))
    except (QueueError, OSError) as error:
        _fail(error, EXIT_FAILED)
    except KeyboardInterrupt:
        sys.exit(exit_code_for(signal.SIGINT))
    finally:
        gc.freeze()  # This skips the garbage collection at exit, which only costs time.


def _tell_outage(error: QueueError) -> None:
    say(f"{str(error).rstrip('.')}. Still trying.")


def _fail(error: Exception, code: int) -> NoReturn:
    say(f"Error: {error}")
    sys.exit(code)


def program(name: str, summary: str, places: Mapping[str, str]) -> click.Group:
    """Builds a program from its commands, each given as "module:function" below this package."""
    path = click.Path(path_type=Path, readable=False)
    style = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

    @click.group(name, cls=_Group, help=summary, context_settings=style)
    @click.option("--config", type=path, metavar="FILE", help="The settings file.")
    @click.option("--home", type=path, metavar="DIR", help="Where the queue, mirrors and logs lie.")
    @click.version_option(__version__, prog_name=name)
    @click.pass_context
    def group(context: click.Context, config: Path | None, home: Path | None) -> None:
        context.obj = App(config, home)

    group.commands = _Commands(places)
    return group
