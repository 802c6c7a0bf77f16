"""This module fits the settings to the host, at the start and again at each reload."""

import logging
import resource
from dataclasses import replace
from pathlib import Path

from executor.config.settings import Settings
from executor.process import cgroup

log = logging.getLogger(__name__)

DESCRIPTORS_PER_SLOT = 4
# Besides those of the slots: how many descriptors are asked for, and how few will do.
OTHER_DESCRIPTORS, FEWEST_OTHER_DESCRIPTORS = 200, 64


def fit_to_host(settings: Settings, cgroups: Path | None) -> Settings:
    """Raises the limit on descriptors for the slots, and warns of settings that have no effect.

    Returns the settings with no more slots than the hard limit can serve.
    """
    if missing := cgroup.unenforceable(cgroups, settings):
        log.warning(
            "the %s limits are not in force: they need a cgroup v2 delegated with those "
            "controllers, as by `executor install-service`",
            ", ".join(missing),
        )
    if settings.queue and (settings.notify or settings.metrics):
        log.warning("notify and metrics do nothing on a host with a queue: its server has both")
    # Every job inherits the limit, so it is raised no further than is needed.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = DESCRIPTORS_PER_SLOT * settings.slots + OTHER_DESCRIPTORS
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, needed), hard), hard))
    most = max(1, (hard - FEWEST_OTHER_DESCRIPTORS) // DESCRIPTORS_PER_SLOT)
    if settings.slots > most:
        log.warning("using only %d slots: raise the limit on open files (ulimit -Hn)", most)
    return replace(settings, slots=min(settings.slots, most))
