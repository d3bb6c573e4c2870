"""Dispatch through the CLI, against the best known costs of three public instances."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Figure, move_to_login_node, report
from logisched_cli.output import say

INSTANCES = ("X-n101-k25", "X-n200-k36", "C1_10_1")


def measure(instance: Path) -> list[Figure]:
    """Time the whole command, and score its routes with PyVRP's own reading of the file."""
    import pyvrp

    say(f"Planning {instance.stem}")
    began = time.monotonic()
    command = ["logisched", "dispatch", str(instance), "--json"]
    plan = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    seconds = time.monotonic() - began

    data = pyvrp.read(instance, "round" if instance.stem.startswith("X-") else "dimacs")
    best_known = pyvrp.read_solution(instance.with_suffix(".sol"), data)
    # Node 1 is the depot, so node 2 is PyVRP's client 0.
    routes = [[int(v["stop"]["id"]) - 2 for v in route["visits"]] for route in plan["routes"]]
    ours = pyvrp.Solution(data, routes)
    gap = ours.distance() / best_known.distance() - 1 if ours.is_feasible() else float("inf")
    return [
        Figure(f"{instance.stem}: cost", plan["cost"]),
        Figure(f"{instance.stem}: above the best known", 100 * gap, "%", at_most=1),
        Figure(f"{instance.stem}: command to result", seconds, "s", at_most=90),
    ]


def main() -> int:
    """Run each instance once, with the command's defaults."""
    if not (data := os.environ.get("LOGISCHED_TEST_DATA")):
        say("Skipped: LOGISCHED_TEST_DATA must name a folder with vrp/NAME.vrp and NAME.sol.")
        return 0
    move_to_login_node()
    files = [Path(data, "vrp", f"{name}.vrp") for name in INSTANCES]
    return report("Dispatch", [figure for file in files for figure in measure(file)])


if __name__ == "__main__":
    sys.exit(main())
