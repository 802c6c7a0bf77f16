"""`executor`: the host's command."""

import sys
from functools import partial

import click

from executor.cli.app import App, pass_app, program
from executor.cli.doctor import doctor
from executor.cli.execute import execute
from executor.cli.init import init
from executor.cli.install import install_service
from executor.cli.move import move_queue
from executor.cli.params import POSITIVE
from executor.cli.serve import serve
from executor.cli.tokens import token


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


main = program(
    "executor",
    "Run unattended jobs against git repositories.",
    [run, execute, init, doctor, move_queue, install_service, serve, token],
)

if __name__ == "__main__":
    main()
