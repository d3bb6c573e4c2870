"""`logisched demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Watch urgent jobs preempt their way into a real Slurm.

    It starts a cluster in a container, fills it with batch work, and removes it at the end.
    """
    from logisched_workloads.demo import run

    raise typer.Exit(run())
