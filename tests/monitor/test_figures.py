import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logisched.model.site import Site
from logisched.monitor import analyze
from logisched.monitor.figures import Percentiles, ServiceLevel
from tests.monitor.helpers import T0, job, tag

HOUR = 3600


def test_the_wait_runs_from_eligible():
    report = analyze([job(1, eligible=10 * HOUR, start=10 * HOUR + 300, end=11 * HOUR)])
    assert report.overall.queue_wait_seconds == Percentiles(300, 300)
    assert {bound: n for bound, n in report.queue_wait_histogram.items() if n} == {"300": 1}


@settings(max_examples=25)
@given(st.lists(st.integers(0, 10**5), min_size=1, max_size=70))
def test_percentiles_are_by_nearest_rank(waits):
    report = analyze(job(n, start=wait, end=wait + 1) for n, wait in enumerate(waits))
    expected = [sorted(waits)[math.ceil(rank * len(waits) / 100) - 1] for rank in (50, 95)]
    assert report.classes["other"].queue_wait_seconds == Percentiles(*expected)
    assert sum(report.queue_wait_histogram.values()) == len(waits)


@pytest.mark.parametrize("records", [[], [job(1, "CANCELLED", end=50)]])
def test_no_samples_means_no_value(records):
    figures = analyze(records).overall
    assert figures.started == 0
    assert figures.queue_wait_seconds == Percentiles(None, None)
    assert figures.success_ratio is figures.cost is figures.oldest_pending_seconds is None


def test_pending_jobs_count_once_and_only_eligible_ones_age():
    records = [
        job("1_[0-99]", "PENDING", submit=400, count=100, partition="a,b", reason="Priority"),
        job(2, "PENDING", reason="JobHeldUser", partition="a"),
        job(3, "PENDING", eligible=9000, reason="BeginTime", partition="a"),
    ]
    report = analyze(records, until=T0 + 1000)
    assert {name: figures.pending for name, figures in report.partitions.items()} == {"a": 102}
    assert report.overall.oldest_pending_seconds == 600
    assert report.pending_reasons == {"deferred": 1, "held": 1, "priority": 100}


def test_jobs_are_classed_by_tag_then_qos_then_partition():
    records = [
        job(1, start=1, end=2, qos="training", comment=tag("routing") + " a note"),
        job(2, start=1, end=2, qos="vision", partition="research"),
        job(3, start=1, end=2, qos="normal", partition="production-cpu"),
        job(4, start=1, end=2, qos="normal", partition="production"),  # eta's and vision's
    ]
    assert list(analyze(records).classes) == ["dispatch", "other", "routing", "vision"]


def test_a_preempted_job_is_one_success_at_the_cost_of_both_attempts():
    records = [
        job(1, "COMPLETED", submit=HOUR, start=2 * HOUR, end=4 * HOUR, gpus=4),
        job(1, "PREEMPTED", start=0, end=HOUR, gpus=4),
        job(2, "TIMEOUT", start=0, end=HOUR, gpus=1),
        job(3, "CANCELLED", end=5, gpus=64),
    ]
    figures = analyze(records, Site(costs={"gpu_hour": 2})).overall
    assert (figures.completed, figures.failures, figures.cancelled) == (1, {"timeout": 1}, 1)
    assert (figures.success_ratio, figures.preemptions, figures.preempted_gpu_hours) == (0.5, 1, 4)
    assert figures.cost_per_completed_run == 2 * (4 + 8 + 1)
    assert figures.wait_from_request_seconds.p95 == 0  # a restart is no first start


def test_the_narrowest_rate_holds():
    costs = {
        "gpu_hour": 1,
        "cpu_hour": 0.5,
        "clusters": {"cloud": {"gpu_hour": 10, "node_hour": 7}},
        "partitions": {"fast": {"gpu_hour": 100}},
        "gpu_types": {"h100": {"gpu_hour": 1000}},
    }
    places = [{}, {"cluster": "cloud"}, {"partition": "fast"}]
    places.append({"partition": "fast", "gpu_type": "h100"})
    records = [
        job(n, start=0, end=HOUR, gpus=1, account=str(n), **place) for n, place in enumerate(places)
    ]
    teams = analyze(records, Site(costs=costs)).teams
    assert [figures.cost for figures in teams.values()] == [1.5, 17.5, 100.5, 1000.5]


