"""`logisched allocate`: plan services and batch jobs together."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logisched_cli.output import AsJson, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.planning.allocation import Allocation

app = typer.Typer()


@app.command()
def allocate(
    file: Annotated[Path, typer.Argument(help="A scenario, as JSON. docs/allocation.md has one.")],
    budget: Annotated[
        float, typer.Option(help="Seconds to improve the plan; 0 is the heuristic alone.")
    ] = 2.0,
    bound: Annotated[
        bool, typer.Option("--bound", help="Also find an upper bound, and the gap to it.")
    ] = False,
    chart: Annotated[
        Path | None, typer.Option(help="Draw the three plans to a .png, .svg or .pdf file.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the search.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Plan services and batch jobs together on one pool of GPUs."""
    from logisched.planning import allocation
    from logisched.user_files import check_writable

    check_writable(chart)
    scenario = allocation.load_scenario(file)
    with progress("Planning") as update:
        best = allocation.allocate(scenario, budget, seed=seed)
        baselines = allocation.baselines(scenario)
        limits: dict[str, Any] = {}
        if bound:
            update("Finding the bound")
            limits["bound"] = allocation.upper_bound(scenario)
            limits["gap"] = best.gap(limits["bound"])
    plans = {**baselines, "logisched": best}
    if as_json:
        measures = {name: plan.score.as_dict() for name, plan in baselines.items()}
        print_json({**best.as_dict(), **limits, "baselines": measures})
    else:
        _print_plan(best)
        _print_comparison(plans)
        if limits:
            typer.echo(f"\nNo plan exceeds {limits['bound']:,.1f}. The gap is {limits['gap']:.2%}.")
    state_shortfall(best)
    if chart:
        from logisched.planning.allocation.chart import draw

        draw(plans, chart)
        say(f"Wrote {chart}")


def _print_plan(best: "Allocation") -> None:
    rows: list[tuple[object, ...]] = [
        (job.name, job.start, job.gpus, job.first_gpu, "") for job in best.plan.in_order
    ]
    rows += [(name, None, None, None, f"left out: {why}") for name, why in best.left_out.items()]
    print_table(("Job", "Start", "GPUs", "First GPU", "Note"), rows)
    print_services(best)
    typer.echo()


def print_services(best: "Allocation") -> None:
    """How many GPUs each service holds."""
    counts = [
        (name, " ".join(str(len(gpus)) for gpus in steps))
        for name, steps in best.plan.services.items()
    ]
    if counts:
        typer.echo()
        print_table(("Service", "GPUs at each step"), counts)


def state_shortfall(best: "Allocation") -> None:
    """Say which demand cannot be met, if any."""
    for name, steps in best.score.shortfall.items():
        say(
            f"Shortfall: service {name!r} lacks {sum(steps.values())} GPU-steps, between steps "
            f"{min(steps)} and {max(steps)}, and up to {max(steps.values())} GPUs at once."
        )


def _print_comparison(plans: dict[str, "Allocation"]) -> None:
    rows = [
        (name, f"{plan.score.value:,.1f}", f"{plan.score.utilization:.1%}", plan.score.unmet)
        for name, plan in plans.items()
    ]
    print_table(("Plan", "Value", "Utilization", "Unmet GPU-steps"), rows)
