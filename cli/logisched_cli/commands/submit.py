"""`logisched submit` and `logisched classes`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from logisched.model.errors import InputError
from logisched_cli.commands.jobs import exit_as, follow
from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, say

app = typer.Typer()


def _class_names(incomplete: str) -> list[str]:
    from logisched.config import load_site

    return [name for name in load_site().job_classes() if name.startswith(incomplete)]


def _option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=False)


def _each(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=f"{help} Repeatable.")


@app.command()
def submit(
    job_class: Annotated[str, typer.Argument(metavar="CLASS", autocompletion=_class_names)],
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND")] = None,
    script: Annotated[Path | None, _option("A batch script; COMMAND is its arguments.")] = None,
    name: Annotated[str | None, _option("The job's name.")] = None,
    cpus: Annotated[int | None, _option("CPUs for each task.")] = None,
    memory: Annotated[str | None, _option("Memory on each node, such as 24GB.")] = None,
    gpus: Annotated[int | None, _option("GPUs over all nodes.")] = None,
    gpu_type: Annotated[str | None, _option("Such as h100.")] = None,
    gpu_memory: Annotated[str | None, _option("The least memory on each GPU.")] = None,
    nodes: Annotated[int | None, _option("By default, the fewest that hold the GPUs.")] = None,
    segment: Annotated[str | None, _option("A number, fixed or adaptive.")] = None,
    time: Annotated[str | None, _option("The time limit, such as 90s or 8h.")] = None,
    key: Annotated[str | None, _option("One key gives one job, however often it is sent.")] = None,
    retry_failed: Annotated[bool, _option("Run a failed key again.", "--retry-failed")] = False,
    after: Annotated[list[str] | None, _each("ID", "Start once this job has succeeded.")] = None,
    env: Annotated[list[str] | None, _each("NAME[=VALUE]", "A variable for the job.")] = None,
    option: Annotated[list[str] | None, _each("NAME[=VALUE]", "A further sbatch option.")] = None,
    settings: Annotated[list[str] | None, _each("NAME=VALUE", "Any other field.", "--set")] = None,
    wait: Annotated[bool, _option("Wait, and exit with the job's code.", "--wait")] = False,
    dry_run: Annotated[bool, _option("Print the sbatch call, and stop.", "--dry-run")] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Submit a command or a batch script, and print its job id."""
    from logisched import Client
    from logisched.slurm.options import sbatch_call

    if not (command or script):
        raise InputError("Say what to run, as in: logisched submit dispatch -- python plan.py")
    fields: dict[str, Any] = {
        "name": name, "cpus": cpus, "memory": memory, "gpus": gpus, "gpu_type": gpu_type,
        "gpu_memory": gpu_memory, "nodes": nodes, "segment": segment, "time": time, "key": key,
        "retry_failed": retry_failed or None, "after": after,
        "env": env and _pairs(env, os.environ.get),
        "options": option and _pairs(option, lambda _: True),
    }  # fmt: skip
    fields |= {
        field.replace("-", "_"): _value(text) for field, text in _pairs(settings or []).items()
    }
    with Client(cluster, backend=backend) as client:
        spec = client.job_class(job_class, **{k: v for k, v in fields.items() if v is not None})
        arguments = command or []
        if dry_run:
            request = client.plan(spec, script or arguments)
            for note in request.notes:
                say(f"# {note}")
            work = [str(script), *arguments] if script else [f"--wrap={shlex.join(arguments)}"]
            typer.echo(f"{sbatch_call(request)} {shlex.join(work)}")
            return
        job = client.submit(spec, script, *arguments) if script else client.submit(spec, arguments)
        typer.echo(job.id)
        if wait:
            exit_as(follow([job]))


@app.command()
def classes(as_json: AsJson = False, cluster: Cluster = None) -> None:
    """Show the job classes, and what each means in Slurm."""
    from logisched.config import load_site
    from logisched.model.units import format_duration, seconds

    rows = [
        {
            "name": name,
            **{field: getattr(spec, field) for field in ("partition", "qos", "account", "gpus")},
            "time_seconds": spec.time and seconds(spec.time),
            "service_level_seconds": spec.service_level and seconds(spec.service_level),
            "requeue": spec.requeue,
        }
        for name, spec in load_site().on(cluster).job_classes().items()
    ]
    if as_json:
        return print_json(rows)

    def cell(value: object) -> object:
        if isinstance(value, float):
            return format_duration(value)
        return "yes" if value is True else value or None

    return print_table(
        ["CLASS", "PARTITION", "QOS", "ACCOUNT", "GPUS", "TIME", "PROMISE", "REQUEUED"],
        [[cell(value) for value in row.values()] for row in rows],
    )


def _pairs(texts: list[str], bare: Callable[[str], object] = lambda _: None) -> dict[str, Any]:
    """`bare` gives the value of a name that has none."""
    split = (text.partition("=") for text in texts)
    pairs = {name: value if equals else bare(name) for name, equals, value in split}
    if wrong := [name for name, value in pairs.items() if value is None]:
        raise InputError(f"Write {wrong[0]!r} as NAME=VALUE")
    return pairs


def _value(text: str) -> object:
    """Lists and tables are written as in logisched.toml, and other values as they are."""
    import tomllib

    try:
        return tomllib.loads(f"value = {text}")["value"] if text[:1] in ("[", "{") else text
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{text!r} is not a TOML list or table: {error}") from None
