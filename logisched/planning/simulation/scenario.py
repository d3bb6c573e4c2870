"""What is simulated: a site's config, its hardware, and the stated assumptions."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

from logisched.model import units
from logisched.model.cluster import Topology
from logisched.model.errors import InputError
from logisched.model.policy import Team, Tier
from logisched.model.site import Site
from logisched.planning.load import DAY
from logisched.planning.simulation.jobs import ClassRules
from logisched.policy import timing
from logisched.policy.bookings import bookings
from logisched.policy.layout import Layout, tier_of
from logisched.slurm.hostlist import expand

Resource = Literal["gpu", "cpu"]

NVL72_NODES = 18
MAX_NODES = 100_000
_LARGE_CLUSTER_NODES = 500
_LARGE_CLUSTER_BACKFILL = 60  # seconds; Slurm needs about that long for a pass over many nodes


class Booked(NamedTuple):
    """A stretch of a reservation, in seconds from the start."""

    start: float
    end: float
    classes: tuple[str, ...]
    borrowers: tuple[str, ...]
    """The QoS names that may use idle nodes, until one of `classes` wants them."""


@dataclass(frozen=True)
class Machines:
    """The GPU nodes or the CPU nodes. A node's number is its place in `names`."""

    resource: Resource
    names: list[str]
    rack_of: list[int]
    block_size: int
    slots: int
    """The GPUs, or the CPUs, of one node."""
    quotas: dict[str, int]
    reservations: dict[tuple[Booked, ...], list[int]]
    """Each calendar of bookings, and the nodes that follow it."""


