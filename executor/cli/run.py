"""`executor run`."""

import sys
from functools import partial

import click

from executor.cli.app import App, pass_app
from executor.cli.params import POSITIVE


@click.command()
@click.option("--slots", type=POSITIVE, help="Attempts at once. By default the number of CPUs.")
@click.option("--once", is_flag=True, help="Exit when nothing is ready for this host.")
@click.option("--max-jobs", type=POSITIVE, help="Claim no more than this many, then exit.")
@click.option("--on-demand", is_flag=True, hidden=True)
@pass_app
def run(app: App, slots: int | None, once: bool, max_jobs: int | None, on_demand: bool) -> None:
    """Run the supervisor in the foreground."""
    from executor.supervisor.service import supervise

    # The supervisor loads its settings in a child, to keep the validator out of every fork.
    load = partial(app.load_settings, slots=slots)
    sys.exit(supervise(load, once=once, max_jobs=max_jobs, on_demand=on_demand))
