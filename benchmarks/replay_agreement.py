"""One seeded load on the mini cluster and in the simulator: do the waits agree?"""

import sys
import time

from benchmarks.harness import Figure, move_to_login_node, report
from logisched import Client
from logisched.model.states import State
from logisched.monitor import analyze
from logisched.planning.load import Stream, generate
from logisched.planning.replay import replay
from logisched.planning.simulation import Scenario, simulate
from logisched.testing import wait_until
from logisched_cli.output import progress

# Slurm notices the end of a grace time on a 30 s tick, whose phase no simulation can know.
CONFIG = '[policy.tiers.training]\ngrace = "0"\n'
# Many short jobs, so that a second's jitter in one start cannot move a percentile far.
MIX = (
    Stream("training", 30, 15, gpus={4: 2, 8: 3}, spread=0.1),
    Stream("vision", 3, 5, gpus={4: 1}, spread=0.2),
    Stream("analytics", 18, 15, cpus={8: 1}, spread=0.1),
    Stream("dispatch", 3, 5, cpus={4: 1, 8: 1}, spread=0.2),
)
JOBS, SECONDS = 110, 40


def main(seed: int = 0) -> int:
    move_to_login_node(config=CONFIG)
    load = generate(MIX, JOBS, SECONDS, seed)
    with Client() as client, progress(f"Replaying {JOBS} jobs, for about four minutes"):
        began = time.time()
        for job in replay(client, load):
            job.result(timeout=900)

        def all_accounted() -> bool:
            attempts = client.backend.accounting(began, time.time())
            return sum(attempt.state is State.COMPLETED for attempt in attempts) == JOBS

        wait_until(all_accounted)
        attempts = client.backend.accounting(began, time.time())
    real = analyze(attempts, client.site)
    outcome = simulate(Scenario(client.site, cpus_per_node=8, down_share=0), load, "fixed")
    simulated = analyze(outcome.records(), client.site)

    figures = [
        Figure("preemptions on Slurm", len(attempts) - JOBS, at_least=1),
        Figure("preemptions simulated", outcome.summary().preemptions),
        Figure(
            "training P50 on Slurm",
            real.classes["training"].queue_wait_seconds.p50 or 0,
            "s",
            at_least=30,
        ),
    ]
    for stream in MIX:
        for rank in ("p50", "p95"):
            on_slurm, ours = (
                getattr(side.classes[stream.job_class].queue_wait_seconds, rank)
                for side in (real, simulated)
            )
            margin = max(2, on_slurm / 10)
            name = f"{stream.job_class} {rank.upper()} simulated ({on_slurm:.0f} s on Slurm)"
            figures.append(Figure(name, ours, "s", max(0, on_slurm - margin), on_slurm + margin))
    return report(f"Queue waits of seed {seed}", figures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
