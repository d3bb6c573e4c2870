"""A report as headlines and tables. The terminal and the page show the same ones."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from logisched.model.units import format_duration
from logisched.monitor.attempts import FAILURES
from logisched.monitor.figures import MEASURED, Figures
from logisched.monitor.report import Report
from logisched.tables import as_csv_text

UNITS = {"gpu": "GPUs", "cpu": "CPUs", "memory": "Memory (GiB)"}
_MOST_ROWS = 15

Cell = str | None
_Columns = Mapping[str, Callable[[Figures], Cell]]


class Section(NamedTuple):
    """One table. A cell with no value is None."""

    title: str
    columns: list[str]
    rows: list[list[Cell]]


def period(report: Report) -> str:
    """The report's window."""
    since, until = (datetime.fromtimestamp(t, UTC) for t in (report.since, report.until))
    return f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC"


def headlines(report: Report) -> dict[str, str]:
    """The few figures to see first, where they have a value."""
    jobs = report.overall
    figures = {
        "Started": f"{jobs.started:,}",
        "Wait P50": _span(jobs.queue_wait_seconds.p50),
        "Wait P95": _span(jobs.queue_wait_seconds.p95),
        "Results in time": _percent(jobs.service_level.ratio),
        "Success": _percent(jobs.success_ratio),
        **{
            f"{resource.upper()}s allocated": _percent(use.mean_ratio)
            for resource, use in report.utilization.items()
            if resource != "memory"
        },
        f"{report.currency} per run": _money(jobs.cost_per_completed_run),
    }
    return {name: value for name, value in figures.items() if value}


def sections(report: Report, *, brief: bool = False) -> list[Section]:
    """Every table that has something to show; with `brief`, those that fit one screen."""
    waits: _Columns = {
        "Started": lambda f: f"{f.started:,}",
        "Wait P50": lambda f: _span(f.queue_wait_seconds.p50),
        "Wait P95": lambda f: _span(f.queue_wait_seconds.p95),
        "Running": lambda f: _count(f.running),
        "Pending": lambda f: _count(f.pending),
        "Oldest": lambda f: _span(f.oldest_pending_seconds),
    }
    outcomes: _Columns = {
        "Success": lambda f: _percent(f.success_ratio),
        "GPU-hours": lambda f: _amount(f.gpu_hours or None),
        f"{report.currency}/run": lambda f: _money(f.cost_per_completed_run),
    }
    promise: _Columns = {"In time": lambda f: _percent(f.service_level.ratio)}
    tables = [
        _groups("By class", "Class", report.classes, {**waits, **promise, **outcomes}),
        _utilization(report),
        *_hardware(report),
    ]
    if not brief:
        tables += [
            _groups("Outcomes", "Class", report.classes, _outcome_columns(report.currency)),
            _groups("Used of what was asked", "Class", report.classes, _use_columns()),
            _groups(
                "Wait from the first request, deferrals included",
                "Class",
                report.classes,
                _request_columns(),
            ),
            _groups("By partition", "Partition", report.partitions, {**waits, **outcomes}),
            _groups("By team", "Team", report.teams, {**waits, **outcomes}),
            _groups("By GPU type", "GPU type", report.gpu_types, {**waits, **outcomes}),
        ]
    return [table for table in map(_without_blanks, tables) if table.rows]


