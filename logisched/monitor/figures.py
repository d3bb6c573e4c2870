"""The KPIs of a group of jobs. Every figure that logisched shows of jobs is defined here."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import polars as pl

from logisched.monitor.attempts import DIMENSIONS, FAILURES

WAIT_BUCKETS = (1, 2, 5, 10, 30, 60, 90, 300, 900, 1800, 3600, 3 * 3600, 12 * 3600, 86400, 259200)
MEASURED = ("cpu", "memory", "gpu", "time")
_NOT_WAITING_FOR_SLURM = ("dependency", "deferred", "held")
_ROWS_AT_ONCE = 25_000  # the terms take more memory than the attempts
_SHORTEST_MEASURED_RUN = 60  # Slurm samples every 30 s, and time limits are whole minutes


@dataclass(frozen=True)
class Percentiles:
    """By nearest rank, so each is a wait that some job had."""

    p50: float | None
    p95: float | None


@dataclass(frozen=True)
class ServiceLevel:
    """How often a result came in time. Jobs that still can be in time are in neither count."""

    met: int
    missed: int
    ratio: float | None


@dataclass(frozen=True)
class Figures:
    """What happened to a group of jobs in a window. None means that there is nothing to go by."""

    started: int
    queue_wait_seconds: Percentiles
    wait_from_request_seconds: Percentiles
    running: int
    pending: int
    oldest_pending_seconds: float | None
    completed: int
    failed: int
    cancelled: int
    failures: dict[str, int]
    success_ratio: float | None
    preemptions: int
    preempted_gpu_hours: float
    gpu_hours: float
    cpu_hours: float
    cost: float | None
    cost_per_completed_run: float | None
    service_level: ServiceLevel
    measured_use_ratio: dict[str, float]
    """What ended attempts used of the cpu, memory, gpu and time that they asked for."""


def queue_wait() -> pl.Expr:
    """From Eligible to Start. A start before eligibility means that one of the two is wrong."""
    wait = pl.col("start") - pl.col("eligible")
    return pl.when(wait >= 0).then(wait)


def pending_age(now: float) -> pl.Expr:
    """For how long a pending job has been able to start."""
    waits = pl.col("pending") & ~pl.col("reason").is_in(_NOT_WAITING_FOR_SLURM)
    return pl.when(waits & (pl.col("eligible") <= now)).then(now - pl.col("eligible"))


def compute_figures(
    attempts: pl.DataFrame, promises: Mapping[str, float], since: float, until: float
) -> tuple[Figures, dict[str, dict[str, Figures]]]:
    """The figures of all jobs, and of each value of each dimension."""
    started = pl.col("start").is_between(since, until)
    from_request = (pl.col("start") - pl.col("requested")).clip(0)
    waits = attempts.select(
        *DIMENSIONS,
        queue_wait_seconds=pl.when(started).then(queue_wait()),
        wait_from_request_seconds=pl.when(started & pl.col("first_start")).then(from_request),
    )
    percentiles = [
        pl.col(wait).quantile(rank / 100, "equiprobable").alias(f"{wait}_{rank}")
        for wait in waits.columns[len(DIMENSIONS) :]
        for rank in (50, 95)
    ]
    # Sums are taken once over the jobs, for the finest groups, and then added up.
    terms = _terms(promises, since, until)
    totals = [pl.col(*terms).sum(), pl.col("oldest").max()]
    cells = pl.concat(
        attempts.slice(at, _ROWS_AT_ONCE)
        .lazy()
        .select(*DIMENSIONS, **terms, oldest=pending_age(until))
        .group_by(DIMENSIONS)
        .agg(totals)
        .collect()
        for at in range(0, len(attempts) or 1, _ROWS_AT_ONCE)
    )

    overall = cells.select(totals).row(0, named=True) | waits.select(percentiles).row(0, named=True)
    groups = {}
    for dimension in DIMENSIONS:
        table = cells.filter(pl.col(dimension) != "").group_by(dimension).agg(totals)
        table = table.join(waits.group_by(dimension).agg(percentiles), dimension).sort(dimension)
        groups[dimension] = {row[dimension]: _figures(row) for row in table.iter_rows(named=True)}
    return _figures(overall), groups


def wait_histogram(attempts: pl.DataFrame, since: float, until: float) -> list[int]:
    """How many waits fall in each of `WAIT_BUCKETS`, and beyond the last."""
    started = pl.col("start").is_between(since, until)
    waits = attempts.select(queue_wait().filter(started)).to_series()
    within = [0, *(int((waits <= bound).sum()) for bound in WAIT_BUCKETS)]
    within.append(waits.count())
    return [upper - lower for lower, upper in pairwise(within)]


def _terms(promises: Mapping[str, float], since: float, until: float) -> dict[str, pl.Expr]:
    """What each attempt adds to its group's sums."""
    state, start, end = pl.col("state"), pl.col("start"), pl.col("end")
    ended = end.is_between(since, until).fill_null(False)
    finished = ended & pl.col("last")
    completed = finished & (state == "COMPLETED")
    preempted = ended & (state == "PREEMPTED")
    seconds = pl.when(ended).then(end - start)
    jobs = pl.col("count").cast(pl.Int64)

    promise = pl.col("job_class").replace_strict(promises, default=None, return_dtype=pl.Float64)
    deadline = pl.col("requested") + promise
    late = end.fill_null(until) > deadline
    broken = (finished & (late | state.is_in(FAILURES))) | (end.is_null() & late)

    terms = {
        "started": start.is_between(since, until),
        "running": start.is_not_null() & end.is_null(),
        "pending": pl.col("pending") * jobs,
        "completed": completed,
        "cancelled": (finished & (state == "CANCELLED")) * jobs,
        **{cause: (finished & (state == cause)) * jobs for cause in FAILURES},
        "preemptions": preempted,
        "preempted_gpu_seconds": preempted * seconds * pl.col("gpus"),
        "gpu_seconds": seconds * pl.col("gpus"),
        "cpu_seconds": seconds * pl.col("cpus"),
        "cost": seconds * pl.col("hourly_price") / 3600,
        "priced": (seconds * pl.col("hourly_price")).is_not_null(),
        "met": completed & ~late,
        "missed": (broken & deadline.is_not_null() & (state != "LOST")) * jobs,
    }
    used_and_asked = {
        "cpu": (pl.col("cpu_seconds"), seconds * pl.col("cpus")),
        "memory": (seconds * pl.col("peak_memory_mib"), seconds * pl.col("memory_mib")),
        "gpu": (seconds * pl.col("gpu_utilization"), seconds * pl.col("gpus")),
        "time": (pl.when(completed).then(seconds), pl.col("time_limit").cast(pl.Float64)),
    }
    for resource, (used, asked) in used_and_asked.items():
        measured = used.is_not_null() & (asked > 0) & (seconds >= _SHORTEST_MEASURED_RUN)
        terms[f"{resource}_used"] = pl.when(measured).then(used)
        terms[f"{resource}_asked"] = pl.when(measured).then(asked)
    return terms


