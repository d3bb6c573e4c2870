"""The result of a simulation, as job records and as the figures that compare policies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.tag import Tag
from logisched.planning.forecast import quantile
from logisched.planning.simulation.engine import History
from logisched.planning.simulation.jobs import Attempt, SimJob
from logisched.planning.simulation.scenario import Scenario
from logisched.slurm.hostlist import compress

if TYPE_CHECKING:
    from logisched.monitor import Report

LARGE = "16+ nodes"
SIZES = ("part of a node", "1 node", "2-15 nodes", LARGE)


@dataclass(frozen=True)
class Waits:
    """Queue waits in seconds, one for each start, by nearest rank."""

    starts: int
    p50: float
    p95: float


@dataclass(frozen=True)
class Summary:
    """A run in figures. The shares are of the GPU-time that working nodes offered."""

    jobs: int
    refused: int
    """Jobs that could never start: too large for the cluster, its blocks or their quota."""
    occupancy: float
    node_occupancy: float
    """Occupancy with a partly used node counted as full."""
    useful_throughput: float
    """Occupancy less what was lost to split jobs, and to work that had to be done again."""
    cpu_occupancy: float
    """Of the CPU nodes."""
    dead_share: float
    split_share: float
    """Of the multi-node GPU jobs' starts, those that were slowed."""
    preemptions: int
    node_failures: int
    """Attempts that a dead node ended."""
    waits_by_size: dict[str, Waits]
    """Of GPU jobs."""
    waits_by_class: dict[str, Waits]


@dataclass(frozen=True)
class Outcome:
    """Everything that happened. Occupancy counts the first `seconds`; waits count every job."""

    scenario: Scenario
    seconds: float
    jobs: int
    gpu: History
    cpu: History

    def summary(self) -> Summary:
        """The figures by which policies are compared."""
        attempts = self.gpu.attempts + self.cpu.attempts
        by_size: dict[str, list[float]] = {size: [] for size in SIZES}
        for attempt in self.gpu.attempts:
            by_size[_size(attempt.job, self.gpu.machines.slots)].append(attempt.wait)
        by_class = defaultdict(list)
        for attempt in attempts:
            by_class[attempt.job.spec.job_class].append(attempt.wait)
        split = [attempt.split for attempt in self.gpu.attempts if attempt.job.nodes > 1]
        occupancy, useful = self._shares(self.gpu)
        node_seconds = len(self.gpu.machines.names) * self.seconds
        working = node_seconds - self.gpu.dead_node_seconds
        return Summary(
            jobs=self.jobs,
            refused=self.gpu.refused + self.cpu.refused,
            occupancy=occupancy,
            node_occupancy=_share(working - self.gpu.idle_node_seconds, working),
            useful_throughput=useful,
            cpu_occupancy=self._shares(self.cpu)[0],
            dead_share=_share(self.gpu.dead_node_seconds, node_seconds),
            split_share=_share(sum(split), len(split)),
            preemptions=sum(attempt.state is State.PREEMPTED for attempt in attempts),
            node_failures=sum(attempt.state is State.NODE_FAIL for attempt in attempts),
            waits_by_size={size: _waits(waits) for size, waits in by_size.items() if waits},
            waits_by_class={name: _waits(by_class[name]) for name in sorted(by_class)},
        )

    def records(self) -> Iterator[JobRecord]:
        """One record for each attempt, as `sacct --duplicates` would give them."""
        restarts: dict[int, int] = defaultdict(int)
        for history in (self.gpu, self.cpu):
            for attempt in history.attempts:
                yield self._record(attempt, history, restarts[attempt.job.id])
                restarts[attempt.job.id] += 1

    def report(self) -> "Report":
        """The monitor's KPIs of the run."""
        from logisched.monitor import analyze

        start = self.scenario.start.timestamp()
        sizes = {
            one.machines.resource: one.machines
            for one in (self.gpu, self.cpu)
            if one.machines.names
        }
        return analyze(
            self.records(),
            self.scenario.site,
            since=start,
            until=start + self.seconds,
            capacity={name: len(own.names) * own.slots for name, own in sizes.items()},
            notes=["These jobs are simulated."],
        )

    def _shares(self, history: History) -> tuple[float, float]:
        """The shares of the working nodes' time that were held, and that did lasting work."""
        held = useful = 0.0
        for attempt in history.attempts:
            if (inside := min(attempt.end, self.seconds) - attempt.start) > 0:
                slot_seconds = attempt.job.nodes * attempt.job.slots * inside
                held += slot_seconds
                useful += slot_seconds * attempt.kept / (attempt.end - attempt.start)
        node_seconds = len(history.machines.names) * self.seconds - history.dead_node_seconds
        offered = node_seconds * history.machines.slots
        return _share(held, offered), _share(useful, offered)

    def _record(self, attempt: Attempt, history: History, restarts: int) -> JobRecord:
        job, machines, epoch = attempt.job, history.machines, self.scenario.start.timestamp()
        held = job.nodes * job.slots
        return JobRecord(
            id=str(job.id),
            state=attempt.state,
            name=job.spec.job_class,
            account=job.spec.team,
            qos=job.rules.qos,
            comment=str(Tag(job.spec.job_class, f"{job.id:x}", int(epoch + job.spec.submit))),
            submit=epoch + attempt.submit,
            eligible=epoch + attempt.eligible,
            start=epoch + attempt.start,
            end=epoch + attempt.end,
            time_limit=attempt.deadline - attempt.start,
            nodes=job.nodes,
            cpus=held if machines.resource == "cpu" else None,
            gpus=held if machines.resource == "gpu" else 0,
            node_list=compress(machines.names[node] for node in sorted(attempt.nodes)),
            exit_code=0 if attempt.state is State.COMPLETED else None,
            restarts=restarts,
        )


def _share(part: float, whole: float) -> float:
    # It can stray past the ends by a little: a grace time may outlast its node, for one.
    return min(1.0, max(0.0, part / whole)) if whole > 0 else 0.0


def _size(job: SimJob, slots_per_node: int) -> str:
    return SIZES[(job.slots == slots_per_node) + (job.nodes > 1) + (job.nodes >= 16)]


def _waits(waits: list[float]) -> Waits:
    return Waits(len(waits), quantile(waits, 0.5), quantile(waits, 0.95))
