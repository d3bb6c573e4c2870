"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

import gc
import importlib
import pkgutil
import sys

import typer

from logisched.model.errors import InputError, LogischedError, Unavailable
from logisched_cli import commands
from logisched_cli.output import say

BAD_INPUT = 64  # sysexits.h, so that scripts can tell these from a job's own failure
TRY_AGAIN = 75


def build_app(command: str = "") -> typer.Typer:
    """All commands; or, to start sooner, just those of the module that is named like this one."""
    app = typer.Typer(
        name="logisched",
        help="Typed job classes, exactly-once submission and service levels for Slurm.",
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
        raise
    finally:
        gc.freeze()  # spares the collections at exit


def _say_notes(error: BaseException | None) -> None:
    while error:
        for note in getattr(error, "__notes__", ()):
            say(note)
        error = error.__context__
