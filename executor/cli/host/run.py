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
) -> None:
    """Run the supervisor in the foreground."""
    load = partial(app.load_settings, slots=slots)
    if rehearse is not None:
        from executor.supervisor import successor

        successor.rehearse(rehearse, load())
        return
    from executor.process.fork import begin_in_child

    # A child loads the settings, so that the validator is not in the memory that every job forks.
    # Meanwhile this process imports the supervisor.
    loaded = begin_in_child(load) if take_over is None else load
    from executor.supervisor.main import resume, supervise
    from executor.supervisor.supervisor import Mode

    mode = Mode.ONCE if once else Mode.ON_DEMAND if on_demand else Mode.SERVICE
    if take_over is not None:
        sys.exit(resume(take_over, load, mode))
    sys.exit(supervise(loaded(), load, mode, max_jobs))
