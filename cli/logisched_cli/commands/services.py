"""`logisched serve` and `logisched services`."""

import json
import signal
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logisched.model.errors import InputError
from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.serving import Service

app = typer.Typer()
services = typer.Typer(help="List, call, scale and stop services.", no_args_is_help=True)
app.add_typer(services, name="services")

Name = Annotated[str, typer.Argument(help="The service's name.")]
HandlerPath = Annotated[
    str, typer.Argument(metavar="MODULE:NAME", help="A function or Handler, such as app:predict.")
]
Replicas = Annotated[int, typer.Option(min=1, help="How many to keep warm.")]
ClassName = Annotated[str, typer.Option("--class", help="The replicas' job class.")]


def _seconds(duration: object) -> float:
    from logisched.model.units import seconds

    return seconds(f"{duration}s" if str(duration).isdecimal() else str(duration))


Timeout = Annotated[
    float, typer.Option(parser=_seconds, metavar="DURATION", help="Such as 90s or 5m.")
]


@app.command()
def serve(
    handler: HandlerPath,
    name: Annotated[str | None, typer.Option(help="By default, the handler's name.")] = None,
    replicas: Replicas = 2,
    class_name: ClassName = "eta",
    cpus: Annotated[int | None, typer.Option(help="For each replica.")] = None,
    gpus: Annotated[int | None, typer.Option(help="For each replica.")] = None,
    memory: Annotated[str | None, typer.Option(help="For each replica, such as 4G.")] = None,
    time_limit: Annotated[str | None, typer.Option("--time", help="Of each replica's job.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Leave it running, and exit.")] = False,
    timeout: Timeout = 600,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Keep a function warm behind HTTPS, until Ctrl-C. Prints the service's name."""
    from logisched import Client
    from logisched.serving import import_handler

    fields = {"cpus": cpus, "gpus": gpus, "memory": memory, "time": time_limit}
    fields = {field: value for field, value in fields.items() if value is not None}
    name = name or handler.rpartition(":")[2]
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with Client(cluster=cluster, backend=backend) as client:
        job_class = client.site.job_class(class_name, name=name, replicas=replicas, **fields)
        with progress(f"Starting {name}"):
            service = client.serve(
                job_class, import_handler(handler), detach=detach, timeout=timeout
            )
        with service:
            announce(service)
            while not detach and service.running():
                time.sleep(1)


def announce(service: "Service[Any, Any]") -> None:
    """Print a new service's name, and tell the person how to reach it."""
    status = service.status()
    say(f"Ready at {', '.join(replica.url for replica in status.replicas)}")
    say(f"Callers need {status.secret_file} and {status.ca_file}")
    typer.echo(service.name)


@services.command("list")
def list_services(
    as_json: AsJson = False, cluster: Cluster = None, backend: Backend = None
) -> None:
    """Show your services, their replicas' addresses and their traffic."""
    from logisched import Client
    from logisched.serving import statuses

    with Client(cluster=cluster, backend=backend) as client:
        found = statuses(client)
    if as_json:
        print_json([status.to_dict() for status in found])
        return
    rows = [
        (
            status.name,
            f"{status.ready}/{status.wanted}",
            sum(sum(replica.requests.values()) for replica in status.replicas),
            ",".join(replica.job_id for replica in status.replicas),
            " ".join(replica.url for replica in status.replicas),
        )
        for status in found
    ]
    print_table(["NAME", "READY", "REQUESTS", "JOBS", "ADDRESSES"], rows)


@services.command()
def call(
    name: Name,
    request: Annotated[str, typer.Argument(help="JSON, or - to read it from stdin.")] = "-",
    timeout: Timeout = 30,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Send one request, and print the reply."""
    from logisched import Client
    from logisched.user_files import MAX_BYTES

    try:
        value = json.loads(sys.stdin.buffer.read(MAX_BYTES) if request == "-" else request)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not JSON: {error}") from None
    with Client(cluster=cluster, backend=backend) as client:
        print_json(client.service(name)(value, timeout=timeout))


@services.command()
def scale(
    name: Name,
    replicas: Annotated[int, typer.Argument(min=0, help="How many to keep warm.")],
    timeout: Timeout = 600,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Change the number of replicas, and restart any that are missing."""
    from logisched import Client

    with Client(cluster=cluster, backend=backend) as client, progress(f"Scaling {name}"):
        client.service(name).scale(replicas, timeout=timeout)


@services.command()
def rollout(
    name: Name,
    handler: HandlerPath,
    timeout: Timeout = 600,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Replace the handler without failing a call. If the new one does not load, the old stays."""
    from logisched import Client
    from logisched.serving import import_handler

    with Client(cluster=cluster, backend=backend) as client, progress(f"Warming up {handler}"):
        client.service(name).rollout(import_handler(handler), timeout=timeout)


@services.command()
def stop(name: Name, cluster: Cluster = None, backend: Backend = None) -> None:
    """End a service and all its jobs."""
    from logisched import Client, serving

    with Client(cluster=cluster, backend=backend) as client:
        serving.stop(client, name)
    say(f"Stopped {name}")
