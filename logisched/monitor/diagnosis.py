"""Why jobs wait and where requests are mis-sized, in plain words and with the evidence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from logisched.model.cluster import Node
from logisched.model.units import format_duration
from logisched.monitor.capacity import RESOURCES, Fragmentation, capacities
from logisched.monitor.figures import Figures, pending_age, queue_wait
from logisched.monitor.timeline import Timeline, held

Cause = Literal["policy", "capacity", "fragmentation", "limit", "unclear"]

HIGH_UTILIZATION = 0.8
_MUCH_UNUSABLE = 0.1
_FEWEST_RUNS_FOR_A_HINT = 10
_LONGEST_WAITS = 1000  # enough to tell what the cluster was doing meanwhile
_HOLDING = ("job_class", "partition", "start", "end", "gpus", "cpus", "memory_mib")
_NAMES = {"gpu": "GPUs", "cpu": "CPUs", "memory": "memory"}


@dataclass(frozen=True)
class Finding:
    """One class that waits too long, and what the evidence points to."""

    job_class: str
    cause: Cause
    text: str


@dataclass(frozen=True)
class Evidence:
    """All that a diagnosis may draw on."""

    attempts: pl.DataFrame
    since: float
    until: float
    capacity: Mapping[str, float]
    peaks: Mapping[str, float]
    """The most that was allocated at once, which stands in for a capacity that is not known."""
    nodes: Sequence[Node]
    fragmentation: Fragmentation | None
    priorities: Mapping[str, int]
    """Of each class's tier."""


def diagnose(job_class: str, figures: Figures, patience: float, seen: Evidence) -> Finding | None:
    """Explain a class's waits, if its P95 or its oldest pending job is beyond `patience`."""
    waits = {
        "P95 wait": figures.queue_wait_seconds.p95,
        "oldest pending job": figures.oldest_pending_seconds,
    }
    long = [f"{name} {format_duration(s)}" for name, s in waits.items() if s and s > patience]
    if not long:
        return None
    waited = pl.coalesce(queue_wait(), pending_age(seen.until))
    waiters = (
        seen.attempts.lazy()
        .filter(pl.col("job_class") == job_class, waited > patience)
        .with_columns(pl.col("start").fill_null(seen.until))
        .filter(pl.col("start") > seen.since)
        .top_k(_LONGEST_WAITS, by=[pl.col("start") - pl.col("eligible"), "start"])
        .collect(engine="in-memory")
    )
    cause, why = _explain(job_class, waiters, seen) if len(waiters) else ("unclear", "")
    return Finding(
        job_class, cause, f"Class {job_class} waits long ({', '.join(long)}). {why}".strip()
    )


def _explain(job_class: str, waiters: pl.DataFrame, seen: Evidence) -> tuple[Cause, str]:
    pending = waiters.filter("pending")
    if (stopped := pending["reason"].is_in(["limit", "impossible"]).sum()) > len(waiters) / 2:
        return "limit", (
            f"Slurm keeps {stopped} of its {len(waiters)} longest-waiting jobs back for a limit of "
            "their team, QoS or partition. `logisched why ID` names it."
        )

    seen = _narrowed(seen, waiters["partition"].mode().sort()[0])
    asked = waiters.select(held(resource).sum() for resource in RESOURCES).row(0, named=True)
    holders = _held_meanwhile(waiters, seen)
    busy = {
        resource: float(holders[resource].sum()) / size
        for resource, size in {**seen.peaks, **seen.capacity}.items()
        if asked.get(resource) and size
    }
    if not busy:
        return "unclear", "The records do not say what jobs held meanwhile."
    resource = max(busy, key=busy.__getitem__)
    of = "capacity" if resource in seen.capacity else "the highest allocation seen"
    meanwhile = f"While it waited, its {_NAMES[resource]} stood at {busy[resource]:.0%} of {of}"

    if busy[resource] >= HIGH_UTILIZATION:
        holder, most = holders.select("job_class", resource).sort(resource, "job_class").row(-1)
        share = most / holders[resource].sum()
        remedy = f"review the limits and shares of {holder}"
        if seen.priorities.get(holder, 0) < seen.priorities.get(job_class, 0):
            remedy = "it waits behind less urgent work, so review its preemption rights"
        return "policy", (
            f"{meanwhile}, {share:.0%} of that held by {holder}. "
            f"Long waits at high utilization point to policy: {remedy}."
        )
    now = capacities(seen.nodes).get(resource)
    if now and now.unusable >= _MUCH_UNUSABLE * now.installed:
        return "capacity", (
            f"{meanwhile}, and {now.unusable / now.installed:.0%} of that capacity is down or "
            "drained now. This points to capacity: bring those nodes back."
        )
    if stranded := _stranded(pending, seen):
        return "fragmentation", f"{meanwhile}. {stranded} This points to fragmentation."
    return "unclear", (
        f"{meanwhile}. Long waits at low utilization point to capacity or fragmentation: "
        "what was free was not of the kind, or not in the place, that these jobs need or may use."
    )


