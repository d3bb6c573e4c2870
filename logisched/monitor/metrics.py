"""A reading as Prometheus metrics. A figure with nothing behind it has no series, not a zero."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logisched.monitor.capacity import Hardware
from logisched.monitor.figures import WAIT_BUCKETS, Figures
from logisched.monitor.history import Totals
from logisched.monitor.reader import SOURCES, Reading
from logisched.monitor.report import Report

Labels = dict[str, str]
_Gauges = dict[str, tuple[str, Callable[[Figures], float | None]]]

_BY_EVERY_DIMENSION: _Gauges = {
    "queue_wait_p50_seconds": ("Median wait from Eligible", lambda f: f.queue_wait_seconds.p50),
    "queue_wait_p95_seconds": ("P95 wait from Eligible", lambda f: f.queue_wait_seconds.p95),
    "pending_jobs": ("Jobs pending now", lambda f: f.pending),
    "running_jobs": ("Jobs running now", lambda f: f.running),
    "oldest_pending_seconds": ("Longest wait so far", lambda f: f.oldest_pending_seconds),
    "success_ratio": ("Completed among completed and failed jobs", lambda f: f.success_ratio),
    "cost": ("Cost of ended attempts", lambda f: f.cost),
    "cost_per_completed_run": ("Cost per completed job", lambda f: f.cost_per_completed_run),
}
_BY_CLASS: _Gauges = {
    "request_wait_p50_seconds": (
        "Median wait from the first request",
        lambda f: f.wait_from_request_seconds.p50,
    ),
    "request_wait_p95_seconds": (
        "P95 wait from the first request",
        lambda f: f.wait_from_request_seconds.p95,
    ),
    "started_attempts": ("Attempts that started", lambda f: f.started),
    "completed_jobs": ("Jobs that completed", lambda f: f.completed),
    "preemptions": ("Attempts that were preempted", lambda f: f.preemptions),
    "preempted_gpu_seconds": ("GPU time of those attempts", lambda f: f.preempted_gpu_hours * 3600),
    "service_level_ratio": ("Jobs that met their service level", lambda f: f.service_level.ratio),
}


def exposition(families: Iterable[Metric]) -> bytes:
    """Prometheus's text format, without the families that have no samples."""

    class Fixed(Collector):
        def collect(self) -> Iterable[Metric]:
            return (family for family in families if family.samples)

    registry = CollectorRegistry()
    registry.register(Fixed())
    return generate_latest(registry)


def health_metrics(reading: Reading, seconds: float, now: float, fresh: bool) -> Iterator[Metric]:
    """The exporter's own state, as of the scrape."""
    up = {s: fresh and s in reading.read_at and s not in reading.errors for s in SOURCES}
    ages = {source: now - at for source, at in reading.read_at.items()}
    yield _by("exporter_up", "Whether the last read of a source succeeded", "source", up)
    yield _by("exporter_data_age_seconds", "Time since a source last answered", "source", ages)
    yield _single("exporter_refresh_seconds", "How long the last refresh took", seconds)
    yield _single(
        "exporter_skipped_rows", "Unreadable rows in the last refresh", reading.skipped_rows
    )


def counter_metrics(totals: Totals, scope: Labels) -> Iterator[Metric]:
    """What only grows, across restarts too."""
    waits = Metric("logisched_queue_wait_seconds", "Waits from Eligible to Start", "histogram")
    ended = Metric("logisched_ended_attempts", "Attempts that ended, by state", "counter")
    bounds = [*(str(float(bound)) for bound in WAIT_BUCKETS), "+Inf"]
    for (name, job_class, label), value in totals.items():
        labels = {"job_class": job_class, **scope}
        if name == "ended":
            ended.add_sample(f"{ended.name}_total", labels | {"state": label}, value)
        elif name == "wait_seconds":
            counts = [totals.get(("waits", job_class, str(i)), 0) for i in range(len(bounds))]
            for bound, count in zip(bounds, accumulate(counts), strict=True):
                waits.add_sample(f"{waits.name}_bucket", labels | {"le": bound}, count)
            waits.add_sample(f"{waits.name}_count", labels, sum(counts))
            waits.add_sample(f"{waits.name}_sum", labels, value)
    yield from (waits, ended)


