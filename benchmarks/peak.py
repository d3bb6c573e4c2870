"""One seeded peak, in real time, on a real cluster for each way of running it.

python -m benchmarks.peak [SECONDS]      # a shorter peak is a trial: it has too few jobs
"""

import itertools
import json
import math
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from benchmarks.harness import Figure, report
from logisched import Client
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.planning.load import LoadJob, Stream, generate
from logisched.planning.replay import replay, sleep_for
from logisched.testing import MiniCluster, Setup, on_login_node
from logisched_cli.output import print_table, say
from logisched_workloads.dispatch import example, optimize

SEED = 0
PEAK_SECONDS = 600
WARM_UP_SECONDS = 45
PROMISE_SECONDS = 90
SECONDS_BETWEEN_DISPATCHES = 5
OPENING_QUEUE = 120  # background jobs; about 70 fit at once
BACKGROUND_PER_SECOND = 0.55  # a tenth more than the cluster can serve
NODES, CPUS_PER_NODE = "cpu[1-4]", 64
CPUS = 4 * CPUS_PER_NODE

DISPATCH = Stream("dispatch", 1, median_seconds=15, cpus={2: 1, 4: 1}, spread=0.3)
BACKGROUND = (
    Stream("analytics", 2, 120, cpus={2: 2, 4: 2, 8: 1}, spread=0.6),
    Stream("fill", 1, 120, cpus={1: 1, 2: 2, 4: 2}, spread=0.6),
)

POLICY = f"""
classes.dispatch.account = "dispatch"

[policy]
time_zone = "America/Chicago"
cpu_nodes = "{NODES}"
preempt_first = "{{order}}"
teams.research.members = ["user"]
teams.dispatch.members = ["user"]

[policy.windows.peak]  # open all day, so that it is open whenever this runs
classes = ["dispatch"]
nodes = 1
"""
NO_POLICY = f"""
policy.cpu_nodes = "{NODES}"
classes.dispatch.qos = ""
classes.analytics.qos = ""
classes.fill.qos = ""
classes.fill.borrow = false
"""

_cluster = partial(Setup, cpus_per_cpu_node=CPUS_PER_NODE)
FIFO, SPLIT, OURS, BY_TIER = (
    "Slurm's defaults",
    "Fixed split",
    "Policy",
    "Policy, lowest tier first",
)
SETUPS = {
    FIFO: _cluster(
        policy=False,
        config=NO_POLICY + 'classes.dispatch.partition = "research-cpu"',
        slurm_conf=f"PartitionName=research-cpu Nodes={NODES}",
    ),
    SPLIT: _cluster(
        policy=False,
        config=NO_POLICY,
        slurm_conf="PartitionName=research-cpu Nodes=cpu[1-3]\n"
        "PartitionName=production-cpu Nodes=cpu4",
    ),
    OURS: _cluster(config=POLICY.format(order="youngest")),
    BY_TIER: _cluster(config=POLICY.format(order="lowest-tier")),
}


@dataclass(frozen=True)
class Outcome:
    """What became of the peak on one cluster. Shares are in percent."""

    dispatches: int
    solved: int
    in_time: float
    p95_wait: float
    busy: float
    useful: float
    preemptions: int
    least_backlog: int

    def cells(self) -> list[object]:
        """Its row of the comparison."""
        in_time, busy, useful = (f"{x:.1f}%" for x in (self.in_time, self.busy, self.useful))
        return [
            in_time,
            f"{self.p95_wait:.0f} s",
            busy,
            useful,
            self.preemptions,
            self.least_backlog,
        ]


