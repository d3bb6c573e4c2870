"""The demo: a full cluster, urgent jobs that preempt their way in, and the waits in Prometheus."""

import importlib
import os
import tempfile
import time
from contextlib import ExitStack, chdir
from typing import Any

import urllib3

from logisched import Analytics, Client, Dispatch, Job, JobClass, Training, Vision
from logisched.model.connection import Connection
from logisched.model.errors import extra
from logisched.model.site import Site
from logisched.model.states import State
from logisched.planning.load import Stream, generate
from logisched.planning.replay import replay
from logisched.slurm.connect import connect
from logisched.testing import on_login_node, wait_until
from logisched.testing.errors import MiniClusterError, NoContainers

with extra("demo"):
    for library in ("docker", "polars", "pyvrp"):  # Else each would ask for an extra of its own.
        importlib.import_module(library)

    from rich.console import Console
    from rich.table import Table

    from logisched.monitor import Monitor
    from logisched.testing import MiniCluster, Setup
    from logisched_workloads.dispatch import example, optimize

PROMETHEUS = "http://127.0.0.1:9090/api/v1/query"  # as seen from the login node
PATIENCE = 300  # seconds
TRAFFIC = [
    Stream("eta", share=2, median_seconds=1, cpus={1: 1}, spread=0.3),
    Stream("dispatch", share=2, median_seconds=2, cpus={2: 1}, spread=0.3),
    Stream("vision", share=2, median_seconds=2, gpus={1: 1}, spread=0.3),
    Stream("analytics", share=1, median_seconds=3, cpus={4: 1}, spread=0.3),
    Stream("fill", share=1, median_seconds=2, cpus={1: 1}, spread=0.3),
]
Waits = dict[str, tuple[float, float]]
"""P50 and P95 in seconds, by class."""

console = Console(highlight=False, markup=False, soft_wrap=True)


def run() -> int:
    """Play the demo on a mini cluster or, where no container can run, on the local backend."""
    try:
        return _on_the_cluster() if on_login_node() else _from_the_host()
    except KeyboardInterrupt:
        return 130  # With no advice on cancelling: its jobs are gone, or end within seconds.


def _from_the_host() -> int:
    with ExitStack() as stack:
        # Away from the user's own config, which describes some other cluster.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(chdir(folder))
        _heading("Starting a real Slurm in a container")
        cluster = MiniCluster.temporary(Setup(monitoring=True), progress=console.print)
        try:
            stack.enter_context(cluster)
        except NoContainers as error:
            console.print(f"No container can run here: {error}")
            _on_the_local_backend(folder)
            return 0
        clean = ["env", "-uLOGISCHED_CONFIG", "-uLOGISCHED_BACKEND"]
        code = cluster.attach([*clean, "logisched", "demo"])
    console.print("\nThat cluster is gone. For one that stays: logisched cluster up")
    return code


def _on_the_cluster() -> int:
    _ask_prometheus("up")  # Fail now, not at the end, on a cluster that has none.
    with Client() as client, ExitStack() as batch_work:
        _heading("Filling the racks with Training and the CPU nodes with Analytics")
        batch: list[Job[Any]] = []
        batch_work.callback(client.cancel, batch)
        for kind in _fillers(client):
            batch.append(client.submit(kind, ["sleep", "3600"]))
        wait_until(lambda: all(map(_is_running, batch)), PATIENCE, "the batch jobs to start")
        for job in batch:
            console.print(f"{_title(job)} holds {job.status().nodes}")

        _heading("A Vision job and a Dispatch job arrive at the full cluster")
        _urgent_work(client)
        for job in batch:
            if job.status().attempt > 1 or not _is_running(job):
                console.print(f"{_title(job)} was preempted and requeued")

        _heading("Twenty seconds of mixed traffic")
        traffic = replay(client, generate(TRAFFIC, jobs=24, seconds=20, seed=1))
        batch_work.close()
        for job in traffic:
            job.wait(timeout=PATIENCE)
        console.print(f"{len(traffic)} jobs ran; the batch jobs were cancelled to let the last in")

        _heading("Queue wait, as read back from Prometheus")
        _show(_waits_in_prometheus(since=time.time()))
    return 0


def _on_the_local_backend(folder: str) -> None:
    _heading("Using the local backend: the same calls as subprocesses, with nothing to preempt")
    site = Site(cluster=Connection(backend="local", folder=folder))
    with Client(backend="local", config=site) as client:
        batch = [client.submit(kind, ["sleep", "1"]) for kind in (Training(), Analytics())]
        _urgent_work(client)
        for job in batch:
            job.wait(PATIENCE)
    _heading("Queue wait, from the local backend's own records")
    classes = Monitor(connect(site.connection()), site).report().classes
    waits = {name: each.queue_wait_seconds for name, each in classes.items() if each.started}
    _show({name: (wait.p50 or 0, wait.p95 or 0) for name, wait in waits.items()})


def _fillers(client: Client) -> list[JobClass]:
    racks = client.backend.topology().blocks.values()
    cpu_nodes = [node for node in client.backend.nodes() if not node.gpus]
    return [
        *(Training(gpus=4 * len(rack)) for rack in racks),
        *(Analytics(cpus=node.cpus) for node in cpu_nodes),
    ]


def _urgent_work(client: Client) -> None:
    vision = client.submit(Vision(), lambda: os.environ.get("CUDA_VISIBLE_DEVICES"))
    dispatch = client.submit(Dispatch(cpus=2), optimize, example(stops=60, seed=0), seconds=3)
    plan = dispatch.result(timeout=PATIENCE)
    console.print(f"{_how_it_started(dispatch)}, and planned the routes: {plan.summary()}")
    gpu = vision.result(timeout=PATIENCE)
    console.print(_how_it_started(vision) + (f", and was given GPU {gpu}" if gpu else ""))


def _how_it_started(job: Job[Any]) -> str:
    status = job.status()
    wait = (status.started or 0) - (status.submitted or 0)
    return f"{_title(job)} started on {status.nodes or 'this machine'} after {wait:.0f} s"


def _title(job: Job[Any]) -> str:
    return f"{str(job.status().job_class).capitalize()} job {job.id}"


def _is_running(job: Job[Any]) -> bool:
    return job.status().state == State.RUNNING


def _waits_in_prometheus(since: float) -> Waits:
    def has_caught_up() -> bool:
        age = "logisched_exporter_data_age_seconds"
        return _ask_prometheus(f"min(timestamp({age}) - {age})").get("", 0) > since + 2

    wait_until(has_caught_up, PATIENCE, "the exporter to read Slurm again")
    p50, p95 = (_ask_prometheus(f"logisched_queue_wait_{p}_seconds") for p in ("p50", "p95"))
    return {name: (p50[name], p95[name]) for name in p50.keys() & p95.keys()}


def _ask_prometheus(query: str) -> dict[str, float]:
    try:
        reply = urllib3.request("GET", PROMETHEUS, fields={"query": query}, timeout=PATIENCE)
    except urllib3.exceptions.HTTPError:
        raise MiniClusterError("The demo needs a cluster that runs Prometheus") from None
    series = reply.json()["data"]["result"]
    return {each["metric"].get("job_class", ""): float(each["value"][1]) for each in series}


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _show(waits: Waits) -> None:
    table = Table("Class", "P50", "P95", box=None, pad_edge=False)
    for name in sorted(waits, key=waits.__getitem__):
        table.add_row(name, *(f"{wait:.1f} s" for wait in waits[name]))
    console.print(table)