def scope_of(report: Report) -> Labels:
    """The label that marks figures which cover only the exporter's own jobs."""
    return {} if report.sees_all_jobs else {"scope": "own_jobs"}


def report_metrics(report: Report) -> Iterator[Metric]:
    """What holds now, or over the window."""
    yield _single(
        "exporter_sees_all_jobs", "0 if Slurm hides other users' jobs", report.sees_all_jobs
    )
    yield _single("window_seconds", "The span of the figures on jobs", report.until - report.since)
    yield _by("service_level_seconds", "A class's promise", "job_class", report.promises_seconds)
    for family in _job_metrics(report):
        family.samples = [s._replace(labels=s.labels | scope_of(report)) for s in family.samples]
        yield family
    if report.hardware:
        yield from _hardware_metrics(report.hardware)


def _job_metrics(report: Report) -> Iterator[Metric]:
    for prefix, label, groups, gauges in (
        ("", "job_class", report.classes, _BY_EVERY_DIMENSION | _BY_CLASS),
        ("partition_", "partition", report.partitions, _BY_EVERY_DIMENSION),
        ("team_", "team", report.teams, _BY_EVERY_DIMENSION),
        ("gpu_type_", "gpu_type", report.gpu_types, _BY_EVERY_DIMENSION),
    ):
        for name, (text, value_of) in gauges.items():
            yield _by(prefix + name, text, label, {k: value_of(f) for k, f in groups.items()})

    classes = report.classes.items()
    failures = {name: figures.failures for name, figures in classes}
    yield _by_two("failed_jobs", "Jobs that failed", "job_class", "cause", failures)
    measured = {name: figures.measured_use_ratio for name, figures in classes}
    yield _by_two("measured_use_ratio", "Used of what was asked", "job_class", "resource", measured)
    kept = {
        name: {"met": figures.service_level.met, "missed": figures.service_level.missed}
        for name, figures in classes
        if name in report.promises_seconds
    }
    yield _by_two("service_level_jobs", "Jobs in time and late", "job_class", "outcome", kept)
    causes = {finding.job_class: {finding.cause: 1} for finding in report.diagnosis}
    yield _by_two("diagnosis", "What a class's long waits point to", "job_class", "cause", causes)
    yield _by("pending_reason_jobs", "Pending jobs by reason", "reason", report.pending_reasons)
    uses = report.utilization.items()
    means = {resource: use.mean_ratio for resource, use in uses}
    yield _by("utilization_mean_ratio", "Mean allocation over the window", "resource", means)
    variances = {resource: use.ratio_variance for resource, use in uses}
    yield _by("utilization_variance", "Variance of that ratio over time", "resource", variances)


def _hardware_metrics(hardware: Hardware) -> Iterator[Metric]:
    text = "Allocated share of the usable capacity, now"
    ratios = {resource: capacity.ratio for resource, capacity in hardware.resources.items()}
    yield _by("utilization_ratio", text, "resource", ratios)
    partitions = {
        name: {resource: capacity.ratio for resource, capacity in resources.items()}
        for name, resources in hardware.partitions.items()
    }
    yield _by_two("partition_utilization_ratio", text, "partition", "resource", partitions)
    types = {name: capacity.ratio for name, capacity in hardware.gpu_types.items()}
    yield _by("gpu_type_utilization_ratio", text, "gpu_type", types)
    amounts = {resource: asdict(capacity) for resource, capacity in hardware.resources.items()}
    yield _by_two("capacity", "GPUs, CPUs and GiB of memory", "resource", "state", amounts)
    if blocks := hardware.fragmentation:
        yield _by("block_free_nodes", "Wholly free nodes", "block", blocks.free_nodes)
        usable = {str(size): nodes for size, nodes in blocks.usable_nodes.items()}
        yield _by("segment_usable_nodes", "Free nodes that form whole segments", "segment", usable)


def _single(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"logisched_{name}", text, value)


def _by(name: str, text: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"logisched_{name}", text, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _by_two(
    name: str, text: str, outer: str, inner: str, values: Mapping[str, Mapping[Any, float | None]]
) -> Metric:
    family = GaugeMetricFamily(f"logisched_{name}", text, labels=[outer, inner])
    for outer_key, inner_values in values.items():
        for inner_key, value in inner_values.items():
            if value is not None:
                family.add_metric([outer_key, inner_key], value)
    return family
