"""Printing: results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Cluster = Annotated[
    str | None, typer.Option("--cluster", help="A cluster that logisched.toml names.")
]
Backend = Annotated[
    str | None,
    typer.Option("--backend", help="sbatch, rest, pyslurm, ssh or local."),
]


def say(message: str) -> None:
    """Tell the person something, without disturbing a program that reads stdout."""
    typer.echo(message, err=True)


def print_json(value: object) -> None:
    """Print one JSON document."""
    typer.echo(json.dumps(value, indent=2, default=str))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print aligned columns. No cell is cut, or read as markup or terminal codes."""
    lines = [list(columns), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    if title:
        typer.echo(title)
    typer.echo("\n".join([typer.style(header, bold=True), *body]))


def _cell(value: object) -> str:
    text = "-" if value is None or value == "" else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show that work goes on: a spinner on a terminal, else a line for each new message."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(message)) as status:
            yield lambda text: status.update(Text(text))
        return

    def update(text: str) -> None:
        nonlocal message
        if text != message:
            say(message := text)

    say(message)
    yield update