@dataclass(frozen=True)
class Scenario:
    """A cluster to simulate. Without a `topology`, it has the racks of the site's policy."""

    site: Site = field(default_factory=Site)
    topology: Topology = field(default_factory=Topology)
    gpus_per_node: int = 4
    cpu_nodes: int | None = None
    """By default the policy's or, if it names none, one for each rack."""
    cpus_per_node: int = 64
    down_share: float = 0.02
    repair_seconds: float = 2 * DAY
    split_slowdown: float = 0.3
    """The share of its speed that a job loses on more racks than the fixed rule would allow."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.down_share <= 0.5 and 0 <= self.split_slowdown < 1):
            raise InputError("the share of dead nodes must be 0 to 0.5, and the slowdown below 1")
        if min(self.gpus_per_node, self.cpus_per_node, self.repair_seconds) <= 0:
            raise InputError("GPUs and CPUs per node, and the repair time, must be above zero")

    @cached_property
    def racks(self) -> Topology:
        """The GPU racks."""
        if self.topology.blocks:
            return self.topology
        blocks = {name: tuple(expand(nodes)) for name, nodes in self.site.policy.racks.items()}
        return Topology(blocks, max(map(len, blocks.values()), default=NVL72_NODES))

    @property
    def assumed_cpu_nodes(self) -> int | None:
        """How many CPU nodes there are, where they are not the ones that the policy names."""
        if self.cpu_nodes is None and not self.site.policy.cpu_nodes:
            return len(self.racks.blocks)
        return self.cpu_nodes

    def with_racks(self, count: int) -> Self:
        """This scenario with its first racks only, or with more like the largest."""
        size = max(map(len, self.racks.blocks.values()), default=NVL72_NODES)
        if not 1 <= count * size <= MAX_NODES:
            raise InputError(f"a simulation needs from one rack to {MAX_NODES:,} nodes")
        blocks = dict(itertools.islice(self.racks.blocks.items(), count))
        for number in range(len(blocks) + 1, count + 1):
            blocks[f"sim{number}"] = tuple(f"sim{number}-{n}" for n in range(1, size + 1))
        return replace(self, topology=Topology(blocks, self.racks.block_size))

    def with_quota(self, team: str, gpus: int) -> Self:
        """This scenario with another GPU ceiling for a team."""
        teams = dict(self.site.policy.teams)
        teams[team] = teams.get(team, Team()).model_copy(update={"max_gpus": gpus})
        return replace(self, site=self._site_with(teams=teams))

    @cached_property
    def start(self) -> datetime:
        """Second 0: the midnight that began this week at the site, so that its seasons apply."""
        zone = ZoneInfo(self.site.policy.time_zone or "UTC")
        today = datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0)
        return (today - timedelta(days=today.weekday())).astimezone(UTC)

    @cached_property
    def backfill_interval(self) -> int | None:
        """Seconds between backfill passes; None if the site has no backfill."""
        if not self.site.policy.backfill:
            return None
        if len(self._layout.pools["gpu"]) > _LARGE_CLUSTER_NODES:
            return _LARGE_CLUSTER_BACKFILL
        return timing.scheduling_interval(self._layout)

    def capacity(self, resource: Resource) -> int:
        """How many GPUs are in the racks, or CPUs in the CPU nodes."""
        return len(self._layout.pools[resource]) * self._slots(resource)

    def rules_for(self, job_class: str) -> ClassRules:
        """How the site treats a class."""
        job, tiers = self.site.job_class(job_class), self.site.policy.tiers
        tier = tiers.get(tier_of(job)) or Tier(priority=0)
        victims = sorted((tiers[qos].priority, qos) for qos in tiers.keys() & tier.preempts)
        return ClassRules(
            qos=tier_of(job),
            priority=tier.priority,
            preempts=tuple(qos for _, qos in victims),
            grace=tier.grace_seconds,
            requeue=job.requeue,
            min_segment=job.min_segment or 1,
            stuck_after=units.seconds(job.burst_after),
        )

    def machines(self, resource: Resource, seconds: float) -> Machines:
        """One kind of node, with the quotas and reservations that hold for so many seconds."""
        names = self._layout.pools[resource]
        if resource == "gpu":
            blocks = enumerate(self.racks.blocks.values())
            rack_of = [rack for rack, nodes in blocks for _ in nodes]
            block_size = self.racks.block_size
        else:
            rack_of, block_size = list(range(len(names))), 1
        quotas = {
            name: quota
            for name, team in self.site.policy.teams.items()
            if (quota := team.max_gpus if resource == "gpu" else team.max_cpus) is not None
        }
        reservations = self._reservations(names, seconds)
        return Machines(
            resource, names, rack_of, block_size, self._slots(resource), quotas, reservations
        )

    def _slots(self, resource: Resource) -> int:
        return self.gpus_per_node if resource == "gpu" else self.cpus_per_node

    def _site_with(self, **changes: Any) -> Site:
        return self.site.model_copy(update={"policy": self.site.policy.model_copy(update=changes)})

    @cached_property
    def _layout(self) -> Layout:
        racks = {name: ",".join(nodes) for name, nodes in self.racks.blocks.items()}
        if sum(map(len, self.racks.blocks.values())) + (self.cpu_nodes or 0) > MAX_NODES:
            raise InputError(f"a simulation may have at most {MAX_NODES:,} nodes")
        cpu_nodes = self.site.policy.cpu_nodes
        if (count := self.assumed_cpu_nodes) is not None:
            named = expand(cpu_nodes or "")[:count]  # the policy's reservations may name them
            more = [f"simcpu{number}" for number in range(len(named) + 1, count + 1)]
            cpu_nodes = ",".join(named + more) or None
        return Layout(self._site_with(racks=racks, cpu_nodes=cpu_nodes))

    def _reservations(
        self, names: list[str], seconds: float
    ) -> dict[tuple[Booked, ...], list[int]]:
        policy, classes = self.site.policy, self._layout.classes.values()
        rules = {**policy.guarantees, **policy.windows}
        borrowers = tuple(sorted({tier_of(job) for job in classes if job.borrow}))
        calendars: dict[str, list[Booked]] = defaultdict(list)
        for booking in bookings(self._layout, self.start, timedelta(seconds=seconds)):
            rule = rules[booking.rule]
            start, end = ((moment - self.start).total_seconds() for moment in booking.when)
            for node in booking.reservation.nodes:
                calendars[node].append(Booked(start, end, rule.classes, borrowers * rule.lend))
        nodes = defaultdict(list)
        for number, name in enumerate(names):
            if name in calendars:
                nodes[tuple(sorted(calendars[name]))].append(number)
        return nodes
