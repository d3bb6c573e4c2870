"""`logisched train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched.model.errors import InputError
from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched_workloads.training import Forecast

app = typer.Typer()


@app.command()
def train(
    history: Annotated[
        Path | None, typer.Argument(help="A CSV of date, item and demand.", show_default=False)
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Use made-up demand.")] = False,
    horizon: Annotated[int, typer.Option(min=1, max=366, help="Days to forecast.")] = 7,
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 2000,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes to train on.")] = 1,
    gpus_per_node: Annotated[int, typer.Option(min=0, help="Each is one DDP rank.")] = 1,
    time_limit: Annotated[str | None, typer.Option("--time", help="Of each attempt.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the forecast as CSV.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Save the network's state dict.")] = None,
    class_name: Annotated[str, typer.Option("--class", help="The job class.")] = "training",
    key: Annotated[str | None, typer.Option(help="A rerun with this key joins the job.")] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Train a demand forecast with PyTorch DDP. It checkpoints and resumes when preempted."""
    from logisched import Client
    from logisched.user_files import check_writable
    from logisched_workloads import training

    if example == (history is not None):
        raise InputError("Give either a CSV of past demand or --example.")
    check_writable(out, weights)
    past = training.read_history(history) if history else training.example()
    recipe = training.Recipe(steps=steps, horizon=horizon)
    recipe.check(past)
    with Client(cluster=cluster, backend=backend) as client:
        job_class = client.job_class(
            class_name,
            name="demand-forecast",
            key=key,
            nodes=nodes,
            gpus=nodes * gpus_per_node,
            tasks_per_node=max(1, gpus_per_node),
            **({"time": time_limit} if time_limit else {}),
        )
        job = client.submit(job_class, training.train, past, recipe)
        kept = f"In Python, logisched.Client().job('{job.id}').result() gives the trained model."
        try:
            with progress(f"Training; follow it with: logisched logs --follow {job.id}"):
                forecast = job.result()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(kept)
            raise

    try:
        _deliver(forecast, out, weights, as_json)
    except (InputError, OSError) as error:
        error.add_note(kept)
        raise
    say(
        f"Mean error on the last {horizon} days, held out: {forecast.error:.2f}; "
        f"repeating the week before: {forecast.baseline_error:.2f}"
    )


def _deliver(forecast: "Forecast", out: Path | None, weights: Path | None, as_json: bool) -> None:
    from logisched.user_files import write_file

    if weights:
        write_file(weights, forecast.weights)
    if out:
        forecast.save(out)
    if as_json:
        print_json({name: value for name, value in vars(forecast).items() if name != "weights"})
    elif not out:
        print_table(["DATE", "ITEM", "DEMAND"], forecast.rows())
