"""A compressed day on the mini cluster: the controller against a fixed reservation with FIFO.

Every case has its own eight GPUs, service and jobs, and all of them live through the day together.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks.allocation_scenarios import Kind, generate
from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Client, Eta, Job, Planned, Training
from logisched.model.errors import LogischedError
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.planning.allocation import BatchJob
from logisched.serving import Limits, Service
from logisched.testing import wait_until
from logisched_cli.output import say

# There is work for every GPU all day. With a short queue, no scheduler has much to gain.
DAY = generate(Kind(gpus=8, jobs=20, load=1.0, peaks=(6,)), seed=2001)
[CURVE] = DAY.services
STEP_SECONDS = 8  # stands for half an hour
DAY_SECONDS = DAY.steps * STEP_SECONDS
REQUEST_SECONDS = 0.25  # of a GPU
REQUESTS_PER_REPLICA = 192  # per minute, which keeps it 80% busy
ANSWER_WITHIN = 2.0  # seconds; a later answer does not count as served
WARM_UP_SECONDS = 40  # from writing the forecast to the start of the day

# It stands for work that scales with its GPUs.
BATCH_WORK = (
    "import os, sys, time; time.sleep(float(sys.argv[1]) / int(os.environ['SLURM_GPUS_ON_NODE']))"
)


class Case(NamedTuple):
    """One way to run the day. Its name is also its partition's."""

    name: str
    forecast: float | None = 1.0
    """The forecast over the true demand. None is no controller."""
    kill_at: float = math.inf
    """The share of the day after which the controller is killed, never to return."""


CASES = (
    Case("fifo", forecast=None),
    Case("controlled"),
    Case("forecast-low", forecast=0.8),
    Case("forecast-high", forecast=1.2),
    Case("killed-midway", kill_at=0.5),
)


class Outcome(NamedTuple):
    """What one case achieved within the day."""

    utilization: float
    served: float
    preemptions: int
    started_after_kill: int


def cluster_config() -> str:
    """A rack of two nodes for each case, and no backfill, so that Slurm's own order is FIFO."""
    pools = {case.name: f"gpu[{2 * n + 1}-{2 * n + 2}]" for n, case in enumerate(CASES)}
    lines = ["[policy]", "backfill = false", 'cpu_nodes = "cpu1"', "[policy.racks]"]
    lines += [f'{name} = "{nodes}"' for name, nodes in pools.items()]
    lines += ["[policy.partitions]", 'research-cpu = { pool = "cpu", default = true }']
    lines += ['production-cpu = { pool = "cpu" }']
    lines += [f'{name} = {{ pool = "gpu" }}' for name in ("production", "research")]
    lines += [f'{name} = {{ pool = "gpu", nodes = "{nodes}" }}' for name, nodes in pools.items()]
    return "\n".join(lines)


def write_config(case: Case, folder: Path) -> Path:
    """The config of a case's owner, with the default timings compressed like the day."""
    path = folder / f"{case.name}.toml"
    path.write_text(f"""
        cluster.folder = "{folder / case.name}"
        [control]
        partition = "{case.name}"
        step = "{STEP_SECONDS}s"
        horizon = "{DAY_SECONDS}s"
        interval = "2s"
        budget = "50ms"
        warm_up = "4s"
        [control.services.eta]
        requests_per_replica = {REQUESTS_PER_REPLICA}
        swap_cap = {CURVE.swap_cap}
        forecast = "{path.with_suffix(".csv")}"
    """)
    return path


def write_forecast(path: Path, dawn: float, error: float) -> None:
    """Three days, since the horizon reaches into tomorrow."""
    rows = ["time,requests_per_minute"]
    for step in range(-DAY.steps, 2 * DAY.steps):
        at = datetime.fromtimestamp(dawn + step * STEP_SECONDS, UTC)
        rate = error * REQUESTS_PER_REPLICA * CURVE.demand[step % DAY.steps]
        rows.append(f"{at.isoformat()},{rate:.1f}")
    path.write_text("\n".join(rows))


def answer(request: int) -> int:
    """The service's handler."""
    time.sleep(REQUEST_SECONDS)
    return request


def submit(client: Client, job: BatchJob, gpus: int, **fields: object) -> Job[None]:
    """Submit a job of the day, with the loose time limit that people give."""
    gpu_seconds = job.work * STEP_SECONDS
    limit = timedelta(seconds=2 * gpu_seconds / gpus)
    job_class = Training(name=job.name, gpus=gpus, time=limit).but(**fields)
    return client.submit(job_class, [sys.executable, "-Sc", BATCH_WORK, str(gpu_seconds)])


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.time()))


def submit_jobs(client: Client, case: Case, dawn: float) -> None:
    """Hand in each job at its arrival."""
    for job in DAY.jobs:
        sleep_until(dawn + job.arrival * STEP_SECONDS)
        half_a_day = timedelta(seconds=DAY_SECONDS / 2)
        planned = Planned(priority=job.priority, min_gpus=job.min_gpus, max_wait=half_a_day)
        opts_in = case.forecast and not job.running
        submit(client, job, job.max_gpus, partition=case.name, planned=planned if opts_in else None)