@pytest.mark.parametrize(
    ("record", "met", "missed"),
    [
        (job(1, start=10, end=90), 1, 0),
        (job(1, start=10, end=91), 0, 1),
        (job(1, "FAILED", start=1, end=2), 0, 1),
        (job(1, "PENDING", submit=100), 0, 1),
        (job(1, "RUNNING", start=1), 0, 1),
        (job(1, "PENDING", submit=150), 0, 0),
        (job(1, "CANCELLED", end=20), 0, 0),
        (job(1, "CANCELLED", end=120), 0, 1),
        (job(1, submit=80, start=81, end=95, comment=tag("dispatch")), 0, 1),
    ],
)
def test_dispatch_results_are_due_within_90_seconds(record, met, missed):
    report = analyze([record._replace(qos="dispatch")], until=T0 + 200)
    level = report.classes["dispatch"].service_level
    assert (level.met, level.missed) == (met, missed)


def test_a_replaced_job_is_one_job_that_waited_since_its_first_request():
    records = [
        job(1, "CANCELLED", end=60, comment=tag("dispatch")),
        job(2, submit=60, start=65, end=70, comment=tag("dispatch")),
        job(3, "FAILED", submit=60, start=65, end=65, exit_code=73, comment=tag("dispatch")),
    ]
    figures = analyze(records).classes["dispatch"]
    assert (figures.queue_wait_seconds.p50, figures.wait_from_request_seconds.p50) == (5, 65)
    assert (figures.completed, figures.cancelled, figures.failed) == (1, 0, 0)
    assert figures.service_level == ServiceLevel(1, 0, 1)


def test_a_job_cancelled_after_a_requeue_was_not_replaced():
    attempts = [job(1, "PREEMPTED", start=0, end=9), job(1, "CANCELLED", submit=9, end=20)]
    figures = analyze(attempt._replace(comment=tag("fill")) for attempt in attempts).overall
    assert (figures.cancelled, figures.failed, figures.preemptions) == (1, 0, 1)


def test_a_window_sees_jobs_as_they_stood_at_its_end():
    records = [job(1, start=5, end=50), job(2, start=150, end=500), job(3, start=300, end=400)]
    figures = analyze(records, since=T0 + 100, until=T0 + 200).overall
    assert (figures.started, figures.running, figures.pending, figures.completed) == (1, 1, 1, 0)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 60), st.integers(1, 8)), min_size=1))
def test_utilization_agrees_with_counting_each_second(runs):
    records = [job(n, start=at, end=at + s, gpus=gpus) for n, (at, s, gpus) in enumerate(runs)]
    levels = [sum(g for at, s, g in runs if at <= second < at + s) for second in range(120)]
    use = analyze(records, since=T0, until=T0 + 120, capacity={"gpu": 10}).utilization["gpu"]
    mean = sum(levels) / 120
    assert use.series == pytest.approx(levels)
    assert (use.mean_ratio, use.peak) == pytest.approx((mean / 10, max(levels)))
    assert use.ratio_variance == pytest.approx(sum((x - mean) ** 2 for x in levels) / 120 / 100)


def test_measured_use_is_apart_from_allocation_and_gives_hints():
    asked = {"cpus": 10, "memory_mib": 1000, "gpus": 2, "time_limit": 200}
    used = {"cpu_seconds": 100, "peak_memory_mib": 900, "gpu_utilization": 1.0}
    records = [job(n, start=0, end=100, **asked, **used) for n in range(10)]
    report = analyze([*records, job(11, "OUT_OF_MEMORY", start=0, end=100, cpus=10)])
    assert report.overall.measured_use_ratio == pytest.approx(
        {"cpu": 0.1, "memory": 0.9, "gpu": 0.5, "time": 0.5}
    )
    assert report.utilization["cpu"].mean == 110
    memory, cpus = report.hints
    assert "1 run out of memory" in memory
    assert "10.0% of their CPUs" in cpus
