import importlib
import os
import pkgutil
import platform
from pathlib import Path

import click

import benchmarks
from benchmarks.rig import BENCHMARKS, PROJECTS

for module in pkgutil.iter_modules(benchmarks.__path__):
    if module.name != "__main__":
        importlib.import_module(f"benchmarks.{module.name}")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--project",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A source file in a clone, by its absolute path, for `projects` to edit. Repeats.",
)
def main(names: tuple[str, ...], project: tuple[Path, ...]) -> None:
    """Run the named benchmarks, or all of them."""
    PROJECTS.extend(project)
    print(f"{os.cpu_count()} CPUs, Python {platform.python_version()}")
    for name in names or BENCHMARKS:
        for row in BENCHMARKS[name]():
            print(f"{row.work:<51} {row.ours:<19} {row.ratio:<8} {row.beside}".rstrip(), flush=True)


main(prog_name="scripts/bench")
