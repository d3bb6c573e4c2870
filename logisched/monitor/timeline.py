"""How much was allocated at each moment, exactly, from the jobs' starts and ends."""

from dataclasses import dataclass
from typing import cast

import polars as pl

from logisched.monitor.capacity import RESOURCES
from logisched.monitor.figures import ratio

POINTS = 120


@dataclass(frozen=True)
class Utilization:
    """One resource's allocation over a window, weighted by time. Ratios need a known capacity."""

    since: float
    capacity: float | None
    mean: float
    peak: float
    variance: float
    mean_ratio: float | None
    ratio_variance: float | None
    series: list[float]
    """The mean over each of `POINTS` equal steps from `since` on."""


def held(resource: str) -> pl.Expr:
    """How much of a resource an attempt holds or asks for."""
    amounts = {"gpu": pl.col("gpus"), "cpu": pl.col("cpus"), "memory": pl.col("memory_mib") / 1024}
    return amounts[resource].fill_null(0).cast(pl.Float64).alias(resource)


def seconds_within(since: float, until: float) -> pl.Expr:
    """How long an attempt ran between two times."""
    return pl.col("end").fill_null(until).clip(since, until) - pl.col("start").clip(since, until)


class Timeline:
    """The allocation of each resource as a step function of time."""

    def __init__(self, attempts: pl.DataFrame, since: float, until: float) -> None:
        self.since, self.until = since, until
        runs = attempts.lazy().filter(seconds_within(since, until) > 0)
        amounts = [held(resource) for resource in RESOURCES]
        changes = [
            pl.LazyFrame({"time": [float(since)], **{resource: [0.0] for resource in RESOURCES}}),
            runs.select(pl.col("start").clip(since).alias("time"), *amounts),
            runs.filter(pl.col("end") < until).select(
                pl.col("end").alias("time"), *(-amount for amount in amounts)
            ),
        ]
        self._steps = (
            pl.concat(changes)
            .sort("time")
            .with_columns(
                pl.col(*RESOURCES).cum_sum(),
                seconds=pl.col("time").shift(-1, fill_value=until) - pl.col("time"),
            )
            .filter(pl.col("seconds") > 0)
            .collect(engine="in-memory")
        )

    def peak(self, resource: str) -> float:
        """The most that was allocated at once."""
        return cast(float, self._steps[resource].max())

    def utilization(self, resource: str, capacity: float | None) -> Utilization:
        """The mean, peak and variance of one resource, and its course."""
        level, share = pl.col(resource), pl.col("seconds") / (span := self.until - self.since)
        mean = (level * pl.col("seconds")).sum() / span
        edges = pl.Series([self.since + span * point / POINTS for point in range(POINTS + 1)])
        series = _area_until(resource, pl.lit(edges)).diff().drop_nulls() * POINTS / span
        found = self._steps.select(
            mean=mean,
            variance=((level - mean) ** 2 * share).sum().round(9),
            series=series.clip(0).round(3).implode(),
        ).row(0, named=True)
        return Utilization(
            since=self.since,
            capacity=capacity,
            peak=self.peak(resource),
            mean_ratio=ratio(found["mean"], capacity),
            ratio_variance=ratio(found["variance"], capacity and capacity**2),
            **found,
        )

    def mean_during(self, resource: str, starts: pl.Series, ends: pl.Series) -> float:
        """The mean allocation over some spans of time, which may overlap."""
        since, until = (pl.lit(times).clip(self.since, self.until) for times in (starts, ends))
        area = _area_until(resource, until) - _area_until(resource, since)
        return ratio(*self._steps.select(area=area.sum(), span=(until - since).sum()).row(0)) or 0.0


def _area_until(resource: str, times: pl.Expr) -> pl.Expr:
    time, level = pl.col("time"), pl.col(resource)
    area_before = (level * pl.col("seconds")).cum_sum().shift(fill_value=0)
    step = time.search_sorted(times, side="right") - 1
    return area_before.gather(step) + level.gather(step) * (times - time.gather(step))
