"""Where one user may run on a cluster that somebody else set up, and on what terms."""

from dataclasses import dataclass
from functools import cache

from logisched.model.classes import BUILT_IN, JobClass
from logisched.model.cluster import Node
from logisched.model.policy import Tier
from logisched.model.request import Request
from logisched.model.site import Site
from logisched.policy.layout import tier_of
from logisched.slurm import admin, waiting
from logisched.slurm.nodes import read_nodes
from logisched.slurm.shell import Shell, output


@dataclass(frozen=True)
class Place:
    """A partition, QoS and account. The last two are "" where the cluster has none."""

    partition: str
    qos: str = ""
    account: str = ""

    def __str__(self) -> str:
        return f"partition {self.partition}" + (self.qos and f", QoS {self.qos}")


def tier_name(site: Site, job: JobClass) -> str:
    """The tier whose promises a class makes, whatever its QoS is called on this cluster."""
    if job.label not in BUILT_IN and tier_of(job) in site.policy.tiers:
        return tier_of(job)
    return next((name for name, cls in BUILT_IN.items() if isinstance(job, cls)), "")


def promised_tier(site: Site, job: JobClass) -> Tier:
    """The priority, preemption and grace time that a class counts on."""
    return site.policy.tiers.get(tier_name(site, job), Tier(priority=0))


