"""What both commands share: their options, the way to the queue, and how errors end them."""

import gc
import os
import pkgutil
import signal
import sys
from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import click

from executor import __version__
from executor.cli.output import discard_stdout, say
from executor.config.home import Home
from executor.config.load import load_settings
from executor.config.settings import Settings
from executor.host.control import supervisor_pid
from executor.model.errors import InputError
from executor.queue import open_queue
from executor.queue.protocol import Queue, QueueError, TokenRefused

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_NO_SUPERVISOR = 3
EXIT_TOKEN_REFUSED = 77
EXIT_TIMEOUT = 124


def exit_code_for(signal_number: int) -> int:
    return 128 + signal_number


@dataclass
class App:
    """Nothing is read or opened until a command asks for it."""

    config_flag: Path | None
    home_flag: Path | None

    def load_settings(self, **flags: Any) -> Settings:
        return load_settings(self.config_flag, home=self.home_flag, **flags)

    @cached_property
    def settings(self) -> Settings:
        return self.load_settings()

    @cached_property
    def home(self) -> Home:
        """A slip in the settings must not cut the operator off from a running supervisor."""
        try:
            return Home(self.settings.home)
        except InputError:
            likely = Home(load_settings(Path(os.devnull), home=self.home_flag).home)
            if supervisor_pid(likely) is None:
                raise
            return likely

    def argv_for(self, module: str) -> list[str]:
        """The start of a command line that runs one of our programs on this same home."""
        config = ["--config", str(self.settings.file)] if self.settings.file else []
        # -P: a folder named `executor` in the user's directory must not stand in for this package.
        python = [sys.executable, "-P", "-m", f"executor.cli.{module}"]
        return [*python, *config, "--home", str(self.settings.home)]

    @cached_property
    def queue(self) -> Queue:
        queue = open_queue(self.settings)
        click.get_current_context().call_on_close(queue.close)
        return queue


pass_app = click.make_pass_decorator(App)


class _Commands(UserDict[str, Any]):
    """Holds "module:function" for each, and imports only the one that is called for."""

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.data[name]}")


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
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
            gc.freeze()  # The collections at exit would only go through what is about to vanish.


def _fail(error: Exception, code: int) -> NoReturn:
    say(f"Error: {error}")
    sys.exit(code)


def program(name: str, summary: str, places: Mapping[str, str]) -> click.Group:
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