def _narrowed(seen: Evidence, partition: str) -> Evidence:
    """The evidence about one partition, and the others that share nodes with it."""
    pool = {name for node in seen.nodes if partition in node.partitions for name in node.partitions}
    nodes = [node for node in seen.nodes if pool.intersection(node.partitions)]
    if len(nodes) in (0, len(seen.nodes)):
        return seen
    return replace(
        seen,
        attempts=seen.attempts.select(_HOLDING).filter(pl.col("partition").is_in(pool)),
        capacity={resource: each.installed for resource, each in capacities(nodes).items()},
        nodes=nodes,
        fragmentation=seen.fragmentation if any(node.gpus for node in nodes) else None,
    )


def _held_meanwhile(waiters: pl.DataFrame, seen: Evidence) -> pl.DataFrame:
    """What each class held of each resource, on average over the waits."""
    waits = waiters.select(start="eligible", end="start")
    waiting = Timeline(waits, pl.lit(1), seen.since, seen.until)
    total = pl.select(waiting.area(pl.lit(seen.since), pl.lit(seen.until))).item()
    return (
        seen.attempts.select(_HOLDING)
        .with_columns(weight=waiting.area(pl.col("start"), pl.col("end")) / (total or 1))
        .filter(pl.col("start").is_not_null(), pl.col("weight") > 0)
        .group_by("job_class")
        .agg((held(resource) * pl.col("weight")).sum() for resource in RESOURCES)
    )


def _stranded(pending: pl.DataFrame, seen: Evidence) -> str | None:
    """Evidence that enough nodes are free for a waiting job, but not together."""
    if seen.fragmentation is None:
        return None
    free = seen.fragmentation.free_nodes.values()
    wanted = pending.filter(pl.col("nodes").is_between(max(free) + 1, sum(free)))["nodes"]
    if wanted.is_empty():
        return None
    return (
        f"{sum(free)} nodes are free and a pending job needs {wanted.sort()[0]}, "
        f"but no block has more than {max(free)}."
    )


def sizing_hints(job_class: str, figures: Figures) -> Iterator[str]:
    """Where a class asks for much more, or less, than it needs."""
    runs = figures.completed + figures.failed
    if runs < _FEWEST_RUNS_FOR_A_HINT:
        return
    for cause, text in (
        ("timeout", "reach their time limit: ask for more time"),
        ("out_of_memory", "run out of memory: ask for more"),
    ):
        if (count := figures.failures.get(cause, 0)) >= 0.05 * runs:
            yield f"Of {runs} jobs of class {job_class}, {count} {text}."
    for resource, text in (
        ("gpu", "of their GPUs at their busiest: ask for fewer, or feed them faster"),
        ("cpu", "of their CPUs' time: ask for fewer"),
        ("memory", "of their memory at its peak: ask for less"),
        ("time", "of their time limits: shorter limits let backfill start them sooner"),
    ):
        if (used := figures.measured_use_ratio.get(resource, 1)) < 0.25:
            yield f"Jobs of class {job_class} use {used:.1%} {text}."