class UserView:
    """A live cluster, as the calling user meets it."""

    def __init__(self, shell: Shell) -> None:
        self.config = config = admin.read_config(shell)
        self.has_accounting = admin.has_accounting(config)
        self.user = output(shell, "id", "-un").split()[-1]
        self.partitions = admin.read_partitions(shell)
        self.topology = admin.read_blocks(shell, config)
        self.reservations = admin.read_reservations(shell)
        self.all_nodes = read_nodes(shell)
        self.qos: dict[str, admin.Qos] = {}
        self._memberships: list[admin.Association] = []
        if self.has_accounting:
            self.qos = admin.read_qos(shell)
            own = (f"cluster={config['ClusterName']}", f"user={self.user}")
            self._memberships = admin.read_associations(shell, *own)
        self._groups = set(shell.run(["id", "-Gn"]).stdout.split())
        self._accounts = waiting.read_accounts(shell, self.user)
        self.default_account = self._accounts.default
        self._preempts_by = config.get("PreemptType", "").removeprefix("preempt/")
        self._nodes: dict[str, list[Node]] = {}
        for node in self.all_nodes:
            for partition in node.partitions:
                self._nodes.setdefault(partition, []).append(node)
        self._shell = shell
        # `init` asks these of every place for every class, and a large site has thousands.
        self.refusal = cache(self._refusal)
        self.victims = cache(self._victims)
        self.is_preemptible = cache(self._is_preemptible)
        self.time_limit = cache(self._time_limit)
        self.rank = cache(self._rank)
        self.has_gpus = cache(self._has_gpus)
        self.has_node_for = cache(self._has_node_for)
        self._neighbours = cache(self._find_neighbours)

    def places(self) -> list[Place]:
        """The places that look open to this user. `refusal` has the last word."""
        partitions = self.partitions
        places = [
            Place(partition, qos, member.account)
            for member in self._memberships
            for partition in ([member.partition] if member.partition else partitions)
            for qos in sorted(member.qos)
        ]
        return [place for place in places or map(Place, partitions) if not self.barrier(place)]

    def place_of(self, job: JobClass, partition: str | None) -> Place:
        """Where a class lands, with the cluster's defaults for what it leaves open."""
        account = job.account or self.default_account
        qos = (job.qos or self.default_qos(account)).lower()
        return Place(partition or self.default_partition, qos, account)

    @property
    def default_partition(self) -> str:
        """The partition of a job that names none."""
        partitions = self.partitions.items()
        return next((name for name, each in partitions if each.get("Default") == "YES"), "")

    def default_qos(self, account: str) -> str:
        """The QoS of a job that names none."""
        for member in self._memberships:
            if member.account == account:
                only = next(iter(member.qos)) if len(member.qos) == 1 else "normal"
                return member.default_qos or only
        return ""

    def _refusal(self, place: Place, gpus: int = 0) -> str:
        """Why Slurm would refuse the smallest of jobs there, or "" if it would take it."""
        if barrier := self.barrier(place):
            return f"partition {place.partition} {barrier}"
        request = Request(
            name="logisched-trial",
            partition=place.partition or None,
            qos=place.qos or None,
            account=place.account or None,
            gpus=gpus,
            minutes=1,
        )
        return waiting.refusal(self._shell, request)

    def nodes(self, place: Place) -> list[Node]:
        """The nodes of a place."""
        return self._nodes.get(place.partition, [])

    def _has_gpus(self, partition: str) -> bool:
        return any(node.gpus for node in self._nodes.get(partition, ()))

    def _has_node_for(self, partition: str, gpu_type: str | None, *features: str) -> bool:
        return any(
            (not gpu_type or gpu_type in node.gpus) and set(features) <= set(node.features)
            for node in self._nodes.get(partition, ())
        )

    def share_nodes(self, one: Place, other: Place) -> bool:
        """Whether jobs in the two places compete."""
        return other.partition in self._neighbours(one.partition)

    def _find_neighbours(self, partition: str) -> set[str]:
        return {name for node in self._nodes.get(partition, ()) for name in node.partitions}

    def _time_limit(self, place: Place) -> int | None:
        """The most minutes that a job may ask for there."""
        partition = self._partition(place)
        longest = admin.clock_seconds(partition.get("MaxTime", "")) // 60
        qos_names = (partition.get("QoS", ""), place.qos)
        limits = self._accounts.limits(place.account, place.partition, *qos_names)
        # The first that is set replaces the others: the partition's QoS, the job's, the user's.
        wall = next((limit.value for limit in limits if limit.name == "MaxWallPJ"), None)
        return min(filter(None, (longest, wall)), default=None)

    def _rank(self, place: Place) -> tuple[int, int]:
        """What puts one place's jobs ahead of another's in the queue."""
        partition = self._partition(place)
        score = 0
        if self.config.get("PriorityType") == "priority/multifactor":
            top_qos = max((qos.priority for qos in self.qos.values()), default=0)
            partitions = self.partitions.values()
            factors = [_number(each, "PriorityJobFactor") for each in partitions]
            qos_weight = _number(self.config, "PriorityWeightQOS") / (top_qos or 1)
            weight = _number(self.config, "PriorityWeightPartition") / (max(factors) or 1)
            score = round(qos_weight * self._qos(place).priority)
            score += round(weight * _number(partition, "PriorityJobFactor"))
        return _number(partition, "PriorityTier"), score

    def preempt_mode(self, place: Place) -> str:
        """What preemption does to a job there: requeue, cancel, suspend or off."""
        mode = self._partition(place).get("PreemptMode", "off")
        if self._preempts_by == "qos":
            own = self._qos(place).preempt_mode
            mode = self.config.get("PreemptMode", "off") if own in ("", "cluster") else own
        known = ("requeue", "cancel", "suspend")
        return next((word for word in known if word in mode.lower()), "off")

    def preempts(self, place: Place, victim: Place) -> bool:
        """Whether a job in `place` can take nodes from one in `victim`."""
        if self._preempts_by == "qos":
            allowed = victim.qos in self._qos(place).preempts
        else:
            higher = self.rank(place)[0] > self.rank(victim)[0]
            allowed = self._preempts_by == "partition_prio" and higher
        return allowed and self.preempt_mode(victim) != "off" and self.share_nodes(place, victim)

    def _victims(self, place: Place) -> list[Place]:
        """The places, anybody's, whose jobs a job in `place` can preempt."""
        return [other for other in self._rivals(place) if self.preempts(place, other)]

    def _is_preemptible(self, place: Place) -> bool:
        """Whether anybody's job can preempt one there."""
        return any(self.preempts(other, place) for other in self._rivals(place))

    def grace_seconds(self, place: Place) -> int:
        """The notice that a job there gets of its preemption."""
        if self._preempts_by == "qos":
            return self._qos(place).grace_seconds
        return _number(self._partition(place), "GraceTime")

    def exempt_seconds(self, place: Place) -> int:
        """How long a job there runs before it can be preempted."""
        everywhere = admin.clock_seconds(self.config.get("PreemptExemptTime", ""))
        return self._qos(place).exempt_seconds or everywhere

    def barrier(self, place: Place) -> str:
        """What would leave a job pending for good. Slurm's own trial misses some of these."""
        partition = self._partition(place)
        if partition.get("State") != "UP":
            return "is not up"
        if partition.get("RootOnly") == "YES" or not _admits(partition, "Groups", self._groups):
            return f"is closed to {self.user}"
        accounts = self._accounts.lineage(place.account)
        if place.account and not _admits(partition, "Accounts", set(accounts)):
            return f"is closed to the account {place.account}"
        if place.qos and not _admits(partition, "Qos", {place.qos}):
            return f"is closed to the QoS {place.qos}"
        return ""

    def _rivals(self, place: Place) -> list[Place]:
        if self._preempts_by == "qos":
            return [Place(place.partition, qos) for qos in self.qos]
        return [Place(partition) for partition in self.partitions]

    def _partition(self, place: Place) -> dict[str, str]:
        return self.partitions.get(place.partition, {})

    def _qos(self, place: Place) -> admin.Qos:
        return self.qos.get(place.qos) or admin.Qos(place.qos)


def _admits(partition: dict[str, str], kind: str, names: set[str]) -> bool:
    allowed = partition.get(f"Allow{kind}") or "ALL"
    if allowed != "ALL":
        return not names.isdisjoint(allowed.split(","))
    return names.isdisjoint(partition.get(f"Deny{kind}", "").split(","))


def _number(settings: dict[str, str], name: str) -> int:
    return int(settings.get(name) or 0)
