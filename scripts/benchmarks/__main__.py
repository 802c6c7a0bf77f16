import importlib
import os
import pkgutil
import platform

import click

import benchmarks
from benchmarks.rig import BENCHMARKS

for module in pkgutil.iter_modules(benchmarks.__path__):
    if module.name != "__main__":
        importlib.import_module(f"benchmarks.{module.name}")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them."""
    print(f"{os.cpu_count()} CPUs, Python {platform.python_version()}")
    for name in names or BENCHMARKS:
        for row in BENCHMARKS[name]():
            print(f"{row.work:<52}{row.ours:<20}{row.ratio:<8}{row.beside}".rstrip(), flush=True)


main(prog_name="scripts/bench")
