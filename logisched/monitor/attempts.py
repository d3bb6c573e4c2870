"""Job records as a data frame, with all that can be said of each attempt: class, fate, price."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import polars as pl

from logisched.model.classes import JobClass
from logisched.model.costs import Costs, Rates
from logisched.model.reasons import explain_reason
from logisched.model.records import JobRecord
from logisched.model.states import FINAL_STATES
from logisched.model.tag import TAG_PATTERN
from logisched.runtime.layout import NOT_THE_ONE

_Name = pl.Categorical  # a quarter of the size of a string

OTHER = "other"
DIMENSIONS = ("job_class", "partition", "team", "gpu_type")

# The fields of JobRecord that figures depend on. Names of users and jobs are not among them.
SCHEMA: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(("id", "comment", "reason"), pl.String),
    **dict.fromkeys(("state", "cluster", "account", "partition", "qos", "gpu_type"), _Name),
    **dict.fromkeys(("submit", "eligible", "start", "end", "cpu_seconds"), pl.Float64),
    **dict.fromkeys(("time_limit", "peak_memory_mib", "gpu_utilization"), pl.Float32),
    **dict.fromkeys(("nodes", "cpus", "gpus", "restarts", "count", "exit_code"), pl.Int32),
    "memory_mib": pl.Int64,
}
_REQUEUED = ("REQUEUED", "RESIZING")
_MAY_RUN_AGAIN = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
OVER = frozenset((*map(str, FINAL_STATES), *_REQUEUED))
FAILURES = sorted(set(map(str, FINAL_STATES)) - {"COMPLETED", "CANCELLED", "LOST"})
"""A lost job is not among them: nobody knows how it ended."""


def to_frame(
    rows: Iterable[Sequence[Any]], fields: Sequence[str] = JobRecord._fields
) -> pl.DataFrame:
    """Job records, or other rows of some of their fields, as a frame with `SCHEMA`."""
    rows = list(rows)
    return pl.DataFrame(
        pl.Series(name, list(map(itemgetter(fields.index(name)), rows)), kind, strict=False)
        for name, kind in SCHEMA.items()
    )


def conform(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame that has only some of the fields, with the others at their defaults."""
    defaults = JobRecord._field_defaults
    return frame.select(
        (pl.col(name) if name in frame.columns else pl.lit(defaults[name]))
        .cast(kind, strict=False)
        .alias(name)
        for name, kind in SCHEMA.items()
    )


def without(frame: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """The attempts that are not among the others. A join would take three times the memory."""
    attempt = pl.struct("id", "submit").hash()
    return frame.filter(~attempt.is_in(others.select(attempt).to_series().implode()))


def describe(frame: pl.DataFrame, classes: Mapping[str, JobClass], costs: Costs) -> pl.DataFrame:
    """Add each attempt's class, team and hourly price, and its part in its job's story."""
    tag = pl.col("comment").str.extract_groups(TAG_PATTERN).struct
    frame = frame.with_columns(tag.rename_fields(["tagged", "token", "requested"]).struct.unnest())
    frame = frame.with_columns(
        pl.col("requested").cast(pl.Float64, strict=False),
        # A job that is pending in several partitions counts once, in the first.
        partition=_lookup(frame, ["partition"], lambda name: name.partition(",")[0], _Name),
        reason=_lookup(frame, ["reason"], lambda text: explain_reason(text).kind, _Name),
        team="account",
        pending=pl.col("state") == "PENDING",
    )
    by_place = _lookup(frame, ["qos", "partition"], _classifier(classes), _Name)
    frame = frame.with_columns(job_class=pl.coalesce(pl.col("tagged").cast(_Name), by_place))
    frame = _link_attempts(frame.with_columns(hourly_price=_hourly_price(frame, costs)))
    return frame.drop("id", "comment", "account", "qos", "cluster", "tagged", "token")


def fold_rare(
    frame: pl.DataFrame, dimension: str, limit: int, keep: Sequence[str] = ()
) -> pl.DataFrame:
    """Leave a dimension at most `limit` values, the commonest, and count the rest as `other`."""
    counts = frame.group_by(dimension).len().sort("len", dimension, descending=[True, False])
    kept = list(dict.fromkeys([*keep, *counts[dimension]]))
    if len(kept) <= limit:
        return frame
    is_kept = pl.col(dimension).is_in(["", *keep, *kept[:limit]])
    return frame.with_columns(pl.when(is_kept).then(dimension).otherwise(pl.lit(OTHER)))


def _classifier(classes: Mapping[str, JobClass]) -> Callable[[str, str], str]:
    """Classes for jobs that logisched did not send: by QoS, or by a partition with one class."""

    def classify(qos: str, partition: str) -> str:
        of_qos = [name for name, job in classes.items() if qos and job.qos == qos]
        of_partition = [name for name, job in classes.items() if job.partition == partition]
        if of_qos:
            return next((name for name in of_qos if name in of_partition), of_qos[0])
        return of_partition[0] if len(of_partition) == 1 else OTHER

    return classify


def _lookup(
    frame: pl.DataFrame, keys: list[str], function: Callable[..., Any], kind: type[pl.DataType]
) -> pl.Series:
    """A function of some columns, called once for each distinct combination."""
    table = frame.select(keys).unique()
    values = pl.Series("value", [function(*row) for row in table.iter_rows()], kind)
    if len(values) == 1:
        return values.new_from_index(0, len(frame))
    joined = frame.select(keys).join(
        table.with_columns(values), keys, "left", maintain_order="left"
    )
    return joined["value"]


def _hourly_price(frame: pl.DataFrame, costs: Costs) -> pl.Expr:
    amounts = {
        "gpu_hour": pl.col("gpus"),
        "cpu_hour": pl.col("cpus"),
        "memory_gib_hour": pl.col("memory_mib") / 1024,
        "node_hour": pl.col("nodes"),
    }
    scopes: list[Rates] = [costs, *costs.clusters.values(), *costs.partitions.values()]
    scopes += costs.gpu_types.values()
    parts = [
        amount
        * _lookup(
            frame,
            ["cluster", "partition", "gpu_type"],
            lambda *place, rate=rate: getattr(costs.rates(*place), rate),
            pl.Float64,
        )
        for rate, amount in amounts.items()
        if any(getattr(scope, rate) is not None for scope in scopes)
    ]
    if not parts:
        return pl.lit(None, pl.Float64)
    return pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts))


