"""How much was allocated at each moment, exactly, from the jobs' starts and ends."""

from dataclasses import dataclass
from typing import cast

import polars as pl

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


class Timeline:
    """The sum of an amount that each row holds from its `start` to its `end`, over time."""

    def __init__(self, spans: pl.DataFrame, amount: pl.Expr, since: float, until: float) -> None:
        self._since, self._until = since, until
        spans = spans.select(
            pl.col("start", "end").clip(since, until), level=amount.cast(pl.Float64)
        ).filter(pl.col("start") < pl.col("end").fill_null(until), pl.col("level") > 0)
        changes = [
            pl.DataFrame({"time": [float(since)], "level": [0.0]}),
            spans.select(time="start", level="level"),
            spans.select(time="end", level=-pl.col("level")).drop_nulls(),
        ]
        self._steps = (
            pl.concat(changes)
            .sort("time")
            .with_columns(
                pl.col("level").cum_sum(),
                seconds=pl.col("time").shift(-1, fill_value=until) - pl.col("time"),
            )
            .filter(pl.col("seconds") > 0)
        )

    def area(self, since: pl.Expr, until: pl.Expr) -> pl.Expr:
        """The amount times seconds between two times."""
        time, level, seconds = map(pl.lit, self._steps)
        area_before = (level * seconds).cum_sum().shift(fill_value=0)

        def area_until(moment: pl.Expr) -> pl.Expr:
            moment = moment.fill_null(self._until).clip(self._since, self._until)
            step = time.search_sorted(moment, side="right") - 1
            return area_before.gather(step) + level.gather(step) * (moment - time.gather(step))

        return area_until(until) - area_until(since)

    def utilization(self, capacity: float | None) -> Utilization:
        """The amount's mean, peak and variance, and its course."""
        _, level, seconds = self._steps
        span = self._until - self._since
        mean = float((level * seconds).sum()) / span
        variance = round(float(((level - mean) ** 2 * seconds).sum()) / span, 9)
        edges = pl.Series([self._since + span * point / POINTS for point in range(POINTS + 1)])
        means = self.area(pl.lit(edges[:-1]), pl.lit(edges[1:])) * POINTS / span
        return Utilization(
            since=self._since,
            capacity=capacity,
            mean=mean,
            peak=cast(float, level.max()),
            variance=variance,
            mean_ratio=ratio(mean, capacity),
            ratio_variance=ratio(variance, capacity and capacity**2),
            series=pl.select(means.clip(0).round(3)).to_series().to_list(),
        )
