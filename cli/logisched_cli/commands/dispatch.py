"""`logisched dispatch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched.model.errors import InputError
from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress

if TYPE_CHECKING:
    from logisched_workloads.dispatch import Plan, Problem, Progress

app = typer.Typer()

INCOMPLETE = 3


@app.command()
def dispatch(
    stops: Annotated[
        Path | None, typer.Argument(help="A CSV of stops, or a VRPLIB file.", show_default=False)
    ] = None,
    vehicles: Annotated[Path | None, typer.Option(help="The CSV of vehicles.")] = None,
    example: Annotated[bool, typer.Option("--example", help="Plan a made-up day.")] = False,
    speed: Annotated[float, typer.Option(help="For CSV: km/h, along straight lines.")] = 40,
    current: Annotated[Path | None, typer.Option(help="A saved plan to go on from.")] = None,
    at: Annotated[str | None, typer.Option(help="The time now, such as 10:30.")] = None,
    served: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STOP", help="Already served; repeatable. By default, those due by --at."
        ),
    ] = None,
    lost: Annotated[
        list[str] | None, typer.Option(metavar="VEHICLE", help="Out of service; repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=64, help="Searches, one CPU each.")] = 2,
    seconds: Annotated[float | None, typer.Option(min=0, help="Search no longer.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the plan as JSON.")] = None,
    draw: Annotated[Path | None, typer.Option(help="Draw it to a .png, .svg or .pdf.")] = None,
    class_name: Annotated[str, typer.Option("--class", help="The job class.")] = "dispatch",
    key: Annotated[str | None, typer.Option(help="One key, one job.")] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Plan vehicle routes before the class's deadline. Exits with 3 if a stop is not served."""
    from logisched import Client
    from logisched.user_files import check_writable
    from logisched_workloads.dispatch import optimize

    check_writable(out, draw)
    if draw and draw.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw to {draw}: name a .png, .svg or .pdf file.")
    problem = _read_problem(stops, vehicles, speed, example)
    so_far = _read_progress(problem, current, at, served, lost)
    so_far.check(problem)
    with Client(cluster=cluster, backend=backend) as client:
        job_class = client.job_class(class_name, name="dispatch", cpus=seeds, key=key)
        job = client.submit(job_class, optimize, problem, so_far, seconds=seconds, seeds=seeds)
        timed = sum(stop.latest is not None for stop in problem.stops)
        with progress(f"Job {job.id}: {len(problem.stops)} stops, {timed} with a latest time"):
            plan = job.result()
    try:
        if as_json:
            print_json(plan.model_dump(mode="json"))
        else:
            _print_plan(plan)
    finally:  # a closed or full stdout must not cost the plan
        if out:
            plan.save(out)
    if draw:
        plan.draw(draw)
    if plan.unserved:
        raise typer.Exit(INCOMPLETE)


def _read_problem(
    stops: Path | None, vehicles: Path | None, speed: float, example: bool
) -> "Problem":
    from logisched_workloads import dispatch

    if example == (stops is not None):
        raise InputError("Give either a file of stops or --example.")
    if stops is None:
        return dispatch.example()
    if vehicles:
        return dispatch.read_csv(stops, vehicles, speed=speed)
    if stops.suffix.lower() in (".csv", ".tsv"):
        raise InputError("A CSV of stops needs --vehicles, the CSV of vehicles.")
    return dispatch.read_vrplib(stops)


def _read_progress(
    problem: "Problem",
    current: Path | None,
    at: str | None,
    served: list[str] | None,
    lost: list[str] | None,
) -> "Progress":
    from logisched_workloads.dispatch import Plan, Progress, read_clock

    if current:
        plan = Plan.load(current)
    elif served:
        raise InputError("--served needs --current, the plan in which they were served.")
    else:
        plan = Plan(geometry=problem.geometry, routes=[], unserved={})
    return Progress(plan, read_clock(at) if at else None, served or None, lost or ())


def _print_plan(plan: "Plan") -> None:
    from logisched_workloads.dispatch import show_clock

    show_time = "{:g}".format if plan.geometry == "vrplib" else show_clock
    rows = [
        (
            route.vehicle.id,
            show_time(route.visits[0].departure),
            show_time(route.home.arrival) if route.home else "lost",
            f"{route.load:g}/{route.vehicle.capacity:g}",
            f"{route.distance:.1f}",
            " ".join(f"({v.stop.id})" if v.served else v.stop.id for v in route.visits),
        )
        for route in plan.routes
    ]
    print_table(["VEHICLE", "LEAVES", "BACK", "LOAD", "DISTANCE", "STOPS (SERVED)"], rows)
    if plan.unserved:
        print_table(["NOT SERVED", "WHY"], plan.unserved.items())
    typer.echo(plan.summary())
