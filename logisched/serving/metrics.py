"""Services' figures for Prometheus, read from what the replicas write to the state folder."""

from collections.abc import Iterator
from itertools import accumulate

from logisched.client.client import Client
from logisched.model.errors import extra
from logisched.serving.protocol import LATENCY_BUCKETS
from logisched.serving.service import statuses

with extra("serving"):
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.registry import Collector

_BOUNDS = (*map(str, LATENCY_BUCKETS), "+Inf")


class ServiceCollector(Collector):
    """Series are by slot, not by job, so their number does not grow as replicas are replaced."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def collect(self) -> Iterator[Metric]:
        """The figures of each of this user's services."""
        ready = GaugeMetricFamily(
            "logisched_service_replicas_ready", "Replicas that take calls.", labels=["service"]
        )
        wanted = GaugeMetricFamily(
            "logisched_service_replicas_wanted", "Replicas asked for.", labels=["service"]
        )
        requests = CounterMetricFamily(
            "logisched_service_requests",
            "Requests that reached a replica. Each input of an answered batch is one.",
            labels=["service", "slot", "outcome"],
        )
        latency = HistogramMetricFamily(
            "logisched_service_latency_seconds",
            "Time that a replica took to answer a call or a batch.",
            labels=["service", "slot"],
        )
        for status in statuses(self._client):
            ready.add_metric([status.name], status.ready)
            wanted.add_metric([status.name], status.wanted)
            for replica in status.replicas:
                labels, traffic = [status.name, str(replica.slot)], replica.traffic
                for outcome, count in traffic.requests.items():
                    requests.add_metric([*labels, outcome.value], count)
                buckets = list(zip(_BOUNDS, accumulate(traffic.latencies), strict=True))
                latency.add_metric(labels, buckets, traffic.seconds)
        yield from (family for family in (ready, wanted, requests, latency) if family.samples)
