"""Single submissions through slurmrestd, beside simple_slurm and submitit on the same cluster.

Each sends the same command with the same options, to begin in an hour, so that no job competes
for the processor. They take turns, and each figure is the median of the rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Analytics, Client

ROUNDS, JOBS_PER_ROUND, SECONDS_PER_ROUND = 7, 100, 1.5


def rate(submit: Callable[[], object]) -> float:
    """Submissions a second, one after another."""
    started, count = time.perf_counter(), 0
    while count < JOBS_PER_ROUND and time.perf_counter() - started < SECONDS_PER_ROUND:
        submit()
        count += 1
    return count / (time.perf_counter() - started)


def main() -> int:
    move_to_login_node()
    import simple_slurm
    import submitit

    with tempfile.TemporaryDirectory() as folder, Client(backend="rest", folder=folder) as client:
        spec = Analytics(begin="1h")
        options = {"partition": spec.partition, "qos": spec.qos, "time": 60}
        simple = simple_slurm.Slurm(**options, begin="now+1hour")
        executor = submitit.SlurmExecutor(f"{folder}/submitit")
        executor.update_parameters(**options, additional_parameters={"begin": "now+1hour"})
        command = submitit.helpers.CommandFunction(["true"])

        def simple_sbatch() -> None:
            simple.reset_cmd()  # or each script would hold all the earlier commands
            simple.sbatch("true", verbose=False)

        ways: dict[str, Callable[[], object]] = {
            "logisched through REST": lambda: client.submit(spec, ["true"]),
            "simple_slurm": simple_sbatch,
            "submitit": lambda: executor.submit(command),
        }
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for submit in ways.values():
            submit()  # imports and first connections
        for _ in range(ROUNDS):
            for name, submit in ways.items():
                rates[name].append(rate(submit))
        subprocess.run(["scancel", "--me"], check=True)

    medians = {name: statistics.median(rounds) for name, rounds in rates.items()}
    ours, *peers = medians
    figures = [Figure(name, median, "jobs/s") for name, median in medians.items()]
    figures += [Figure(f"ours / {one}", medians[ours] / medians[one], at_least=2) for one in peers]
    return report("Single submissions, with the duplicate guard on", figures)


if __name__ == "__main__":
    sys.exit(main())
