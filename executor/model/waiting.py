"""What a job that is ready waits for, which only the hosts can tell."""

import re
from dataclasses import replace

from executor.model.exchange import HostRecord
from executor.model.job import Job, JobType, lacking
from executor.model.outcome import JobRecord

FREE_SLOT = "a free slot"
NO_SUPERVISOR = "a supervisor: start one with `executor run`"
# A host looks into these only once it has a slot for a job that needs them.
PROBED = ("agent:", "sandbox")
FAULT_WORDS = {"git": r"wait for git\b", "sandbox": r"(?i)sandbox|bubblewrap|bwrap"}


def explained(record: JobRecord, hosts: list[HostRecord]) -> JobRecord:
    if not record.ready:
        return record
    obstacles = [_obstacle(record.job, host) for host in hosts if host.is_present]
    reason = min(obstacles)[1] if obstacles else NO_SUPERVISOR
    if reason == FREE_SLOT and record.job.type is JobType.FOLLOW:
        return record  # It is about to look again at what it waits for.
    return replace(record, waiting_for=reason)


def _obstacle(job: Job, host: HostRecord) -> tuple[int, str]:
    """With its rank: the host that is closest to taking the job speaks for all."""
    missing = sorted(lacking(job.needs, host.offers))
    faults = [fault for fault in host.faults if _bears_on(fault, missing)]
    if never := [need for need in missing if need.startswith(("repo:", "label:", "type:"))]:
        return 5, _a_host_with(never)
    if host.state not in ("running", "paused"):
        return 4, f"a supervisor: the one on {host.name} is {host.state}"
    if faults:
        return 3, f"{host.name}: {' '.join(faults)}"
    if host.state == "paused":
        return 1, f"`executor-ctl unpause` on {host.name}"
    if len(host.running) >= host.slots:
        missing = [need for need in missing if not need.startswith(PROBED)]
    return (2, _a_host_with(missing)) if missing else (0, FREE_SLOT)


def _bears_on(fault: str, missing: list[str]) -> bool:
    agents = [re.escape(need[6:]) for need in missing if need.startswith("agent:")]
    patterns = [
        "^No job is claimed",
        *(f"^(Jobs for {agent} wait|{agent} is paused)" for agent in agents),
        *(FAULT_WORDS[need] for need in missing if need in FAULT_WORDS),
    ]
    return any(re.search(pattern, fault) for pattern in patterns)


def _a_host_with(needs: list[str]) -> str:
    named = any(need.startswith("repo:") for need in needs)
    return f"a host with {', '.join(needs)}" + named * ": add it to [repos] in a host's settings"
