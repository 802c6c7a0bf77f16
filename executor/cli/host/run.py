"""`executor run` starts the supervisor. It forks for every job, so this module imports little."""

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
    from executor.process.fork import begin_in_child

    # A child loads the settings, so that the validator is not in the memory that every job forks.
    # Meanwhile this process imports the supervisor.
    load = partial(app.load_settings, slots=slots)
    loaded = begin_in_child(load)
    from executor.supervisor.main import supervise
    from executor.supervisor.supervisor import Mode

    if not once:
        import executor.supervisor.children  # noqa: F401

    mode = Mode.ONCE if once else Mode.ON_DEMAND if on_demand else Mode.SERVICE
    sys.exit(supervise(loaded(), load, mode, max_jobs))
