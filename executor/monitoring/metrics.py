"""This module shows the queue to Prometheus.

Every figure is read from the database at each scrape, so all servers of a queue agree. No label
holds anything that a job wrote.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from executor.model.errors import ErrorKind
from executor.model.exchange import HostRecord
from executor.monitoring.events import pauses
from executor.queue.store import counters, hosts
from executor.queue.store.store import Store

HOST_STATES = ("running", "paused", "draining", "stopping", "stopped", "silent")


class QueueMetrics(CollectorRegistry):
    """Is a registry that reads the queue's metrics from the store, and holds no others."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    def collect(self) -> Iterator[Metric]:
        self._catch_up()
        with self._store.transaction(write=False) as tx:
            jobs = {state.value: count for state, count in counters.counts(tx).items()}
            age, known, totals = counters.oldest_ready_age(tx), hosts.hosts(tx), counters.totals(tx)
        yield _gauges("executor_jobs", "Jobs that the queue keeps.", "state", jobs)
        yield GaugeMetricFamily(
            "executor_oldest_ready_job_age_seconds", "Of the jobs that wait only for a host.", age
        )
        yield from _of_hosts(known)
        yield from _of_attempts(totals)

    def _catch_up(self) -> None:
        """Adds newly ended attempts to the totals. With none, it takes no write lock."""
        with self._store.transaction(write=False) as tx:
            behind = counters.is_behind(tx)
        if behind:
            with self._store.transaction(write=True) as tx:
                counters.catch_up(tx)


def _of_hosts(known: list[HostRecord]) -> Iterator[Metric]:
    present = [host for host in known if host.is_present]
    states = {state: sum(host.state == state for host in known) for state in HOST_STATES}
    running, slots = sum(len(host.running) for host in known), sum(host.slots for host in present)
    paused = Counter(pause.agent for pause in pauses(present))
    yield _gauges("executor_hosts", "Hosts that the queue has heard from.", "state", states)
    yield GaugeMetricFamily("executor_slots", "Slots of the hosts that are present.", slots)
    yield GaugeMetricFamily("executor_running_attempts", "Attempts that hold a lease.", running)
    yield _gauges("executor_paused_agents", "Hosts on which an agent is paused.", "agent", paused)


def _of_attempts(totals: counters.Totals) -> Iterator[Metric]:
    ended = CounterMetricFamily("executor_attempts", "Attempts that ended.", labels=["error_kind"])
    seen = (label for name, label in totals if name == "attempts")  # A newer host has more kinds.
    for kind in dict.fromkeys(["none", *map(str, ErrorKind), *seen]):
        ended.add_metric([kind], totals["attempts", kind])
    yield ended
    yield HistogramMetricFamily(
        "executor_attempt_duration_seconds",
        "From the claim to the report.",
        buckets=[(floatToGoString(b), totals["within", str(b)]) for b in counters.DURATION_BOUNDS],  # type: ignore[no-untyped-call]
        sum_value=totals["seconds", ""],
    )
    yield CounterMetricFamily("executor_cost_dollars", "What agents spent.", totals["cost", ""])


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