def _link_attempts(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `last` (its fate is its job's), `first_start`, and `requested` for every job.

    A job goes on under the same id after a requeue, and under the same tag after a replacement.
    """
    state = pl.col("state")
    goes_on = state.is_in([*_REQUEUED, *_MAY_RUN_AGAIN])
    withdrawn = (state == "CANCELLED") & pl.col("start").is_null()
    withdrawn &= pl.col("token").is_not_null()
    duplicate = pl.col("token").is_not_null() & pl.col("exit_code").eq_missing(NOT_THE_ONE)
    frame = frame.with_columns(
        requested=pl.coalesce("requested", "eligible"),
        last=~state.is_in(_REQUEUED) & ~duplicate,
        first_start=pl.col("restarts") == 0,
    )

    # Few jobs have several rows, and only those need sorting.
    rows = frame.with_row_index()
    again = rows.filter(pl.col("id").is_in(pl.col("id").filter(goes_on).implode()))
    job = ["cluster", "id"]
    follows = goes_on.shift(fill_value=False).over(job)
    shrank = (state == "RESIZING") & (pl.col("end") > pl.col("eligible"))
    resizes = pl.struct(*job, at="end").hash().filter(shrank).implode()
    was_resized = pl.struct(*job, at="eligible").hash().is_in(resizes)
    again = again.sort("submit", "start", nulls_last=True, maintain_order=True).select(
        "index",
        eligible=pl.when(~was_resized).then("eligible"),  # it ran on, and waited for nothing
        last=pl.col("last") & ~(goes_on & (pl.col("index") != pl.col("index").last().over(job))),
        first_start=pl.col("first_start") & ~follows,
        requested=pl.when(follows).then(pl.col("requested").min().over(job)).otherwise("requested"),
    )
    again = again.sort("index")  # as scatter asks
    resent = rows.filter(pl.col("token").is_in(pl.col("token").filter(withdrawn).implode()))
    task = ["token", pl.col("id").str.extract(r"([_+]\d+)").fill_null("")]
    has_successor = (~withdrawn & ~goes_on).any().over(task)
    has_successor |= pl.col("submit") < pl.col("submit").max().over(task)
    replaced = resent.filter(withdrawn & has_successor)["index"]

    columns = {
        name: frame[name].clone().scatter(again["index"], again[name])
        for name in ("eligible", "last", "first_start", "requested")
    }
    columns["last"].scatter(replaced, False)
    return frame.with_columns(**columns)
