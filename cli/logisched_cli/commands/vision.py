"""`logisched vision`."""

from pathlib import Path
from typing import Annotated

import typer

from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

app = typer.Typer()

INCOMPLETE = 3


@app.command()
def vision(
    images: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    model: Annotated[
        str | None, typer.Option(help="A folder, or a name on Hugging Face. By default, DETR.")
    ] = None,
    threshold: Annotated[float, typer.Option(help="The confidence that counts.")] = 0.8,
    shards: Annotated[
        int | None, typer.Option(min=1, help="Array tasks. By default, one per 100 images.")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=0, max=1, help="For each shard.")] = None,
    cpus: Annotated[int | None, typer.Option(help="For each shard.")] = None,
    memory: Annotated[str, typer.Option(help="For each shard.")] = "4G",
    class_name: Annotated[str, typer.Option("--class", help="The job class.")] = "vision",
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Count people and vehicles in images. Exits with 3 if an image could not be counted."""
    from dataclasses import asdict

    from logisched import Client
    from logisched_workloads.vision import DEFAULT_MODEL, count_images, find_images

    paths = find_images(images)
    fields = {"gpus": gpus, "cpus": cpus, "memory": memory}
    fields = {field: value for field, value in fields.items() if value is not None}
    with (
        Client(cluster=cluster, backend=backend) as client,
        progress(f"Counting {len(paths)} images") as update,
    ):
        job_class = client.job_class(class_name, name="vision", **fields)
        counts = count_images(
            client,
            paths,
            job_class,
            model=model or DEFAULT_MODEL,
            threshold=threshold,
            shards=shards,
            on_progress=lambda done: update(f"Counted {100 * done // len(paths)}% of the images"),
        )
    if as_json:
        print_json([asdict(count) for count in counts])
    else:
        rows = [(count.image, count.people, count.vehicles, count.error) for count in counts]
        print_table(["IMAGE", "PEOPLE", "VEHICLES", "ERROR"], rows)
    if failed := sum(count.error is not None for count in counts):
        say(f"{failed} of {len(counts)} images could not be counted.")
        raise typer.Exit(INCOMPLETE)
