"""`logisched policy`: render, plan and apply."""

import itertools
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched_cli.output import AsJson, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.model.site import Site
    from logisched.policy import Plan

DIFFERS = 2

app = typer.Typer()
group = typer.Typer(help="Make the cluster enforce logisched.toml.", no_args_is_help=True)
app.add_typer(group, name="policy")

File = Annotated[
    Path | None, typer.Argument(help="The config, if not the usual one.", show_default=False)
]


@group.command()
def render(
    file: File = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write them into this folder.")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Print or write the slurm.conf and topology fragments."""
    from logisched import policy

    fragments = policy.render(_site(file, cluster))
    if out is None:
        typer.echo("\n".join(f"# {name}\n{text}" for name, text in fragments.items()), nl=False)
        return
    paths = policy.save(fragments, out)
    typer.echo("\n".join(map(str, paths)))
    say(
        "Run `logisched policy apply` first, so that the tiers exist. Then put these beside "
        "slurm.conf on every node, add `Include logisched.conf` to it in place of the settings and "
        "partitions that it defines, and restart slurmctld and slurmd."
    )


@group.command()
def plan(
    file: File = None,
    commands: Annotated[
        bool, typer.Option("--commands", help="Print the commands that apply would run.")
    ] = False,
    as_json: AsJson = False,
    cluster: Cluster = None,
) -> None:
    """Show how the cluster differs. Exits with 0 if it matches, and 2 if not."""
    from logisched import policy
    from logisched.slurm.admin import shell_for

    site = _site(file, cluster)
    found = policy.plan(site, shell_for(site.connection(cluster)))
    if as_json:
        print_json(asdict(found))
    elif commands:
        for change in found.runnable:
            typer.echo(shlex.join(change.command))
    else:
        _show(found)
    raise typer.Exit(DIFFERS if found.changes else 0)


@group.command()
def apply(
    file: File = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    cluster: Cluster = None,
) -> None:
    """Make the accounting and reservation changes. It never edits slurm.conf or ends a job."""
    from logisched import policy
    from logisched.model.errors import Refused
    from logisched.slurm.admin import shell_for

    site = _site(file, cluster)
    shell = shell_for(site.connection(cluster))
    found = policy.plan(site, shell)
    _show(found)
    if not (count := len(found.runnable)):
        return
    if not yes:
        if not sys.stdin.isatty():
            say("To apply from a script, pass --yes.")
        typer.confirm(f"Make {count} changes?", abort=True, err=True)
    with progress("Applying: 0%") as update:
        made = itertools.count(1)
        policy.apply(found, shell, lambda _: update(f"Applying: {10 * next(made) // count * 10}%"))
    say(f"Made {count} changes.")
    left = policy.plan(site, shell)
    if left.runnable:
        raise Refused(f"The cluster still differs where it should not: {left.runnable[0]}")
    if left.changes:
        say(f"{len(left.changes)} remain: see `logisched policy plan`.")


def _site(file: Path | None, cluster: str | None) -> "Site":
    from logisched.config import load_site

    return load_site(file).on(cluster)


def _show(found: "Plan") -> None:
    if found.changes:
        rows = [(one.action, one.kind, one.name, one.detail) for one in found.changes]
        print_table(("ACTION", "KIND", "NAME", "DETAIL"), rows)
    else:
        typer.echo("The cluster matches the policy.")
    if found.needs_fragments:
        say(
            "Settings, partitions and topology are yours to install: see `logisched policy render`."
        )
    for warning in found.warnings:
        say(f"Warning: {warning}")
