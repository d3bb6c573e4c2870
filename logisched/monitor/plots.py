"""A report's charts."""

from datetime import UTC, datetime

from logisched import charts
from logisched.model.units import format_duration
from logisched.monitor import summary
from logisched.monitor.figures import WAIT_BUCKETS
from logisched.monitor.report import Report

_SIZE = (5.4, 2.5)
_MOST_BARS = 10


def draw(report: Report) -> dict[str, str]:
    """Each chart that has something to show, as SVG by its title."""
    drawn = {
        "Queue wait by class": _waits_by_class(report),
        "Allocated over time": _allocation(report),
        "Distribution of waits": _histogram(report),
        "Outcomes by class": _outcomes(report),
    }
    return {title: svg for title, svg in drawn.items() if svg}


def _waits_by_class(report: Report) -> str | None:
    waits = [
        (name, wait.p50, wait.p95)
        for name, figures in report.classes.items()
        if (wait := figures.queue_wait_seconds).p50 is not None and wait.p95 is not None
    ]
    if not waits:
        return None
    names, medians, tails = zip(*sorted(waits, key=lambda row: row[2])[-_MOST_BARS:], strict=True)
    with charts.figure(*_SIZE) as figure:
        axes = figure.subplots()
        axes.hlines(names, medians, tails, color="#c4c9cf", linewidth=3)
        axes.plot(tails, names, "o", color=charts.ORANGE, label="P95", markersize=8, clip_on=False)
        axes.plot(medians, names, "o", color=charts.BLUE, label="P50", clip_on=False)
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        ticks = [0, 1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400]
        axes.set_xticks(ticks, [_short(tick) for tick in ticks])
        axes.minorticks_off()
        axes.set(xlim=(0, 2 * max(*tails, 30)), ylim=(len(names) - 0.5, -0.5))
        figure.legend(loc="outside upper right", ncols=2, reverse=True)
        return charts.to_svg(figure)


def _allocation(report: Report) -> str | None:
    if not report.utilization:
        return None
    with charts.figure(*_SIZE) as figure:
        axes = figure.subplots()
        for resource, use in report.utilization.items():
            step = (report.until - use.since) / len(use.series)
            middles = (use.since + step * (at + 0.5) for at in range(len(use.series)))
            whole = use.capacity or use.peak
            of = f"of {whole:,.0f}" if use.capacity else f"of peak {whole:,.0f}"
            axes.plot(
                [datetime.fromtimestamp(middle, UTC) for middle in middles],  # type: ignore[arg-type]
                [100 * amount / whole for amount in use.series],
                label=f"{summary.UNITS[resource]}, {of}",
                linewidth=1.3,
            )
        axes.set_ylim(0, max(105, axes.get_ylim()[1]))
        axes.margins(x=0)
        axes.yaxis.set_major_formatter("{x:.0f}%")
        figure.legend(loc="outside upper right", ncols=3, columnspacing=1, handlelength=1)
        return charts.to_svg(figure)


def _histogram(report: Report) -> str | None:
    counts = list(report.queue_wait_histogram.values())
    if not any(counts):
        return None
    with charts.figure(*_SIZE) as figure:
        axes = figure.subplots()
        axes.bar([*map(_short, WAIT_BUCKETS), "more"], counts, color=charts.BLUE)
        axes.set(xlabel="Waited at most", ylabel="Attempts")
        axes.grid(axis="x", visible=False)
        axes.tick_params(axis="x", labelsize=7.5)
        axes.margins(x=0.01)
        return charts.to_svg(figure)


def _outcomes(report: Report) -> str | None:
    counts = {
        name: (f.completed, f.failed - f.failures.get("preempted", 0), f.preemptions, f.cancelled)
        for name, f in report.classes.items()
    }
    names = sorted((name for name in counts if any(counts[name])), key=lambda n: sum(counts[n]))
    if not (names := names[-_MOST_BARS:]):
        return None
    colours = {
        "completed": charts.GREEN,
        "failed": charts.RED,
        "preempted": charts.ORANGE,
        "cancelled": charts.GREY,
    }
    with charts.figure(*_SIZE) as figure:
        axes = figure.subplots()
        for at, (label, colour) in enumerate(colours.items()):
            shares = [100 * counts[name][at] / sum(counts[name]) for name in names]
            before = [100 * sum(counts[name][:at]) / sum(counts[name]) for name in names]
            axes.barh(names, shares, left=before, color=colour, label=label, height=0.6)
        axes.set_xlim(0, 100)
        axes.xaxis.set_major_formatter("{x:.0f}%")
        axes.grid(axis="y", visible=False)
        figure.legend(loc="outside upper right", ncols=4, columnspacing=1, handlelength=1)
        return charts.to_svg(figure)


def _short(seconds: int) -> str:
    return f"{seconds // 60}m" if seconds == 60 else format_duration(seconds)
