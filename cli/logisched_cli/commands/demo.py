"""`logisched demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Start a real Slurm, fill it with batch work, and watch urgent jobs preempt their way in."""
    from logisched_workloads.demo import run

    raise typer.Exit(run())
