"""`logisched cluster`: a real Slurm in a container."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from logisched_cli.output import AsJson, print_json, progress, say

app = typer.Typer()
cluster = typer.Typer(help="Run a small but real Slurm in a container.", no_args_is_help=True)
app.add_typer(cluster, name="cluster")

Name = Annotated[
    str, typer.Option("--name", envvar="LOGISCHED_MINI_CLUSTER", help="Which mini cluster.")
]


@cluster.command()
def up(
    name: Name = "mini",
    release: Annotated[str, typer.Option(help="Slurm 24.11 or 22.05.")] = "24.11",
    accounting: Annotated[bool, typer.Option(help="Run slurmdbd, which QoS need.")] = True,
    monitoring: Annotated[bool, typer.Option(help="Run the exporter and Prometheus.")] = True,
    config: Annotated[
        Path | None, typer.Option(help="A logisched.toml to take the policy from.")
    ] = None,
    slurm_conf: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="A further line for slurm.conf.")
    ] = None,
    share: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="A further folder for the cluster to see."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start the cluster.

    If it runs already, start only the daemons that have stopped.
    """
    from logisched.testing import MiniCluster, Setup
    from logisched.testing.errors import MiniClusterError

    setup = Setup(
        release=release,
        accounting=accounting,
        monitoring=monitoring,
        config=config or "",
        slurm_conf="\n".join(slurm_conf or ()),
    )
    # With no options it means "the cluster as it is", however that was started.
    as_it_is = setup == Setup(monitoring=True) and MiniCluster(name).is_up()
    with progress(f"{'Checking' if as_it_is else 'Starting'} the cluster {name}") as update:
        mini = MiniCluster(name, None if as_it_is else setup, share=share or (), progress=update)
        mini.up()
    addresses = {"rest_url": mini.rest_url, "ssh_config": mini.ssh_config}
    with suppress(MiniClusterError):  # It may run without.
        addresses["prometheus_url"] = mini.prometheus_url
    if as_json:
        print_json({"name": name, **addresses})
        return
    option = "" if name == "mini" else f" --name {name}"
    say(f"The cluster is up. Try: logisched cluster exec{option} -- sinfo")
    for key, address in addresses.items():
        typer.echo(f"{key:15} {address}")


@cluster.command()
def down(name: Name = "mini") -> None:
    """Stop all that `up` started. The cluster's jobs and their history end with it."""
    from logisched.testing import MiniCluster

    mini = MiniCluster(name)
    was_up = mini.is_up()
    with progress(f"Stopping the cluster {name}"):
        mini.down()  # In any case, since a reboot or a killed `up` leaves things behind.
    if not was_up:
        say("It was not running.")


@cluster.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="What to run, after --.")],
    name: Name = "mini",
    user: Annotated[str, typer.Option(help="user, other or root.")] = "user",
) -> None:
    """Run a command on the login node.

    It runs in this folder, with this Python.
    """
    from logisched.testing import MiniCluster

    raise typer.Exit(MiniCluster(name).attach(command, user=user))
