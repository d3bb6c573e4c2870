"""The allocator's share of the bound, and the speed of its heuristic."""

import os
import statistics
import sys
import timeit
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.allocation_scenarios import HUGE, KINDS, generate
from benchmarks.harness import Figure, report
from logisched.planning.allocation import Scenario, allocate, baselines, load_scenario, upper_bound
from logisched_cli.output import print_table, progress, say

UNSEEN_SEEDS = (2001, 2002)  # none of these was used in tuning


def quality(group: str, scenarios: Mapping[str, Scenario]) -> list[Figure]:
    """Plan each scenario with the default budget, and print it beside the others."""
    shares: dict[str, dict[str, float]] = {}
    unmet = 0
    with progress(group) as update:
        for name, scenario in scenarios.items():
            update(f"{group}: {name}")
            plans = baselines(scenario)
            plans |= {"heuristic": allocate(scenario, 0), "default": allocate(scenario)}
            bound = upper_bound(scenario)
            shares[name] = {key: 100 * plan.score.value / bound for key, plan in plans.items()}
            unmet += plans["default"].score.unmet
    rows = [(name, *(f"{share:.1f}" for share in row.values())) for name, row in shares.items()]
    print_table(("% of the bound", "FIFO", "Backfill", "Heuristic", "Default"), rows, group)
    default = [row["default"] for row in shares.values()]
    heuristic = [row["heuristic"] for row in shares.values()]
    return [
        Figure(f"{group}: mean share of the bound", statistics.mean(default), "%", at_least=98),
        Figure(f"{group}: lowest share", min(default), "%", at_least=95),
        Figure(f"{group}: unmet demand", unmet, "GPU-steps", at_most=0),
        Figure(f"{group}: heuristic's mean share", statistics.mean(heuristic), "%", at_least=90),
    ]


def heuristic_seconds(scenario: Scenario) -> float:
    """The median time from a scenario to a checked and scored plan."""
    return statistics.median(timeit.repeat(lambda: allocate(scenario, 0), number=1, repeat=15))


def figures() -> Iterator[Figure]:
    """Speed first, then quality on the reference scenarios, and on generated ones."""
    large, huge = generate(KINDS["large"], UNSEEN_SEEDS[0]), generate(HUGE, UNSEEN_SEEDS[0])
    yield Figure("Heuristic, 64 GPUs, 30 jobs", 1000 * heuristic_seconds(large), "ms", at_most=15)
    yield Figure("Heuristic, 1,024 GPUs, 1,000 jobs", heuristic_seconds(huge), "s", at_most=1)
    bound = upper_bound(huge, seconds=0)
    yield Figure("  its share of the bound", 100 * allocate(huge, 0).score.value / bound, "%")
    yield Figure("  with the default budget", 100 * allocate(huge).score.value / bound, "%")

    if data := os.environ.get("LOGISCHED_TEST_DATA"):
        files = sorted(Path(data).resolve().with_name("allocation").glob("*.json"))
        yield from quality("Reference", {file.stem: load_scenario(file) for file in files})
    else:
        say("Skipping the reference scenarios, since LOGISCHED_TEST_DATA is not set.")
    unseen = {f"{name} {n}": generate(KINDS[name], n) for name in KINDS for n in UNSEEN_SEEDS}
    yield from quality("Unseen", unseen)


if __name__ == "__main__":
    sys.exit(report("Allocation", figures()))
