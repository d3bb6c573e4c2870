"""How long `logisched cluster up` takes once the image exists, and what `exec` adds."""

import statistics
import subprocess
import sys
import time

from benchmarks.harness import Figure, report

ROUNDS = 3


def timed(action: str, *arguments: str) -> float:
    """Seconds that one `logisched cluster` command takes."""
    command = [sys.executable, "-m", "logisched_cli", "cluster", action, "--name", "benchmark"]
    started = time.perf_counter()
    subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> int:
    """The first round builds the image if need be, and does not count."""
    rounds = []
    for _ in range(1 + ROUNDS):
        try:
            times = [timed("up"), timed("up"), timed("exec", "--", "true")]
        finally:
            down = timed("down")
        rounds.append([*times, down])
    first, again, execute, stop = zip(*rounds[1:], strict=True)
    return report(
        f"The mini cluster, with monitoring, over {ROUNDS} rounds",
        [
            Figure("up, slowest", max(first), "s", at_most=10),
            Figure("up again, median", statistics.median(again), "s"),
            Figure("exec true, median", statistics.median(execute), "s"),
            Figure("down, median", statistics.median(stop), "s"),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
