import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import click

from chaotic.checker import check
from chaotic.run import run
from tests.support import disk

EXAMPLES = 10
INSIDE = "CHAOS_HAS_ITS_OWN_MOUNTS"


@click.command(context_settings={"show_default": True})
@click.option("--jobs", default=2000, type=click.IntRange(1))
@click.option("--faults", default=300, type=click.IntRange(0))
@click.option(
    "--power-cuts",
    type=click.IntRange(0),
    help="How many of the faults are power cuts.  [default: a tenth]",
)
@click.option("--seed", default=1, help="Fixes the jobs and the order of faults, not their timing.")
@click.option(
    "--keep",
    type=click.Path(path_type=Path, resolve_path=True),
    help="A new folder in which to leave the log, the journals, the remote and all that was seen.",
)
def main(jobs: int, faults: int, power_cuts: int | None, seed: int, keep: Path | None) -> None:
    """Run mixed jobs under random faults. Exit 1 if a promise was broken."""
    if keep and keep.exists():
        raise click.BadParameter(f"{keep} exists already", param_hint="--keep")
    if power_cuts is None:
        power_cuts = faults // 10
    if power_cuts > faults:
        raise click.BadParameter("there are fewer faults than that", param_hint="--power-cuts")
    _enter_own_mounts()
    began = time.monotonic()
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="chaos-") as name:
        (folder := Path(name)).mkdir(parents=True, exist_ok=True)
        seen, struck = run(folder, seed, jobs, faults, power_cuts)
        (folder / "seen.json").write_text(json.dumps(vars(seen)))
    attempts = [attempt for job in seen.jobs.values() for attempt in job["attempts"]]
    print(f"Seed {seed}, {time.monotonic() - began:.0f} s")
    _tally("faults", struck)
    _tally("jobs", Counter(job["state"] for job in seen.jobs.values()))
    _tally("attempts", Counter(attempt["error_kind"] or "no error" for attempt in attempts))
    findings = check(seen)
    for promise, found in findings.items():
        print(f"{len(found):6} {promise}", *found[:EXAMPLES], sep="\n         ")
    sys.exit(any(findings.values()))


def _enter_own_mounts() -> None:
    """Starts again in a mount namespace, so that even a run that is killed leaves no mount."""
    if not disk.is_available():
        raise click.UsageError("Power cuts need root, a loop device and mkfs.ext4.")
    if missing := [name for name in ("bwrap", "redis-server") if not shutil.which(name)]:
        raise click.UsageError(f"Install {' and '.join(missing)} first.")
    if INSIDE not in os.environ:
        os.execvpe("unshare", ["unshare", "--mount", *sys.orig_argv], os.environ | {INSIDE: "1"})


def _tally(what: str, counts: Counter[str]) -> None:
    print(f"{counts.total():6} {what}")
    for name, count in sorted(counts.items()):
        print(f"{count:12} {name}")


main(prog_name="scripts/chaos")
