"""The segment policies on 278 saturated racks for a week: three mixes, five seeds."""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from statistics import mean
from typing import NamedTuple

from benchmarks.harness import Figure, report
from logisched.planning.load import DAY, HOUR
from logisched.planning.mixes import MIXES
from logisched.planning.simulation import Scenario, Summary, mixed_load, simulate
from logisched_cli.output import print_table, progress

RACKS, SECONDS, JOBS, SEEDS = 278, 7 * DAY, 100_000, 5

# With no slowdown, every policy serves the very same work, and only the packing differs. The fixed
# rule splits no job, so its run holds for any slowdown.
VARIANTS = {
    "blind": ("blind", 0.0),
    "fixed": ("fixed", 0.0),
    "adaptive": ("adaptive", 0.0),
    "adaptive, 30% slowdown": ("adaptive", 0.3),
}


class Run(NamedTuple):
    """One simulation's figures."""

    summary: Summary
    broken_16s: int
    """Starts of a multiple of 16 nodes that were not in whole segments of 16."""

    @property
    def largest_p95(self) -> float:
        """Hours, for jobs of 16 nodes or more, or for the largest in a mix that has none."""
        return list(self.summary.waits_by_size.values())[-1].p95 / HOUR


def run_variants(mix: str, seed: int) -> dict[str, Run]:
    """Every variant on one load."""
    scenario = Scenario(seed=seed).with_racks(RACKS)
    load = mixed_load(scenario, mix, JOBS, SECONDS)
    runs = {}
    for name, (policy, slowdown) in VARIANTS.items():
        outcome = simulate(replace(scenario, split_slowdown=slowdown), load, policy, SECONDS)
        broken = sum(
            attempt.job.nodes % 16 == 0 and any(len(nodes) != 16 for _, nodes in attempt.by_rack)
            for attempt in outcome.gpu.attempts
        )
        runs[name] = Run(outcome.summary(), broken)
    return runs


def row(runs: list[Run]) -> list[str]:
    """Means over the seeds, and the range of occupancy."""
    summaries = [run.summary for run in runs]
    occupancies = [summary.occupancy for summary in summaries]
    return [
        f"{mean(occupancies):.2%} ({min(occupancies):.2%} to {max(occupancies):.2%})",
        f"{mean(summary.node_occupancy for summary in summaries):.2%}",
        f"{mean(summary.useful_throughput for summary in summaries):.2%}",
        f"{mean(summary.split_share for summary in summaries):.0%}",
        f"{mean(run.largest_p95 for run in runs):.1f} h",
    ]


def figures(mix: str, runs: dict[str, list[Run]]) -> list[Figure]:
    """The targets, on means over the seeds."""
    occupancy = {name: 100 * mean(r.summary.occupancy for r in own) for name, own in runs.items()}
    p95 = {name: mean(run.largest_p95 for run in own) for name, own in runs.items()}
    found = [Figure(f"{mix}: blind's occupancy", occupancy["blind"], "%", at_least=95)]
    for name in (name for name in VARIANTS if name.startswith("adaptive")):
        gap, broken = occupancy["blind"] - occupancy[name], sum(r.broken_16s for r in runs[name])
        found += [
            Figure(f"{mix}, {name}: below blind", gap, "points", at_most=0.5),
            Figure(f"{mix}, {name}: 16-node segments broken", broken, at_most=0),
            Figure(
                f"{mix}, {name}: large jobs' P95 / fixed's", p95[name] / p95["fixed"], at_most=1
            ),
        ]
    return found


def main(seeds: int = SEEDS) -> int:
    loads = list(product(MIXES, range(seeds)))
    results: dict[str, dict[str, list[Run]]] = {m: {name: [] for name in VARIANTS} for m in MIXES}
    with ProcessPoolExecutor() as pool, progress("Simulating") as update:
        outcomes = pool.map(run_variants, *zip(*loads, strict=True))
        for (mix, seed), runs in zip(loads, outcomes, strict=True):
            update(f"Simulated seed {seed} of the {mix} mix")
            for name, run in runs.items():
                results[mix][name].append(run)
    print_table(
        ["Mix", "Policy", "GPU occupancy", "Node occupancy", "Useful", "Split", "Large jobs' P95"],
        [[mix, name, *row(runs)] for mix in MIXES for name, runs in results[mix].items()],
    )
    title = f"\n{RACKS} racks, {JOBS:,} jobs, 7 days, {seeds} seeds"
    return report(title, [figure for mix in MIXES for figure in figures(mix, results[mix])])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
