"""`logisched status`, `list`, `wait`, `logs`, `cancel` and `clean`."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched import Job, Status

app = typer.Typer()
Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
STILL_RUNNING = 124  # as timeout(1) exits


@app.command()
def status(
    ids: Ids, as_json: AsJson = False, cluster: Cluster = None, backend: Backend = None
) -> None:
    """Show how jobs stand, and why they wait."""
    from logisched import Client

    with Client(cluster, backend=backend, patience="10s") as client:
        statuses = [job.status() for job in client.jobs_by_id(ids)]
    _show(statuses, as_json, alone=len(ids) == 1)


@app.command("list")
def list_jobs(
    since: Annotated[str, typer.Option(help="Also show ended jobs this recent.")] = "12h",
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """List your queued, running and recent jobs."""
    from logisched import Client

    with Client(cluster, backend=backend, patience="10s") as client:
        _show([job.status() for job in client.jobs(since)], as_json, alone=False)


@app.command()
def wait(
    ids: Ids,
    timeout: Annotated[str | None, typer.Option(help="Give up after this long (exit 124).")] = None,
    as_json: AsJson = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Wait for jobs, and exit with the code of the first that failed."""
    from logisched import Client
    from logisched.model.units import seconds

    limit = None if timeout is None else seconds(f"{timeout}s" if timeout.isdecimal() else timeout)
    with Client(cluster, backend=backend) as client:
        statuses = follow(client.jobs_by_id(ids), limit)
    if as_json:
        _show(statuses, as_json, alone=len(ids) == 1)
    exit_as(statuses)


@app.command()
def logs(
    job_id: Annotated[str, typer.Argument(metavar="ID")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Print a job's output."""
    from logisched import Client

    with Client(cluster, backend=backend) as client:
        for text in client.job(job_id).stream_logs(follow=follow):
            sys.stdout.write(text)
            sys.stdout.flush()


@app.command()
def cancel(ids: Ids, cluster: Cluster = None, backend: Backend = None) -> None:
    """End jobs. One that has ended already is left as it is."""
    from logisched import Client

    with Client(cluster, backend=backend) as client:
        client.cancel(client.jobs_by_id(ids))


@app.command()
def clean(
    older_than: Annotated[str, typer.Option(help="Keep jobs that ended more recently.")] = "30d",
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Remove old jobs' logs, results and checkpoints. This frees their keys."""
    from logisched import Client

    with Client(cluster, backend=backend) as client, progress("Looking for old jobs"):
        removed = client.clean(older_than)
    say(f"Removed {removed} job folders.")


def follow(jobs: Sequence["Job[Any]"], timeout: float | None = None) -> list["Status"]:
    """Wait for jobs with progress, and say why any of them failed."""
    from logisched import as_completed
    from logisched.client.status import going_on

    what = f"job {jobs[0].id}" if len(jobs) == 1 else f"{len(jobs)} jobs"
    try:
        with progress(f"Waiting for {what}") as update:
            for ended, _ in enumerate(as_completed(jobs, timeout), 1):
                if ended < len(jobs):
                    update(f"{ended} of {what} have ended")
    except TimeoutError:
        say(f"Stopped waiting. {going_on([job.id for job in jobs])}")
        raise typer.Exit(STILL_RUNNING) from None
    errors = [error for job in jobs if (error := job.exception())]
    for error in errors:
        say(str(error.__cause__ or error))
    if len(jobs) == 1 and not errors:
        say(f"Completed; `logisched logs {jobs[0].id}` shows its output.")
    return [job.wait() for job in jobs]


def exit_as(statuses: Sequence["Status"]) -> None:
    """Exit with the code of the first job that did not succeed."""
    for each in statuses:
        if each.state != "COMPLETED":
            raise typer.Exit(min(each.exit_code or 1, 255))


def _show(statuses: Sequence["Status"], as_json: bool, *, alone: bool) -> None:
    from dataclasses import asdict

    from logisched.model.units import format_duration

    if as_json:
        objects = [
            asdict(s) | {"blocked": s.blocked, "explanation": s.explanation} for s in statuses
        ]
        return print_json(objects[0] if alone else objects)

    def span(start: float | None, end: float | None, each: "Status") -> str | None:
        end = end or (None if each.state.final else time.time())
        return format_duration(max(0, round(end - start))) if start and end else None

    return print_table(
        ["ID", "CLASS", "NAME", "STATE", "WAITED", "RAN", "NODES", "WHY"],
        [
            [
                *(each.id, each.job_class, each.name, each.state + " (blocked)" * each.blocked),
                span(each.submitted, each.started or each.ended, each),
                span(each.started, each.ended, each),
                *(each.nodes, each.explanation),
            ]
            for each in statuses
        ],
    )
