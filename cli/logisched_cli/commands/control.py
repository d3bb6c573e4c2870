"""`logisched control`: apply the allocator's plans to the cluster."""

import json
import signal
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from logisched_cli.commands.allocate import print_services, state_shortfall
from logisched_cli.output import Backend, Cluster, print_table, say

if TYPE_CHECKING:
    from logisched.planning.control import Controller, Round

app = typer.Typer()


@app.command()
def control(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan and its first actions; change nothing.")
    ] = False,
    once: Annotated[bool, typer.Option("--once", help="Do one round, and exit.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve Prometheus metrics on this port.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line each round.")] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Scale services to demand, and give spare GPUs to batch jobs."""
    from logisched import Client
    from logisched.planning.control import Controller
    from logisched.planning.control.metrics import ControlMetrics

    with ExitStack() as stack:
        client = stack.enter_context(Client(cluster=cluster, backend=backend))
        controller = stack.enter_context(Controller(client, dry_run=dry_run))
        stop = _stop_on_signal()
        if once or dry_run:
            _print_round(controller.step(), as_json, "would " if dry_run else "")
            if not as_json:
                _print_plan(controller)
            return
        metrics = ControlMetrics()
        if port is not None:
            host = client.site.monitor.host
            say(f"Metrics: http://{host}:{stack.enter_context(metrics.served(host, port))}/metrics")
        say(f"Controlling the GPUs of {controller.settings.partition}. Stop with Ctrl-C.")
        for result in controller.run(stop):
            metrics.record(result)
            if result:
                _print_round(result, as_json)


def _stop_on_signal() -> threading.Event:
    """The first Ctrl-C or SIGTERM lets the round finish. A second ends it, as when Slurm hangs."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        say("Stopping after this round. Ctrl-C again stops at once.")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


def _print_round(result: "Round", as_json: bool, prefix: str = "") -> None:
    if as_json:
        typer.echo(json.dumps(result.as_dict()))
        return
    for action in result.actions:
        typer.echo(f"{time.strftime('%F %T', time.localtime(result.at))}  {prefix}{action}")


def _print_plan(controller: "Controller") -> None:
    from logisched.model.units import format_duration

    assert controller.decision is not None
    allocation, step = controller.decision.allocation, controller.settings.step.total_seconds()
    rows: list[tuple[object, ...]] = [
        (s.job.id, s.job.name, s.gpus, f"in {format_duration(s.step * step)}" if s.step else "now")
        for s in controller.decision.schedule
    ]
    rows += [(job, None, None, f"not yet: {why}") for job, why in allocation.left_out.items()]
    if rows:
        print_table(("Job", "Name", "GPUs", "Planned start"), rows)
    else:
        typer.echo(f"No planned job waits in {controller.settings.partition}.")
    print_services(allocation)
    state_shortfall(allocation)