def send_requests(service: Service[int, int], dawn: float) -> tuple[int, int]:
    """Send the day's requests on time, however the last ones fared. Counts served and sent."""

    def is_served(due: float) -> bool:
        try:
            service(1)
        except LogischedError:
            return False
        return time.time() - due <= ANSWER_WITHIN

    with ThreadPoolExecutor(64) as callers:
        calls, due = [], dawn
        while due < dawn + DAY_SECONDS:
            sleep_until(due)
            calls.append(callers.submit(is_served, due))
            due += 60 / (REQUESTS_PER_REPLICA * CURVE.demand[int((due - dawn) // STEP_SECONDS)])
    return sum(call.result() for call in calls), len(calls)


def close_the_books(client: Client, case: Case, dawn: float) -> list[JobRecord]:
    """The day's attempts. Accounting lists only those that have ended, so end the rest."""
    unfinished = [job for job in client.jobs() if job.spec.label == "training"]
    started = {job.slurm_id for job in unfinished if job.status().state is State.RUNNING}
    client.cancel(unfinished)

    def attempts() -> list[JobRecord]:
        ended = client.backend.accounting(dawn, time.time())
        return [attempt for attempt in ended if attempt.partition == case.name]

    wait_until(lambda: started <= {attempt.id for attempt in attempts()}, what="accounting")
    return attempts()


def live_the_day(case: Case, config: Path, dawn: float) -> Outcome:
    """Run one case, and measure it from Slurm's accounting and the callers' counts."""
    dusk, killed_at = dawn + DAY_SECONDS, dawn + case.kill_at * DAY_SECONDS
    replicas = CURVE.demand[0] if case.forecast else CURVE.peak
    job_class = Eta(name="eta", partition=case.name, gpus=1, replicas=replicas)
    with ExitStack() as stack:
        client = stack.enter_context(Client(config=config))
        service = stack.enter_context(client.serve(job_class, answer, limits=Limits(pending=4)))
        if case.forecast:
            write_forecast(config.with_suffix(".csv"), dawn, case.forecast)
            controller = subprocess.Popen(
                [sys.executable, "-m", "logisched_cli", "control", "--json"],
                env=os.environ | {"LOGISCHED_CONFIG": str(config)},
                stdout=stack.enter_context(config.with_suffix(".jsonl").open("w")),
            )
            stack.enter_context(controller)
            stack.callback(controller.terminate)
        with ThreadPoolExecutor() as threads:
            submitting = threads.submit(submit_jobs, client, case, dawn)
            calling = threads.submit(send_requests, service, dawn)
            if killed_at < dusk:
                sleep_until(killed_at)
                controller.kill()
        submitting.result()
        served, sent = calling.result()
        if case.forecast:
            controller.terminate()
            controller.wait()
        attempts = close_the_books(client, case, dawn)

    names = {job.name for job in DAY.jobs}
    runs = [run for run in attempts if run.name in names and run.start and run.start < dusk]
    good = [run for run in runs if run.state is State.COMPLETED or run.end >= dusk]
    batch = sum(run.gpus * (min(run.end, dusk) - max(run.start, dawn)) for run in good)
    return Outcome(
        utilization=100 * (batch + served * REQUEST_SECONDS) / (DAY.gpus * DAY_SECONDS),
        served=100 * served / sent,
        preemptions=sum(run.state in (State.PREEMPTED, State.REQUEUED) for run in attempts),
        started_after_kill=sum(run.start > killed_at for run in runs),
    )


def figures(outcomes: dict[str, Outcome]) -> Iterator[Figure]:
    """Only the case with a right forecast has targets for its gain and its service."""
    for case in CASES:
        name, outcome = case.name, outcomes[case.name]
        least_gain, least_served = (20, 99) if name == "controlled" else (None, None)
        yield Figure(f"{name}: useful utilization", outcome.utilization, "%")
        if case.forecast:
            gain = outcome.utilization - outcomes["fifo"].utilization
            yield Figure(f"{name}: gain over FIFO", gain, "points", at_least=least_gain)
        yield Figure(f"{name}: demand served", outcome.served, "%", at_least=least_served)
        yield Figure(f"{name}: preemptions", outcome.preemptions, at_most=0)
        if case.kill_at < 1:
            yield Figure(f"{name}: jobs started after it", outcome.started_after_kill)


def main() -> int:
    move_to_login_node(config=cluster_config())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        configs = [write_config(case, Path(folder)) for case in CASES]
        say("Running each job once on four GPUs, so that accounting knows its length")
        with Client(config=configs[0]) as client:
            for past_run in [submit(client, job, gpus=4) for job in DAY.jobs]:
                past_run.result()
        say(f"Living through a day of {DAY_SECONDS} s")
        dawn = math.ceil(time.time()) + WARM_UP_SECONDS
        with ThreadPoolExecutor(len(CASES)) as threads:
            outcomes = threads.map(live_the_day, CASES, configs, [dawn] * len(CASES))
            by_name = {case.name: outcome for case, outcome in zip(CASES, outcomes, strict=True)}
    return report("A compressed day", figures(by_name))


if __name__ == "__main__":
    sys.exit(main())
