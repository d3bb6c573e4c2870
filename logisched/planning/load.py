"""A seeded load of jobs, for the simulator and for replay on a real cluster."""

import math
import random
from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

HOUR = 3600
DAY = 24 * HOUR
TRAINING_CHECKPOINT = HOUR / 4
MAX_JOBS = 2_000_000
MAX_DAYS = 3660

_PEAK_RATE = 4  # arrivals in a stream's peak hours, relative to its other hours


@dataclass(slots=True)
class LoadJob:
    """One job. Times are in seconds, and `submit` counts from the start of the load."""

    submit: float
    job_class: str
    duration: float
    gpus: int = 0
    cpus: int = 1
    time_limit: float | None = None
    """The default is the duration, rounded up to a minute."""
    team: str = ""
    checkpoint: float | None = None
    """How often it saves its work. Without this, an interrupted job starts over."""

    @property
    def limit(self) -> float:
        """The time limit that Slurm would hold."""
        return 60 * max(1, math.ceil(max(self.time_limit or 0, self.duration) / 60))


@dataclass(frozen=True)
class Stream:
    """One kind of job in a mix. Give either `gpus` or `cpus`, as a weight for each size."""

    job_class: str
    share: float
    median_seconds: float
    gpus: Mapping[int, float] = field(default_factory=dict)
    cpus: Mapping[int, float] = field(default_factory=dict)
    spread: float = 1.0
    """The standard deviation of the durations' logarithm."""
    peak_hours: Sequence[int] = ()
    batch: bool = False
    """Batch jobs are the ones made longer or shorter to reach a given utilization."""
    teams: Sequence[str] = ("",)
    checkpoint: float | None = None


def generate(mix: Sequence[Stream], jobs: int, seconds: float, seed: int = 0) -> list[LoadJob]:
    """Jobs that arrive at random over so many seconds, starting at midnight."""
    return _in_order([job for _, job in _draw(mix, jobs, seconds, random.Random(seed))])


def generate_for_cluster(
    mix: Sequence[Stream],
    jobs: int,
    seconds: float,
    seed: int = 0,
    *,
    gpus: int,
    cpus: int,
    utilization: float,
) -> list[LoadJob]:
    """Like `generate`, with arrivals that ask for this share of the cluster's time.

    A load of more than the cluster can serve opens full and with a queue.
    """
    rng = random.Random(seed)
    drawn = _draw(mix, jobs, seconds, rng)
    load = []
    for on_gpus, capacity in ((True, gpus), (False, cpus)):
        own = [(stream, job) for stream, job in drawn if bool(job.gpus) == on_gpus]
        batch = [job for stream, job in own if stream.batch]
        urgent = [job for stream, job in own if not stream.batch]
        if utilization > 1:
            _open_saturated(batch, capacity, seconds, rng)
        wanted = utilization * capacity * seconds
        if _work(urgent) > wanted / 2:
            _stretch(urgent, wanted / 2)
        _stretch(batch, wanted - _work(urgent))
        load += batch + urgent
    return _in_order(load)


def scale_peak(load: Sequence[LoadJob], factor: float, seed: int = 0) -> list[LoadJob]:
    """The load with `factor` times the arrivals in the four busiest hours of its day."""
    rng = random.Random(seed)
    hours = Counter(_hour_of_day(job.submit) for job in load if job.submit)
    peak = {hour for hour, _ in hours.most_common(4)}
    scaled = []
    for job in load:
        in_peak = job.submit and _hour_of_day(job.submit) in peak
        scaled += [job] * (int(factor + rng.random()) if in_peak else 1)
    return scaled


def _draw(
    mix: Sequence[Stream], jobs: int, seconds: float, rng: random.Random
) -> list[tuple[Stream, LoadJob]]:
    counts = Counter(rng.choices(range(len(mix)), [stream.share for stream in mix], k=jobs))
    drawn = []
    for index, stream in enumerate(mix):
        sizes = stream.gpus or stream.cpus
        for size in rng.choices(list(sizes), list(sizes.values()), k=counts[index]):
            # The tails are cut, or a single job could outweigh the rest of the load.
            duration = stream.median_seconds * math.exp(
                stream.spread * max(-2, min(2, rng.gauss()))
            )
            job = LoadJob(
                submit=_arrival(rng, seconds, stream.peak_hours),
                job_class=stream.job_class,
                duration=duration,
                gpus=size if stream.gpus else 0,
                cpus=1 if stream.gpus else size,
                time_limit=duration * rng.uniform(1.2, 3),  # people ask for more than they need
                team=stream.teams[int(rng.random() * len(stream.teams))],
                checkpoint=stream.checkpoint,
            )
            drawn.append((stream, job))
    rng.shuffle(drawn)
    return drawn


def _arrival(rng: random.Random, seconds: float, peak_hours: Sequence[int]) -> float:
    while True:
        moment = rng.uniform(0, seconds)
        if not peak_hours or _hour_of_day(moment) in peak_hours or rng.random() < 1 / _PEAK_RATE:
            return moment


def _open_saturated(
    batch: list[LoadJob], capacity: int, seconds: float, rng: random.Random
) -> None:
    """Make up to half the jobs ones that fill the cluster, and a day's queue behind them."""
    if not batch:
        return
    # At any moment, long jobs are likelier to be the running ones, and are partly done.
    running = rng.choices(batch, [job.duration for job in batch], k=len(batch) // 4)
    count = bisect(list(accumulate(job.gpus or job.cpus for job in running)), capacity)
    batch[:count] = [
        replace(job, submit=0, duration=job.duration * rng.random()) for job in running[:count]
    ]
    queued = round(len(batch) * min(1 / 4, DAY / (seconds + DAY)))
    for job in batch[count : count + queued]:
        job.submit = 0


def _work(jobs: list[LoadJob]) -> float:
    """GPU or CPU seconds, of the jobs that are not in the opening queue."""
    return sum((job.gpus or job.cpus) * job.duration for job in jobs if job.submit)


def _stretch(jobs: list[LoadJob], work: float) -> None:
    factor = work / (_work(jobs) or work or 1)
    for job in jobs:
        job.duration *= factor
        job.time_limit = job.time_limit and job.time_limit * factor


def _hour_of_day(moment: float) -> int:
    return int(moment % DAY // HOUR)


def _in_order(jobs: list[LoadJob]) -> list[LoadJob]:
    return sorted(jobs, key=lambda job: job.submit)