def peak_load(seconds: int) -> list[LoadJob]:
    """More background work than the cluster can serve and, once that has filled it, dispatch."""
    total = WARM_UP_SECONDS + seconds
    background = generate(BACKGROUND, OPENING_QUEUE, 0, SEED + 1)
    background += generate(BACKGROUND, round(total * BACKGROUND_PER_SECOND), total, SEED + 2)
    dispatch = generate([DISPATCH], seconds // SECONDS_BETWEEN_DISPATCHES, seconds, SEED)
    return background + [replace(job, submit=job.submit + WARM_UP_SECONDS) for job in dispatch]


def run_peak(seconds: int) -> Outcome:
    """Replay the peak on this login node, and read what happened from accounting."""
    problem = example(stops=60, seed=SEED)
    dispatches, others = itertools.count(), itertools.count()

    def work(job: LoadJob) -> tuple[Any, ...]:
        if job.job_class == "dispatch" and next(dispatches) % 10 == 0:
            return (partial(optimize, seconds=job.duration, seeds=1), problem)
        if job.job_class != "dispatch" and next(others) % 3 == 0:
            return (["bash", "-c", f"trap '' TERM; sleep {job.duration:.2f}"],)
        return sleep_for(job)

    with Client() as client:
        opens = time.time() + WARM_UP_SECONDS
        jobs = replay(client, peak_load(seconds), work=work)
        urgent = [job for job in jobs if job.spec and job.spec.label == "dispatch"]
        time.sleep(max(0, opens + seconds - time.time()))
        while time.time() < opens + seconds + PROMISE_SECONDS and not all(j.done() for j in urgent):
            time.sleep(1)
        queued = client.backend.queue()
        time.sleep(5)  # slurmctld passes its records to the database in the background
        ended = client.backend.accounting(opens - WARM_UP_SECONDS, time.time())
        attempts = list({(one.id, one.submit): one for one in (*queued, *ended)}.values())
        plans = [job.result() for job in urgent[::10] if job.done() and not job.exception()]
        requested = {job.id: job.requested or opens for job in urgent}
    return _measure(attempts, requested, sum(bool(plan.routes) for plan in plans), opens, seconds)


def _measure(
    attempts: Sequence[JobRecord],
    requested: dict[str, float],
    solved: int,
    opens: float,
    length: int,
) -> Outcome:
    now = time.time()
    urgent = [one for one in attempts if one.id in requested]
    # A job that has yet to start counts with its wait so far, which flatters a slow policy.
    waits = sorted((one.start or now) - (one.submit or opens) for one in urgent)
    in_time = [
        one.state is State.COMPLETED and (one.end or now) - requested[one.id] <= PROMISE_SECONDS
        for one in urgent
    ]
    lost = [one for one in attempts if one.state in (State.PREEMPTED, State.REQUEUED)]

    def share(records: Sequence[JobRecord]) -> float:
        cpu_seconds = sum(
            (one.cpus or 0) * max(0, min(one.end or now, opens + length) - max(one.start, opens))
            for one in records
            if one.start
        )
        return 100 * cpu_seconds / (CPUS * length)

    def backlog(moment: float) -> int:
        background = (one for one in attempts if one.id not in requested)
        return sum((one.submit or now) <= moment < (one.start or now) for one in background)

    return Outcome(
        dispatches=len(requested),
        solved=solved,
        in_time=100 * sum(in_time) / len(requested),
        p95_wait=waits[math.ceil(0.95 * len(waits)) - 1],
        busy=share(attempts),
        useful=share(attempts) - share(lost),
        preemptions=len(lost),
        least_backlog=min(backlog(opens + second) for second in range(length)),
    )


def _on_its_own_cluster(setup: Setup, seconds: int) -> Outcome:
    with MiniCluster.temporary(setup) as cluster:
        reply = cluster.run(["python", "-m", "benchmarks.peak", str(seconds)])
    return Outcome(**json.loads(reply.stdout))


def main() -> int:
    """Run every policy side by side, and hold ours to its targets."""
    seconds = int(sys.argv[1]) if sys.argv[1:] else PEAK_SECONDS
    if on_login_node():
        print(json.dumps(asdict(run_peak(seconds))))
        return 0
    minutes = math.ceil((WARM_UP_SECONDS + seconds + PROMISE_SECONDS) / 60)
    say(f"Replaying the peak on {len(SETUPS)} clusters, which takes about {minutes} minutes")
    with ThreadPoolExecutor(len(SETUPS)) as pool:
        results = pool.map(_on_its_own_cluster, SETUPS.values(), itertools.repeat(seconds))
        outcomes = dict(zip(SETUPS, results, strict=True))
    print_table(
        ["", "In 90 s", "P95 wait", "Busy", "Useful", "Preemptions", "Least backlog"],
        [[name, *outcome.cells()] for name, outcome in outcomes.items()],
    )
    ours, fifo = outcomes[OURS], outcomes[FIFO]
    return report(
        "A peak under the policy",
        [
            Figure("dispatch jobs", ours.dispatches, at_least=100),
            Figure("that really solved", ours.solved, at_least=ours.dispatches // 10),
            Figure("CPUs busy", ours.busy, "%", at_least=95),
            Figure("least backlog", ours.least_backlog, "jobs", at_least=1),
            Figure("finished within 90 s", ours.in_time, "%", at_least=99),
            Figure("P95 wait", ours.p95_wait, "s", at_most=5),
            # Slurm counts whole seconds.
            Figure("FIFO's P95 wait / ours", fifo.p95_wait / max(ours.p95_wait, 1), at_least=10),
            Figure("useful CPU time below FIFO's", fifo.useful - ours.useful, "points", at_most=3),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
