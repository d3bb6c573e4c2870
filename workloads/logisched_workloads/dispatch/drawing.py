"""Draw a plan's routes on a map."""

import math
from itertools import cycle
from pathlib import Path

from logisched import InputError, charts
from logisched_workloads.dispatch.plan import Plan

_AXES = {"globe": ("longitude", "latitude"), "plane": ("km", "km"), "vrplib": ("", "")}
_MOST_LEGEND_ENTRIES = 2 * len(charts.PALETTE)


def draw(plan: Plan, path: Path | str) -> None:
    """One line per route, with squares for depots and hollow dots for stops already served."""
    if not any(v.stop.place.x or v.stop.place.y for route in plan.routes for v in route.visits):
        raise InputError("There is nothing to draw: the plan has no stops with coordinates.")
    looks = cycle([(colour, line) for line in ("-", "--") for colour in charts.PALETTE])
    with charts.figure(7.5, 6.5) as chart:
        axes = chart.subplots()
        for route, (colour, line) in zip(plan.routes, looks, strict=False):
            depot = route.vehicle.depot
            places = [depot, *(visit.stop.place for visit in route.visits)]
            points = [(place.x, place.y) for place in places + ([depot] if route.home else [])]
            axes.plot(*zip(*points, strict=True), f".{line}", color=colour, linewidth=1)
            axes.lines[-1].set_label(route.vehicle.id + ("" if route.home else " (lost)"))
            served = [visit.stop.place for visit in route.visits if visit.served]
            x, y = [place.x for place in served], [place.y for place in served]
            axes.scatter(x, y, color="white", edgecolors=colour, zorder=3)
            axes.scatter(depot.x, depot.y, marker="s", color="black", zorder=4)
        x_label, y_label = _AXES[plan.geometry]
        axes.set(title=plan.summary(), xlabel=x_label, ylabel=y_label)
        # A degree of longitude shrinks away from the equator.
        latitude = plan.routes[0].vehicle.depot.y if plan.geometry == "globe" else 0
        axes.set_aspect(1 / math.cos(math.radians(latitude)), adjustable="datalim")
        if len(plan.routes) <= _MOST_LEGEND_ENTRIES:
            chart.legend(loc="outside right upper")
        charts.save(chart, path)
