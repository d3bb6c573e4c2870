"""Warm calls: logisched beside Parsl HTEX and dask-jobqueue, the ETA model, and faults under load.

Each system gets two one-CPU workers as Slurm jobs on the same cluster, one system at a time.
"""

import logging
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Client, Eta
from logisched.testing import wait_until
from logisched_cli.output import say

WORKERS = 2
SINGLE_CALLS = 500
MANY_CALLS = 5000
FAULT_CALLS = 10_000
CALLERS = 8


class System(NamedTuple):
    """A way to make one call, and the system's quickest way to make many."""

    one: Callable[[Any], Any]
    many: Callable[[Sequence[Any]], list[Any]]


def increment(number: int) -> int:
    return number + 1


@contextmanager
def logisched_service(folder: Path) -> Iterator[System]:
    with Client() as client, client.serve(Eta(replicas=WORKERS), increment) as service:
        yield System(service, service.map)


@contextmanager
def parsl_htex(folder: Path) -> Iterator[System]:
    import parsl
    from parsl.providers import SlurmProvider

    provider = SlurmProvider(init_blocks=WORKERS, max_blocks=WORKERS, exclusive=False)
    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, provider=provider, encrypted=False
    )
    # Its debug log is off, which makes it quicker than its default.
    config = parsl.Config(
        executors=[executor], strategy="none", run_dir=str(folder), initialize_logging=False
    )
    with parsl.load(config):
        app = parsl.python_app(increment)
        wait_until(lambda: len(executor.connected_managers()) == WORKERS, what="Parsl's workers")
        yield System(
            lambda number: app(number).result(),
            lambda numbers: [future.result() for future in [app(number) for number in numbers]],
        )


@contextmanager
def dask_jobqueue(folder: Path) -> Iterator[System]:
    import distributed
    from dask_jobqueue import SLURMCluster

    cluster = SLURMCluster(
        n_workers=WORKERS,
        cores=1,
        memory="1GB",
        log_directory=str(folder),
        scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
        silence_logs=logging.ERROR,
    )
    with cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(WORKERS, timeout=120)
        yield System(
            lambda number: client.submit(increment, number, pure=False).result(),
            lambda numbers: client.gather(client.map(increment, numbers, pure=False)),
        )


def latencies_ms(call: Callable[[Any], Any], requests: Sequence[Any]) -> list[float]:
    """One call after another. The first tenth is a warm-up."""
    times = []
    for request in requests:
        started = time.perf_counter()
        call(request)
        times.append(1000 * (time.perf_counter() - started))
    return times[len(times) // 10 :]


def calls_per_second(many: Callable[[Sequence[int]], list[int]]) -> float:
    started = time.perf_counter()
    replies = many(range(MANY_CALLS))
    seconds = time.perf_counter() - started
    assert replies == list(range(1, MANY_CALLS + 1))
    return MANY_CALLS / seconds


def compare(folder: Path) -> Iterator[Figure]:
    """A trivial handler on each system."""
    systems = {"logisched": logisched_service, "Parsl": parsl_htex, "dask": dask_jobqueue}
    latency, rate = {}, {}
    for name, start in systems.items():
        say(f"Timing {name}")
        with start(folder) as system:
            latency[name] = median(latencies_ms(system.one, range(SINGLE_CALLS)))
            rate[name] = calls_per_second(system.many)
            yield Figure(f"{name}: one call, P50", latency[name], "ms")
            yield Figure(f"{name}: {MANY_CALLS:,} calls", rate[name], "calls/s")
            if name == "logisched":
                unbatched = calls_per_second(lambda numbers: list(map(system.one, numbers)))
                yield Figure(f"{name}: {MANY_CALLS:,} calls, one at a time", unbatched, "calls/s")
    our_latency, our_rate = latency.pop("logisched"), rate.pop("logisched")
    yield Figure("one at a time, against the better peer", unbatched / max(rate.values()), "x", 2)
    yield Figure("one call, against the better peer", min(latency.values()) / our_latency, "x", 2)
    yield Figure("many calls, against the better peer", our_rate / max(rate.values()), "x", 5)


def failures_during(fault: Callable[[], object], call: Callable[[], Any]) -> tuple[int, int]:
    """Calls made and failed. The load lasts until the fault is over, and FAULT_CALLS are made."""
    outcomes: list[bool] = []
    over = threading.Event()

    def keep_calling() -> None:
        while not over.is_set() or len(outcomes) < FAULT_CALLS:
            try:
                call()
                outcomes.append(True)
            except Exception as error:
                say(f"A call failed: {error}")
                outcomes.append(False)

    with ThreadPoolExecutor(CALLERS) as threads:
        for _ in range(CALLERS):
            threads.submit(keep_calling)
        try:
            wait_until(lambda: len(outcomes) > 500, what="the load to start")
            fault()
        finally:
            over.set()
    return len(outcomes), outcomes.count(False)


def real_model(folder: Path) -> Iterator[Figure]:
    """The ETA model: its accuracy, its latency, and calls to it during faults."""
    from logisched_workloads import eta

    say("Training the ETA model")
    eta.write_example(folder / "trips.csv")
    score = eta.train(folder / "trips.csv", folder / "model.json")
    yield Figure("ETA: error of the schedule", score.schedule_error, "min")
    yield Figure("ETA: error of the shifted schedule", score.shifted_schedule_error, "min")
    yield Figure("ETA: error of P50", score.error, "min", at_most=score.schedule_error)
    yield Figure("ETA: arrivals by P90", 100 * score.p90_coverage, "%", 85, 95)

    eta.write_example(folder / "january.csv", days=31, every=5)
    eta.train(folder / "january.csv", folder / "other.json")
    trips = [each.trip for each in eta.read_trips(folder / "january.csv")]
    predictor = eta.Predictor.from_file(folder / "model.json")
    with Client() as client, client.serve(Eta(replicas=WORKERS), predictor) as service:
        percentiles = quantiles(latencies_ms(service, trips), n=100)
        yield Figure("ETA: one call, P50", percentiles[49], "ms", at_most=1)
        yield Figure("ETA: one call, P99", percentiles[98], "ms")

        def end_a_replica(*options: str) -> None:
            victim = service.status().replicas[0].job_id
            subprocess.run(["scancel", *options, victim], check=True)

            def replaced() -> bool:
                ready = {replica.job_id for replica in service.status().replicas}
                return len(ready - {victim}) == WORKERS

            wait_until(replaced, what="the standby to take over")

        faults: dict[str, Callable[[], object]] = {
            "scancel of a replica": end_a_replica,
            "SIGKILL of a replica": lambda: end_a_replica("--full", "--signal=KILL"),
            "rollout": lambda: service.rollout(eta.Predictor.from_file(folder / "other.json")),
        }
        for name, fault in faults.items():
            say(f"Calling during a {name}")
            made, failed = failures_during(fault, lambda: service(trips[0]))
            yield Figure(f"{name}: failed of {made:,} calls", failed, at_most=0)


def main() -> int:
    move_to_login_node()
    with tempfile.TemporaryDirectory() as folder:
        figures = [*compare(Path(folder)), *real_model(Path(folder))]
    return report("Services", figures)


if __name__ == "__main__":
    sys.exit(main())
