"""Seeded allocation scenarios: a day of bell-shaped demand, and a queue of mixed batch jobs."""

import math
import random
from typing import NamedTuple

from logisched.planning.allocation import BatchJob, Block, Scenario, Service

STEPS = 48
PRIORITIES = (1, 1, 2, 3, 5, 8, 10)
SIZES = (1, 1, 1, 2, 2, 4, 8, 16)


class Kind(NamedTuple):
    """The shape of a scenario."""

    gpus: int
    jobs: int
    load: float
    """Batch work, as a share of all GPU-steps."""
    peaks: tuple[int, ...]
    """Each service's peak, in GPUs."""
    spikes: int = 0


KINDS = {
    "training-heavy": Kind(8, 16, 1.2, (4,)),
    "mixed": Kind(8, 14, 0.85, (3, 2)),
    "realtime-heavy": Kind(8, 12, 0.8, (6,)),
    "peak-week": Kind(16, 24, 1.15, (6, 4), spikes=1),
    "storm": Kind(16, 20, 1.0, (5, 3), spikes=3),
    "quiet": Kind(32, 20, 0.45, (8,)),
    "large": Kind(64, 30, 1.15, (14, 8), spikes=1),
}
HUGE = Kind(1024, 1000, 1.15, (224, 128), spikes=1)


def generate(kind: Kind, seed: int) -> Scenario:
    """The same kind and seed always give the same scenario."""
    rng = random.Random(f"{kind} {seed}")
    services = [
        _service(rng, f"service-{n}", peak, kind.spikes) for n, peak in enumerate(kind.peaks)
    ]
    held = max(1, min(4, kind.gpus // 8))
    running = BatchJob(
        name="running",
        arrival=0,
        work=6 * held,
        min_gpus=held,
        max_gpus=held,
        priority=rng.choice(PRIORITIES),
        running=Block(first_gpu=0, gpus=held),
    )
    waiting = sorted((_job(rng, n, kind) for n in range(1, kind.jobs)), key=lambda job: job.arrival)
    return Scenario(
        gpus=kind.gpus,
        steps=STEPS,
        step_minutes=30,
        decay=0.99,
        services=tuple(services),
        jobs=(running, *waiting),
    )


def _service(rng: random.Random, name: str, peak: int, spikes: int) -> Service:
    centre, width = rng.uniform(20, 30), rng.uniform(5, 7.5)
    bell = (math.exp(-(((step - centre) / width) ** 2) / 2) for step in range(STEPS))
    demand = [max(1, round(peak * (0.27 + 0.73 * height))) for height in bell]
    for _ in range(spikes):
        start = rng.randrange(4, STEPS - 2)
        demand[start : start + 2] = peak, peak
    return Service(
        name=name,
        demand=tuple(demand),
        min_gpus=1,
        swap_cap=max(1, round(peak / 3.6)),
        penalty=rng.choice((50, 75, 100)),
    )


def _job(rng: random.Random, number: int, kind: Kind) -> BatchJob:
    largest = rng.choice([size for size in SIZES if size <= kind.gpus - sum(kind.peaks)])
    mean_work = kind.load * kind.gpus * STEPS / kind.jobs
    return BatchJob(
        name=f"job-{number:02}",
        arrival=0 if rng.random() < 0.3 else rng.randrange(2 * STEPS // 3),
        work=max(2, round(mean_work * rng.lognormvariate(-0.2, 0.65))),
        min_gpus=rng.choice((largest, max(1, largest // 2))),
        max_gpus=largest,
        priority=rng.choice(PRIORITIES),
    )
