"""The time and memory of `logisched simulate` on 278 racks, and how they grow with the jobs."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Figure, report
from logisched_cli.output import progress

JOBS = 100_000


def measure(jobs: int, days: int) -> tuple[float, float]:
    """The CPU seconds and peak gigabytes of the whole command, which runs on one core."""
    command = [str(Path(sys.executable).with_name("logisched")), "simulate", "--policy=adaptive"]
    command += ["--racks=278", f"--days={days}", f"--jobs={jobs}", "--json"]
    with progress(f"{jobs:,} jobs over {days} days"):
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(code, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> int:
    seconds, gigabytes = measure(JOBS, days=7)
    longer, longer_gigabytes = measure(10 * JOBS, days=70)
    return report(
        "The logistics mix under the adaptive policy",
        [
            Figure("100,000 jobs in 7 days", seconds, "s", at_most=60),
            Figure("its peak memory", gigabytes, "GB", at_most=1),
            Figure("1,000,000 jobs in 70 days, as a multiple", longer / seconds, at_most=13),
            Figure("its peak memory", longer_gigabytes, "GB"),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
