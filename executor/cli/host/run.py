"""This module parses `executor run`, for `start.py`."""

import click

from executor.cli.app import App, pass_app
from executor.cli.host.start import Options
from executor.cli.params import POSITIVE


@click.command()
@click.option("--slots", type=POSITIVE, help="Attempts at once. By default the number of CPUs.")
@click.option("--once", is_flag=True, help="Exit when nothing is ready for this host.")
@click.option("--max-jobs", type=POSITIVE, help="Claim no more than this many, then exit.")
@click.option("--on-demand", is_flag=True, hidden=True)
# The version before this one gives these two in a restart, each with a descriptor of its handover.
@click.option("--rehearse", type=int, hidden=True)
@click.option("--take-over", type=int, hidden=True)
@pass_app
def run(
    app: App,
    *,
    slots: int | None,
    once: bool,
    max_jobs: int | None,
    on_demand: bool,
    rehearse: int | None,
    take_over: int | None,
) -> Options | None:
    """Run the supervisor in the foreground."""
    settings = app.load_settings(slots=slots) if take_over is None else None
    if settings and rehearse is not None:
        from executor.supervisor import successor

        successor.rehearse(rehearse, settings)
        return None
    places = app.config_flag, app.home_flag
    return Options(*places, slots, once, on_demand, max_jobs, take_over, settings)
