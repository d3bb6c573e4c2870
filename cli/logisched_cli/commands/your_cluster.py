"""init, doctor and why: for people who use a cluster that they do not administer."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.model.site import Site
    from logisched.policy.access import UserView

BROKEN_PROMISES = 2

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="Where to write it, or - for standard output.")] = (
        Path("logisched.toml")
    ),
    update: Annotated[
        bool, typer.Option("--update", help="Amend the classes in an existing file.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Write a config for the partitions and QoS that you have."""
    from logisched.config import find_config, load_site
    from logisched.model.errors import InputError
    from logisched.policy.init import amended_config, choose_places
    from logisched.user_files import read_bytes, write_file

    to_stdout = file == Path("-")
    exists = not to_stdout and file.exists()
    if exists and not update:
        raise InputError(f"{file} exists. Pass --update to amend its classes, or - to preview.")
    source = file if exists else find_config()
    whole_site = load_site(source)
    site = whole_site.on(cluster)
    with progress("Reading the cluster"):
        mapping = choose_places(site, _view(site, cluster))
    name = whole_site.cluster_name(cluster)
    before = read_bytes(source.expanduser()).decode("utf-8-sig") if source else ""
    text = amended_config(before, mapping, name if name in site.clusters else None)
    if to_stdout:
        return typer.echo(text, nl=False)
    write_file(file, text.encode())
    keys = ("partition", "gpu_partition", "qos", "account", "time")
    rows = [(name, *map(settings.get, keys)) for name, settings in mapping.items()]
    print_table(["CLASS", *map(str.upper, keys)], rows)
    return say(f"Wrote {file}. `logisched doctor` says which promises this cluster keeps.")


@app.command()
def doctor(as_json: AsJson = False, cluster: Cluster = None) -> None:
    """Say which promises the cluster cannot keep. Exits with 2 if there are any."""
    from logisched.config import load_site
    from logisched.policy.doctor import examine

    site = load_site().on(cluster)
    with progress("Reading the cluster"):
        findings = examine(site, _view(site, cluster))
    broken = any(finding.level == "broken" for finding in findings)
    if as_json:
        print_json({"ok": not broken, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            typer.secho(f"{finding.level.upper():7} {finding.subject}", bold=True)
            for paragraph in (finding.problem, f"Ask for {finding.ask}."):
                typer.echo(textwrap.indent(textwrap.fill(paragraph, 90), " " * 8))
        if not broken:
            typer.echo("No promise is broken.")
    raise typer.Exit(BROKEN_PROMISES if broken else 0)


@app.command()
def why(
    job: Annotated[str, typer.Argument(help="A job's id; it may be anybody's.")],
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Explain why a job waits, and when it should start."""
    from logisched import Client
    from logisched.policy.why import explain

    with Client(cluster=cluster, backend=backend) as client:
        explanation = explain(client, job)
    if as_json:
        return print_json(asdict(explanation))
    return typer.echo(str(explanation))


def _view(site: "Site", cluster: str | None) -> "UserView":
    from logisched.policy.access import UserView
    from logisched.slurm.admin import shell_for

    return UserView(shell_for(site.connection(cluster)))
