"""`logisched eta`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched_cli.commands.services import ClassName, Replicas, Timeout, announce
from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched_workloads.eta import Score

app = typer.Typer()
eta = typer.Typer(help="Train, serve and retrain a model of arrival times.", no_args_is_help=True)
app.add_typer(eta, name="eta")

Trips = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV of past trips.")]
ModelFile = Annotated[Path, typer.Argument(help="A model from `logisched eta train`.")]
ServiceName = Annotated[str, typer.Option("--name", help="The service's name.")]
DEFAULT_MODEL = Path("eta-model.json")


@eta.command()
def example(
    out: Annotated[Path, typer.Argument(help="The CSV to create.")] = Path("trips.csv"),
    days: Annotated[int, typer.Option(min=1, max=365, help="From 1 January on.")] = 90,
) -> None:
    """Write real trips to try it on: flights from New York in 2013."""
    from logisched_workloads.eta import write_example

    with progress(f"Writing {out}"):
        count = write_example(out, days=days)
    say(f"Wrote {count:,} trips")


@eta.command()
def train(
    trips: Trips,
    out: Annotated[Path, typer.Option(help="Where to save the model.")] = DEFAULT_MODEL,
    class_name: Annotated[str, typer.Option("--class", help="The job class.")] = "analytics",
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Train as a job, and score the model on the last days, which it has not seen."""
    from logisched import Client
    from logisched.user_files import check_writable
    from logisched_workloads import eta

    check_writable(out)
    with Client(cluster=cluster, backend=backend) as client:
        job_class = client.site.job_class(class_name, name="eta-train", memory="4G")
        job = client.submit(job_class, eta.train, trips.absolute(), out.absolute())
        with progress(f"Training in job {job.id}"):
            score = job.result()
    _print_score(score, as_json)
    say(f"Saved {out}")


@eta.command()
def serve(
    model: ModelFile = DEFAULT_MODEL,
    name: ServiceName = "eta",
    replicas: Replicas = 2,
    class_name: ClassName = "eta",
    timeout: Timeout = 600,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Keep a model warm until `logisched services stop`. Prints the service's name."""
    from logisched import Client
    from logisched_workloads.eta import Predictor

    predictor = Predictor.from_file(model)
    with Client(cluster=cluster, backend=backend) as client:
        job_class = client.site.job_class(class_name, name=name, replicas=replicas)
        with progress(f"Starting {name}"):
            service = client.serve(job_class, predictor, detach=True, timeout=timeout)
        announce(service)


@eta.command()
def nightly(
    trips: Trips,
    models: Annotated[Path, typer.Option(help="The folder for each day's model.")] = Path("models"),
    name: ServiceName = "eta",
    day: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="By default, today.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Stay until the model is live.")] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Retrain, validate and replace the live model, once a day. Prints the three job ids."""
    from logisched import Client
    from logisched_workloads import eta

    with Client(cluster=cluster, backend=backend) as client:
        night = eta.nightly(client, trips, models, name, day.date() if day else None)
        typer.echo("\n".join(job.id for job in night))
        if wait:
            for doing, job in zip(("Training", "Validating", "Rolling out"), night, strict=True):
                with progress(f"{doing} in job {job.id}"):
                    job.result()
            say(f"It is live, with a mean error of {night.validate.result().error:.1f} min")


def _print_score(score: "Score", as_json: bool) -> None:
    if as_json:
        print_json(score.model_dump())
        return
    rows = [
        ("Mean error of the schedule", f"{score.schedule_error:.1f} min"),
        ("...moved by the delay at departure", f"{score.shifted_schedule_error:.1f} min"),
        ("Mean error of P50", f"{score.error:.1f} min"),
        ("Arrived by P90", f"{score.p90_coverage:.1%}"),
    ]
    print_table([f"ON {score.trips:,} LATER TRIPS", ""], rows)
