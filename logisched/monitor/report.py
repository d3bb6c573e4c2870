"""The one KPI computation, for live data, saved dumps and simulations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from logisched.model.classes import JobClass
from logisched.model.cluster import Node, Topology
from logisched.model.records import JobRecord
from logisched.model.site import Site
from logisched.model.units import seconds
from logisched.monitor.attempts import DIMENSIONS, conform, describe, fold_rare, to_frame
from logisched.monitor.capacity import RESOURCES, Hardware, survey
from logisched.monitor.diagnosis import Evidence, Finding, diagnose, sizing_hints
from logisched.monitor.figures import WAIT_BUCKETS, Figures, compute_figures, wait_histogram
from logisched.monitor.timeline import Timeline, Utilization, held

FORMAT_VERSION = 1
ONLY_OWN_JOBS = (
    "Slurm hides other users' jobs from this account (PrivateData). "
    "The figures on jobs cover only those it can see, not the cluster."
)


@dataclass(frozen=True)
class Report:
    """Everything known of one window. Times are epoch seconds."""

    since: float
    until: float
    overall: Figures
    classes: dict[str, Figures]
    partitions: dict[str, Figures]
    teams: dict[str, Figures]
    gpu_types: dict[str, Figures]
    promises_seconds: dict[str, float]
    queue_wait_histogram: dict[str, int]
    """Waits per bucket, by its upper bound in seconds."""
    pending_reasons: dict[str, int]
    utilization: dict[str, Utilization]
    hardware: Hardware | None
    diagnosis: list[Finding]
    hints: list[str]
    notes: list[str]
    currency: str
    sees_all_jobs: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with the figures of all jobs at the top level."""
        data = asdict(self)
        return {"version": FORMAT_VERSION, **data.pop("overall"), **data}


def promises(classes: Mapping[str, JobClass]) -> dict[str, float]:
    """Each class's service level in seconds, where it has one."""
    return {name: seconds(job.service_level) for name, job in classes.items() if job.service_level}


def analyze(
    records: Iterable[JobRecord] | pl.DataFrame,
    site: Site | None = None,
    *,
    since: float | None = None,
    until: float | None = None,
    capacity: Mapping[str, float] | None = None,
    nodes: Sequence[Node] = (),
    topology: Topology | None = None,
    complete_since: float | None = None,
    sees_all_jobs: bool = True,
    max_groups: int | None = None,
    notes: Iterable[str] = (),
) -> Report:
    """Compute every KPI of some attempts.

    The window is all of their time, unless `since` or `until` narrow it; utilization starts at
    `complete_since`, before which jobs are missing. `capacity` gives the
    cluster's gpu, cpu and memory (GiB) where there are no `nodes` to count. Beyond `max_groups`,
    the rarest classes, partitions, teams and GPU types are counted together as `other`.
    """
    site = site or Site()
    job_classes = site.job_classes()
    frame = conform(records) if isinstance(records, pl.DataFrame) else to_frame(records)
    since, until = window_of(frame, since, until)
    attempts = describe(_as_of(frame, until), job_classes, site.costs)
    del frame  # it may be large
    attempts = attempts.filter(
        pl.col("submit").fill_null(until) <= until, pl.col("end").fill_null(since) >= since
    )
    if max_groups:
        for dimension in DIMENSIONS:
            known = list(job_classes) if dimension == "job_class" else []
            attempts = fold_rare(attempts, dimension, max_groups, known)

    promised = promises(job_classes)
    overall, groups = compute_figures(attempts, promised, since, until)
    classes = groups["job_class"]
    hardware = survey(nodes, topology or Topology()) if nodes else None
    installed = {r: c.installed for r, c in hardware.resources.items()} if hardware else {}
    installed |= capacity or {}
    notes = list(notes)

    # With part of the jobs, a busy cluster would look idle.
    utilization, diagnosis = {}, []
    if sees_all_jobs:
        begins = min(max(since, complete_since or since), until - 1)
        uses = {
            r: Timeline(attempts, held(r), begins, until).utilization(installed.get(r))
            for r in RESOURCES
        }
        # A resource that no job ever held may just be unaccounted for.
        utilization = {resource: use for resource, use in uses.items() if use.peak}
        seen = Evidence(
            attempts,
            begins,
            until,
            capacity=installed,
            peaks={resource: use.peak for resource, use in uses.items()},
            nodes=nodes,
            fragmentation=hardware.fragmentation if hardware else None,
            priorities=_priorities(job_classes, site),
        )
        diagnosis = list(_diagnose_all(classes, seen, promised, site))
    else:
        notes.append(ONLY_OWN_JOBS)

    reasons = attempts.filter("pending").group_by("reason").agg(pl.col("count").sum())
    bounds = [*map(str, WAIT_BUCKETS), "+Inf"]
    return Report(
        since=since,
        until=until,
        overall=overall,
        classes=classes,
        partitions=groups["partition"],
        teams=groups["team"],
        gpu_types=groups["gpu_type"],
        promises_seconds=promised,
        queue_wait_histogram=dict(zip(bounds, wait_histogram(attempts, since, until), strict=True)),
        pending_reasons=dict(reasons.sort("reason").iter_rows()),
        utilization=utilization,
        hardware=hardware,
        diagnosis=diagnosis,
        hints=[hint for name, figures in classes.items() for hint in sizing_hints(name, figures)],
        notes=notes,
        currency=site.costs.currency,
        sees_all_jobs=sees_all_jobs,
    )


def window_of(
    frame: pl.DataFrame, since: float | None = None, until: float | None = None
) -> tuple[float, float]:
    """A span of at least a second. An end that is not given is taken from the attempts."""
    times = pl.col("submit", "start", "end")
    first, last = frame.select(
        first=pl.min_horizontal(times.min(), pl.col("eligible").min()),
        last=pl.max_horizontal(times.max()),
    ).row(0)
    until = (last or 0) if until is None else until
    since = (first or 0) if since is None else since
    return float(min(since, until - 1)), float(until)


def _priorities(classes: Mapping[str, JobClass], site: Site) -> dict[str, int]:
    tiers = site.policy.tiers
    return {name: tiers[job.qos].priority for name, job in classes.items() if job.qos in tiers}


def _diagnose_all(
    classes: Mapping[str, Figures], seen: Evidence, promised: Mapping[str, float], site: Site
) -> Iterator[Finding]:
    """A finding for each class that waits too long, the most urgent class first."""
    for name in sorted(classes, key=lambda name: -seen.priorities.get(name, 0)):
        # Half of a promise spent in the queue leaves little for the work.
        patience = promised[name] / 2 if name in promised else seconds(site.monitor.long_wait)
        if finding := diagnose(name, classes[name], patience, seen):
            yield finding


def _as_of(frame: pl.DataFrame, until: float) -> pl.DataFrame:
    """The attempts as they stood at a time, for a window that ends before the records do."""
    if not frame.select((pl.max_horizontal("start", "end") > until).any()).item():
        return frame
    return frame.with_columns(
        pl.when(pl.col("start") <= until).then("start"),
        pl.when(pl.col("end") <= until).then("end"),
        state=pl.when(pl.coalesce("start", "end") > until)
        .then(pl.lit("PENDING"))
        .when(pl.col("end") > until)
        .then(pl.lit("RUNNING"))
        .otherwise("state"),
    )
