"""This module starts the supervisor for `executor run`.

Every job forks this process. So a child parses the options and loads the settings, and neither
click nor the validator is ever in this one's memory. Meanwhile it imports the supervisor.
"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from executor.config.settings import Settings


class Options(NamedTuple):
    """Holds what `executor run` was given."""

    config: Path | None
    home: Path | None
    slots: int | None
    once: bool
    on_demand: bool
    max_jobs: int | None
    take_over: int | None
    settings: "Settings | None"  # None in a restart, whose handover has them.


def start() -> int:
    """Runs the supervisor to its end, and returns the exit code."""
    try:
        return _supervise()
    except (Exception, KeyboardInterrupt):
        from executor.cli.app import exiting_on_errors

        with exiting_on_errors():
            raise


def _supervise() -> int:
    from executor.process.fork import begin_in_child

    parsed = begin_in_child(_parse)
    from executor.supervisor.main import resume, supervise
    from executor.supervisor.supervisor import Mode

    if isinstance(options := parsed(), int):
        return options
    load = partial(_load_settings, options)
    mode = Mode.ONCE if options.once else Mode.ON_DEMAND if options.on_demand else Mode.SERVICE
    if options.take_over is not None:
        return resume(options.take_over, load, mode)
    assert options.settings
    return supervise(options.settings, load, mode, options.max_jobs)


def _parse() -> Options | int:
    """Returns the options, or the exit code once the help or an error has been printed."""
    from executor.cli.host.commands import group

    found: list[Options] = []
    group.result_callback()(lambda options, **_: found.append(options))
    try:
        group()
    except SystemExit as ending:
        sys.stdout.flush()
        if not found:
            return int(ending.code or 0)
    return found[0]


def _load_settings(options: Options) -> "Settings":
    """Reads the settings again. The supervisor calls this only in a child."""
    from executor.config.load import load_settings

    return load_settings(options.config, home=options.home, slots=options.slots)