def to_csv(report: Report) -> str:
    """One row for all jobs, and one for each class, partition, team and GPU type."""
    groups = {
        "all": {"all": report.overall},
        "class": report.classes,
        "partition": report.partitions,
        "team": report.teams,
        "gpu_type": report.gpu_types,
    }
    rows = [
        {"by": by, "name": as_csv_text(name), **_flat(figures)}
        for by, members in groups.items()
        for name, figures in members.items()
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _flat(figures: Figures) -> dict[str, Any]:
    values = asdict(figures)
    values["failures"] = {cause.lower(): 0 for cause in FAILURES} | figures.failures
    values["measured_use_ratio"] = dict.fromkeys(MEASURED) | figures.measured_use_ratio
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_nested = isinstance(value, dict)
        flat |= (
            {f"{name}_{key}": inner for key, inner in value.items()} if is_nested else {name: value}
        )
    return flat


def _outcome_columns(currency: str) -> _Columns:
    return {
        "Completed": lambda f: _count(f.completed),
        "Failed": _failures,
        "Cancelled": lambda f: _count(f.cancelled),
        "Preempted": lambda f: _count(f.preemptions),
        "GPU-hours preempted": lambda f: _amount(f.preempted_gpu_hours or None),
        f"Cost ({currency})": lambda f: _money(f.cost),
    }


def _failures(figures: Figures) -> Cell:
    causes = ", ".join(f"{n:,} {why}" for why, n in figures.failures.items() if why != "failed")
    return f"{figures.failed:,} ({causes})" if causes else _count(figures.failed)


def _use_columns() -> _Columns:
    def used(resource: str) -> Callable[[Figures], Cell]:
        return lambda figures: _percent(figures.measured_use_ratio.get(resource))

    names = ("CPUs", "Memory at peak", "GPUs at peak", "Time limit")
    return {name: used(resource) for name, resource in zip(names, MEASURED, strict=True)}


def _request_columns() -> _Columns:
    def shown(figures: Figures, wait: float | None) -> Cell:
        differs = figures.wait_from_request_seconds != figures.queue_wait_seconds
        return _span(wait) if differs else None

    return {
        "P50": lambda f: shown(f, f.wait_from_request_seconds.p50),
        "P95": lambda f: shown(f, f.wait_from_request_seconds.p95),
    }


def _groups(title: str, kind: str, groups: Mapping[str, Figures], columns: _Columns) -> Section:
    names = sorted(groups, key=lambda name: -groups[name].started - groups[name].pending)
    if len(names) > _MOST_ROWS:
        title += f" (the busiest {_MOST_ROWS} of {len(names):,})"
    rows = [
        [name, *(cell(groups[name]) for cell in columns.values())]
        for name in sorted(names[:_MOST_ROWS])
    ]
    return Section(title, [kind, *columns], rows)


def _utilization(report: Report) -> Section:
    rows = [
        [
            UNITS[resource],
            *map(_amount, (use.mean, use.variance**0.5, use.peak, use.capacity)),
            _percent(use.mean_ratio),
        ]
        for resource, use in report.utilization.items()
    ]
    columns = ["Resource", "Mean", "Std. deviation", "Peak", "Capacity", "Mean share"]
    return Section("Allocated over the window", columns, rows)


def _hardware(report: Report) -> Iterator[Section]:
    if report.hardware is None:
        return
    rows = [
        [UNITS[name], *map(_amount, (c.allocated, c.idle, c.unusable)), _percent(c.ratio)]
        for name, c in report.hardware.resources.items()
    ]
    yield Section("Nodes now", ["Resource", "Allocated", "Idle", "Unusable", "Utilization"], rows)
    if blocks := report.hardware.fragmentation:
        free = sorted(blocks.free_nodes.values(), reverse=True)
        listed = ", ".join(map(str, free[:_MOST_ROWS])) + ", ..." * (len(free) > _MOST_ROWS)
        yield Section(
            f"Free nodes per block: {listed}",
            ["Segment size", *map(str, blocks.usable_nodes)],
            [["Usable nodes", *map(str, blocks.usable_nodes.values())]],
        )


def _without_blanks(table: Section) -> Section:
    rows = [row for row in table.rows if any(row[1:])]
    filled = [at for at in range(len(table.columns)) if any(row[at] for row in rows)]
    columns = [table.columns[at] for at in filled]
    return Section(table.title, columns, [[row[at] for at in filled] for row in rows])


def _span(seconds: float | None) -> Cell:
    return None if seconds is None else format_duration(round(seconds))


def _percent(ratio: float | None) -> Cell:
    # Rounded down, so that 100% is never shown while something was missed.
    return None if ratio is None else f"{int(round(ratio * 1000, 6)) / 10:g}%"


def _count(count: int) -> Cell:
    return f"{count:,}" if count else None


def _amount(amount: float | None) -> Cell:
    if amount is None:
        return None
    if 0 < amount < 0.01:
        return "<0.01"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def _money(amount: float | None) -> Cell:
    if amount is None:
        return None
    if 0 < amount < 0.0001:
        return "<0.0001"
    return f"{amount:.4f}" if 0 < amount < 0.1 else f"{amount:,.2f}"
