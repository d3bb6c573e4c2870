"""The SDK beside bare sbatch, simple_slurm and submitit, on one cluster in one run."""

import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Client, Dispatch
from logisched.testing import wait_until

PLACE = {"partition": "production-cpu", "qos": "dispatch"}
SBATCH = [
    "sbatch",
    "--parsable",
    "--time=5",
    "-o/dev/null",
    *(f"--{k}={v}" for k, v in PLACE.items()),
]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def empty_the_queue() -> None:
    subprocess.run(["scancel", "--me"], check=True)
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]), timeout=300)


def submitit_executor(**parameters: object):
    import submitit

    executor = submitit.SlurmExecutor(tempfile.mkdtemp(dir=Path.home()))
    executor.update_parameters(time=5, **PLACE, **parameters)
    return executor


def submission_rates(client: Client) -> list[Figure]:
    """Jobs that wait for a begin time, so that only submission is measured. Turns alternate."""
    from simple_slurm import Slurm

    simple = Slurm(time=5, begin="now+1hour", output="/dev/null", **PLACE)
    peer = submitit_executor(additional_parameters={"begin": "now+1hour"})
    bare = [*SBATCH, "--begin=now+1hour", "--wrap=true"]
    ways = {
        "bare sbatch": (50, lambda: subprocess.run(bare, capture_output=True, check=True)),
        "logisched, a command": (50, lambda: client.submit(Dispatch(begin="1h"), ["true"])),
        "logisched, a function": (50, lambda: client.submit(Dispatch(begin="1h"), abs, 1)),
        "simple_slurm": (50, lambda: simple.sbatch("true", verbose=False)),
        "submitit": (2, lambda: peer.submit(abs, 1)),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(10):
        for name, (count, submit) in ways.items():
            times[name] += [timed(submit) for _ in range(count)]
    rates = {name: 1 / statistics.mean(each) for name, each in times.items()}
    return [
        *(Figure(f"Submit: {name}", rate, "/s") for name, rate in rates.items()),
        *(
            Figure(f"Submit: {name} / bare sbatch", rate / rates["bare sbatch"], at_least=0.7)
            for name, rate in rates.items()
            if name.startswith("logisched")
        ),
    ]


def latencies(client: Client) -> list[Figure]:
    """Slurm schedules on a one-second tick, so all ways start at the same points of it."""
    peer, folder = submitit_executor(), Path(tempfile.mkdtemp(dir=Path.home()))

    def bare() -> None:
        answer = folder / str(time.time_ns())
        code = f"open('{answer}', 'w').write(str(abs(1)))"
        subprocess.run(
            [*SBATCH, f'--wrap={sys.executable} -c "{code}"'], capture_output=True, check=True
        )
        while not answer.exists():
            time.sleep(0.002)

    ways = {
        "bare sbatch": bare,
        "submit().result()": lambda: client.submit(Dispatch(), abs, 1).result(),
        "run()": lambda: client.run(Dispatch(), abs, 1),
        "submitit": lambda: peer.submit(abs, 1).result(),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for phase in range(20):
        for name, work in ways.items():
            time.sleep((phase / 20 - time.time()) % 1)
            times[name].append(timed(work))
    mean = {name: 1000 * statistics.mean(each) for name, each in times.items()}
    behind = mean["submit().result()"] - mean["bare sbatch"]
    return [
        *(Figure(f"To a result: {name}", value, "ms") for name, value in mean.items()),
        Figure("run() / submitit", mean["run()"] / mean["submitit"], at_most=0.2),
        Figure("submit().result() behind bare sbatch", behind, "ms", at_most=150),
    ]


def maps(client: Client) -> list[Figure]:
    peer, items = submitit_executor(), list(range(200))

    def batched() -> list[int]:
        with peer.batch():
            jobs = [peer.submit(abs, item) for item in items]
        return [job.result() for job in jobs]

    ways = {
        "logisched": lambda: list(client.map(Dispatch(), abs, items)),
        "logisched, unpacked": lambda: list(client.map(Dispatch(), abs, items, pack=1)),
        "submitit map_array": lambda: [job.result() for job in peer.map_array(abs, items)],
        "submitit batch": batched,
    }
    times = {}
    for name, work in ways.items():
        empty_the_queue()
        times[name] = timed(work)
    gain = times["submitit map_array"] / times["logisched"]
    return [
        *(Figure(f"Map of 200: {name}", value, "s") for name, value in times.items()),
        Figure("map_array / map", gain, at_least=5),
    ]


def cost_of_watching(count: int) -> tuple[float, float]:
    """Slurm calls per poll and peak megabytes, in a process that waits for this many jobs."""
    client, calls = Client(), []
    jobs = [client.submit(Dispatch(begin="1h"), abs, 1) for _ in range(count)]
    run, poll = client.shell.run, client.backend.jobs
    client.shell.run = lambda argv, **options: calls.append("call") or run(argv, **options)
    client.backend.jobs = lambda ids: calls.append("poll") or poll(ids)
    for job in jobs:
        job.add_done_callback(print)
    wait_until(lambda: calls.count("poll") >= 4 and calls[-1] == "call")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return calls.count("call") / calls.count("poll"), megabytes


def watching() -> list[Figure]:
    costs = []
    for count in (10, 10_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs.append(pool.submit(cost_of_watching, count).result())
    (few, _), (many, megabytes) = costs
    return [
        Figure("Slurm calls per poll, 10 jobs", few),
        Figure("Slurm calls per poll, 10,000 jobs", many, at_most=few),
        Figure("Memory, 10,000 jobs", megabytes, "MB", at_most=150),
    ]


def main() -> int:
    move_to_login_node(slurm_conf="MaxJobCount=50000")
    with Client() as client:
        figures = [*latencies(client), *maps(client), *submission_rates(client)]
    empty_the_queue()
    return report("Submitting", [*figures, *watching()])


if __name__ == "__main__":
    sys.exit(main())
