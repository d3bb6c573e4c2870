"""Planned against actual use, and unmet demand, for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from logisched.model.errors import InputError, extra
from logisched.planning.control.controller import Round

with extra("planning"):
    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector

_PREFIX = "logisched_control"


class ControlMetrics(Collector):
    """The latest round's figures. After a round that failed, only counters and `up` are left."""

    def __init__(self) -> None:
        self._latest: Round | None = None
        self._unmet_seconds: dict[str, float] = defaultdict(float)

    def record(self, latest: Round | None) -> None:
        """Take in a round, or None for one that failed."""
        if latest:
            elapsed = latest.at - (self._latest or latest).at
            for name, use in latest.services.items():
                self._unmet_seconds[name] += use.unmet_gpus * elapsed
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        latest = self._latest
        yield _gauge("up", "Whether the last round succeeded", latest is not None)
        unmet = CounterMetricFamily(
            f"{_PREFIX}_unmet_gpu_seconds",
            "Measured demand beyond ready replicas",
            labels=["service"],
        )
        for name, seconds in list(self._unmet_seconds.items()):
            unmet.add_metric([name], seconds)
        yield unmet
        if latest is None:
            return
        yield _gauge("last_round_timestamp_seconds", "When it last looked", latest.at)
        yield _gauge("pool_gpus", "Usable GPUs in the pool", latest.pool_gpus)
        yield _gauge("deferred_jobs", "Jobs that wait for the controller", latest.deferred_jobs)
        yield _gauge("batch_planned_gpus", "GPUs planned for batch jobs", latest.batch_planned_gpus)
        yield _gauge("batch_actual_gpus", "GPUs held by batch jobs", latest.batch_actual_gpus)
        for field, meaning in (
            ("planned_gpus", "GPUs planned for the service"),
            ("actual_gpus", "GPUs of its ready replicas"),
            ("demand_gpus", "GPUs that its measured requests need"),
            ("unmet_gpus", "Measured demand beyond its ready replicas"),
        ):
            family = GaugeMetricFamily(f"{_PREFIX}_service_{field}", meaning, labels=["service"])
            for name, use in latest.services.items():
                family.add_metric([name], getattr(use, field))
            yield family

    @contextmanager
    def served(self, host: str, port: int) -> Iterator[int]:
        """Answer scrapes inside the block. Gives the port, which is chosen freely for 0."""
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
        with server:
            try:
                yield server.server_port
            finally:
                server.shutdown()


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, value=value)
