"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

import gc
import importlib
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from logisched.model.errors import InputError, LogischedError, Unavailable
from logisched_cli import commands
from logisched_cli.output import say

BAD_INPUT = 64  # sysexits.h, so that scripts can tell these from a job's own failure
TRY_AGAIN = 75
SECTIONS = {
    "Jobs": ("submit", "status", "list", "wait", "logs", "cancel", "why", "classes", "clean"),
    "Services": ("serve", "services"),
    "Your cluster": ("init", "doctor", "policy", "top", "report", "export", "racks"),
    "Planning": ("simulate", "allocate", "control"),
    "Workloads": ("dispatch", "eta", "vision", "train"),
    "Trying it out": ("demo", "cluster"),
}


class _Sectioned(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(8), self.commands[name].get_short_help_str(200)) for name in names]
                )


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"logisched {version('logisched')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typed job classes, exactly-once submission and service levels for Slurm."""


def build_app(command: str = "") -> typer.Typer:
    """All commands; or, to start sooner, just those of the module that is named like this one."""
    app = typer.Typer(
        name="logisched",
        cls=_Sectioned,
        callback=_options,
        no_args_is_help=True,
        rich_markup_mode=None,  # rich would double the time that --help takes
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [command] if command in modules else modules:
        app.add_typer(importlib.import_module(f"{commands.__name__}.{name}").app)
    return app


def main() -> None:
    """Run the command line."""
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        build_app(*sys.argv[1:2])()
    except (LogischedError, OSError) as error:
        say(f"Error: {error}")
        _say_notes(error)
        if isinstance(error, InputError):
            sys.exit(BAD_INPUT)
        sys.exit(TRY_AGAIN if isinstance(error, Unavailable) else 1)
    except SystemExit as stop:
        _say_notes(stop)  # typer exits quietly on Ctrl-C, whose notes name the jobs that go on
        if stop.code == 2 and not isinstance(stop.__context__, typer.Exit):
            sys.exit(BAD_INPUT)  # wrong usage must not pass for `policy plan`'s "it differs"
        raise
    finally:
        gc.freeze()  # spares the collections at exit


def _say_notes(error: BaseException | None) -> None:
    while error:
        for note in getattr(error, "__notes__", ()):
            say(note)
        error = error.__context__
