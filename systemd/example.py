"""This is the installation for which the units in this folder are written."""

from pathlib import Path

from executor.host.systemd.units import Installation

EXAMPLE = Installation(
    programs=Path("/opt/executor/bin"),
    path="/opt/executor/bin:/usr/local/bin:/usr/bin:/bin",
    home=Path("/var/lib/executor"),
    config=None,
    run_as="executor",
)