def _figures(row: dict[str, Any]) -> Figures:
    failures = {cause.lower(): row[cause] for cause in FAILURES if row[cause]}
    failed, completed = sum(failures.values()), row["completed"]
    cost = round(row["cost"], 6) if row["priced"] else None  # the order of adding must not show
    return Figures(
        started=row["started"],
        queue_wait_seconds=Percentiles(row["queue_wait_seconds_50"], row["queue_wait_seconds_95"]),
        wait_from_request_seconds=Percentiles(
            row["wait_from_request_seconds_50"], row["wait_from_request_seconds_95"]
        ),
        running=row["running"],
        pending=row["pending"],
        oldest_pending_seconds=row["oldest"],
        completed=completed,
        failed=failed,
        cancelled=row["cancelled"],
        failures=failures,
        success_ratio=ratio(completed, completed + failed),
        preemptions=row["preemptions"],
        preempted_gpu_hours=row["preempted_gpu_seconds"] / 3600,
        gpu_hours=row["gpu_seconds"] / 3600,
        cpu_hours=row["cpu_seconds"] / 3600,
        cost=cost,
        cost_per_completed_run=ratio(cost, completed),
        service_level=ServiceLevel(
            row["met"], row["missed"], ratio(row["met"], row["met"] + row["missed"])
        ),
        measured_use_ratio={
            resource: round(row[f"{resource}_used"] / asked, 6)
            for resource in MEASURED
            if (asked := row[f"{resource}_asked"])
        },
    )


def ratio(part: float | None, whole: float | None) -> float | None:
    """A quotient, or None where there is nothing to divide."""
    return part / whole if part is not None and whole else None
