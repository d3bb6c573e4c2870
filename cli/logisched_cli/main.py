"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

import importlib
import pkgutil
import sys

import typer

from logisched.model.errors import InputError, LogischedError, Unavailable
from logisched_cli import commands

BAD_INPUT = 64  # sysexits.h, so that scripts can tell these from a job's own failure
TRY_AGAIN = 75

app = typer.Typer(
    name="logisched",
    help="Typed job classes, exactly-once submission and service levels for Slurm.",
    no_args_is_help=True,
    rich_markup_mode=None,  # rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    """Run the command line."""
    try:
        app()
    except (LogischedError, OSError) as error:
        for line in (f"Error: {error}", *getattr(error, "__notes__", ())):
            typer.echo(line, err=True)
        if isinstance(error, InputError):
            sys.exit(BAD_INPUT)
        sys.exit(TRY_AGAIN if isinstance(error, Unavailable) else 1)
