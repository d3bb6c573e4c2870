"""export, report and top."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logisched_cli.output import AsJson, Backend, Cluster, print_json, print_table, progress, say

if TYPE_CHECKING:
    from logisched.model.site import Site
    from logisched.monitor import Report
    from logisched.slurm.connect import Access

app = typer.Typer()

# Read as polars and numpy load: one thread and one heap keep the exporter small on a large host.
_SMALL_DAEMON = {
    "POLARS_MAX_THREADS": "1",
    "POLARS_ENGINE_AFFINITY": "in-memory",
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:50,muzzy_decay_ms:0",
    "OPENBLAS_NUM_THREADS": "1",
}
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from malloc.h

Window = Annotated[
    str | None, typer.Option("--window", "--last", help="How far back to look, such as 6h or 30d.")
]


@app.command()
def report(
    file: Annotated[
        Path | None, typer.Argument(help="Saved sacct output. With none, the cluster is read.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(help="sacct's field names, for a file with no header.")
    ] = None,
    window: Window = None,
    time_zone: Annotated[str | None, typer.Option(help="The zone of the file's times.")] = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="GPUs of the file's cluster.")] = None,
    cpus: Annotated[int | None, typer.Option(min=1, help="CPUs of the file's cluster.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page with charts here.")] = None,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Show waits, utilization, success, cost and service levels.

    \b
    To save a dump:
      TZ=UTC sacct -aDP --starttime now-30days --format ALL > jobs.txt
    """
    from logisched.config import load_site
    from logisched.monitor import Monitor, analyze_dump, render_html, summary
    from logisched.user_files import check_writable, write_file

    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv, not both")
    if file is None and (columns or time_zone or gpus or cpus):
        raise typer.BadParameter("--columns, --time-zone, --gpus and --cpus describe a FILE")
    if file and html and file.exists() and html.exists() and html.samefile(file):
        raise typer.BadParameter(f"--html would overwrite {file}: name another file")
    check_writable(html)
    with progress(f"Reading {file or 'the cluster'}"):
        if file is None:
            result = Monitor(*_connect(cluster, backend), window=_seconds(window)).report()
        else:
            result = analyze_dump(
                file,
                load_site().on(cluster),
                columns=columns.split(",") if columns else None,
                time_zone=time_zone,
                window=_seconds(window),
                capacity={name: size for name, size in (("gpu", gpus), ("cpu", cpus)) if size},
            )
    if html:
        write_file(html, render_html(result).encode())
        say(f"Wrote {html}")
    if as_json:
        print_json(result.to_dict())
    elif as_csv:
        typer.echo(summary.to_csv(result), nl=False)
        for note in result.notes:
            say(note)
    else:
        _show(result)


@app.command()
def top(
    window: Window = "1h",
    interval: Annotated[str, typer.Option(help="Time between reads of Slurm.")] = "5s",
    once: Annotated[bool, typer.Option("--once", help="Show one screen and exit.")] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Watch waits, queues and utilization, live. Ctrl-C leaves."""
    from rich.console import Console

    from logisched.monitor import Monitor

    monitor, pause = (
        Monitor(*_connect(cluster, backend), window=_seconds(window)),
        _seconds(interval),
    )
    if once or not sys.stdout.isatty():
        return _show(monitor.report(), brief=True)
    with (console := Console()).screen():
        while True:
            reading = monitor.refresh()
            console.clear()
            if reading.report:
                _show(reading.report, brief=True)
            else:
                say(f"Slurm cannot be read; trying again. {reading.errors['queue']}")
            time.sleep(pause or 0)


@app.command()
def export(
    once: Annotated[bool, typer.Option("--once", help="Print the metrics and exit.")] = False,
    host: Annotated[str | None, typer.Option(help="Listen here, not on loopback.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default 9717.")] = None,
    interval: Annotated[str | None, typer.Option(help="Time between reads of Slurm.")] = None,
    window: Window = None,
    history: Annotated[
        Path | None, typer.Option(help="The SQLite file that counters are kept in.")
    ] = None,
    rules: Annotated[
        bool, typer.Option("--rules", help="Print Prometheus rules for this site's classes.")
    ] = False,
    cluster: Cluster = None,
    backend: Backend = None,
) -> None:
    """Serve Prometheus metrics, and the report as a page."""
    _keep_small()

    from logisched import Client
    from logisched.config import load_site
    from logisched.monitor import Exporter, History, Monitor, history_path, render_rules
    from logisched.serving.metrics import ServiceCollector

    if rules:
        return typer.echo(render_rules(load_site().on(cluster)), nl=False)
    logging.basicConfig(format="%(message)s" if once else "%(asctime)s %(message)s")
    access, site = _connect(cluster, backend)
    settings = site.monitor
    if history is None and (settings.history or not once):
        history = history_path(site, cluster)
    kept = History(site, history)
    monitor = Monitor(
        access, site, kept, window=_seconds(window), max_groups=settings.max_label_values
    )
    services = ServiceCollector(Client(cluster, backend=backend))
    exporter = Exporter(
        monitor, _seconds(interval) or settings.interval.total_seconds(), [services]
    )
    if once:
        reading = exporter.refresh()
        typer.echo(exporter.metrics(), nl=False)
        if reading.report is None:
            raise reading.errors["queue"]
        return None
    with exporter.listen(host or settings.host, settings.port if port is None else port) as server:
        say(f"Serving http://{host or settings.host}:{server.server_port}/metrics")
        signal.signal(signal.SIGTERM, _leave)
        gc.freeze()  # else each long queue sets off a collection through all that was imported
        return exporter.run(threading.Event())


def _keep_small() -> None:
    import ctypes

    for name, value in _SMALL_DAEMON.items():
        os.environ.setdefault(name, value)
    # Left to itself, glibc keeps the buffers of a long queue for good, and for each thread.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        mallopt(_M_ARENA_MAX, 1)


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one must not break into the clean-up
    sys.exit()


def _connect(cluster: str | None, backend: str | None) -> "tuple[Access, Site]":
    from logisched.config import load_site
    from logisched.slurm.connect import connect

    site = load_site().on(cluster)
    connection = site.connection(cluster)
    return connect(connection.model_copy(update={"backend": backend or connection.backend})), site


def _seconds(duration: str | None) -> float | None:
    from logisched.model.units import seconds

    if duration is not None and seconds(duration) < 1:
        raise typer.BadParameter(f"{duration} is shorter than a second")
    return None if duration is None else seconds(duration)


def _show(result: "Report", *, brief: bool = False) -> None:
    from logisched.monitor import summary

    headlines = summary.headlines(result)
    print_table(list(headlines), [list(headlines.values())], summary.period(result))
    for section in summary.sections(result, brief=brief):
        print_table(section.columns, section.rows, f"\n{section.title}")
    remarks = [*(finding.text for finding in result.diagnosis), *(() if brief else result.hints)]
    for remark in (*remarks, *result.notes):
        typer.echo(f"\n{remark}")
