"""Plans as GPU-by-time charts, one panel each."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

from logisched import charts
from logisched.model.errors import extra
from logisched.planning.allocation.planner import Allocation

with extra("planning"):
    import numpy as np
    from matplotlib import colormaps
    from matplotlib.collections import PatchCollection
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Patch, Rectangle
    from matplotlib.ticker import MaxNLocator

_SERVICE_COLOURS = (charts.ORANGE, charts.GREEN, charts.PURPLE, charts.GREY)
_IDLE_OPACITY = 0.25


def draw(allocations: Mapping[str, Allocation], path: Path | str) -> None:
    """Save plans for one scenario, by title, as a .png, .svg or .pdf file."""
    with charts.figure(10, 0.6 + 3 * len(allocations)) as figure:
        panels = figure.subplots(len(allocations), sharex=True, squeeze=False)[:, 0]
        for axes, (title, allocation) in zip(panels, allocations.items(), strict=True):
            score = allocation.score
            axes.set_title(f"{title}: value {score.value:,.1f}, {score.utilization:.1%} utilized")
            legend = _draw_services(axes, allocation) + _draw_jobs(axes, allocation)
            axes.set_ylabel("GPU")
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(visible=False)
        panels[-1].set_xlabel("Hours")
        figure.legend(handles=legend, loc="outside lower center", ncols=min(5, len(legend)))
        charts.save(figure, path)


def _draw_services(axes: Any, allocation: Allocation) -> list[Patch]:
    scenario, hours = allocation.scenario, allocation.scenario.step_minutes / 60
    cells = np.zeros((scenario.gpus, scenario.steps, 4))
    legend = []
    for service, colour in zip(scenario.services, cycle(_SERVICE_COLOURS)):
        legend.append(Patch(color=colour, label=f"{service.name} (pale: held but idle)"))
        for step, held in enumerate(allocation.plan.services[service.name]):
            cells[list(held), step] = to_rgba(colour, _IDLE_OPACITY)
            cells[sorted(held, reverse=True)[: service.demand[step]], step] = to_rgba(colour)
    extent = (0, scenario.steps * hours, 0, scenario.gpus)
    axes.imshow(cells, extent=extent, origin="lower", aspect="auto", interpolation="none")
    for step in {step for steps in allocation.score.shortfall.values() for step in steps}:
        axes.axvspan(step * hours, (step + 1) * hours, ymin=0.97, color=charts.RED, lw=0, zorder=3)
    if allocation.score.shortfall:
        legend.append(Patch(color=charts.RED, label="unmet demand"))
    return legend


def _draw_jobs(axes: Any, allocation: Allocation) -> list[Patch]:
    scenario, hours = allocation.scenario, allocation.scenario.step_minutes / 60
    jobs = {job.name: job for job in scenario.jobs}
    top_priority = max((job.priority for job in scenario.jobs), default=0) or 1
    boxes = []
    for placed in allocation.plan.jobs:
        job = jobs[placed.name]
        steps = scenario.end(job, placed.start, placed.gpus) - placed.start
        shade = 0.25 + 0.6 * job.priority / top_priority
        corner = (placed.start * hours, placed.first_gpu)
        colour = colormaps["Blues"](shade)
        boxes.append(Rectangle(corner, steps * hours, placed.gpus, fc=colour, ec="white", lw=0.5))
        has_room = steps / scenario.steps > len(job.name) / 140
        if has_room and placed.gpus / scenario.gpus > 0.03:
            ink = "white" if shade > 0.55 else "black"
            axes.text(*boxes[-1].get_center(), job.name, ha="center", va="center", size=6, c=ink)
    axes.add_collection(PatchCollection(boxes, match_original=True), autolim=False)
    return [Patch(color=colormaps["Blues"](0.6), label="batch job (darker: higher priority)")]
