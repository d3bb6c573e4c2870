"""Where one user may run on a cluster that somebody else set up, and on what terms."""

from dataclasses import dataclass
from functools import cached_property

from logisched.model.classes import BUILT_IN, JobClass
from logisched.model.cluster import Node
from logisched.model.policy import Tier
from logisched.model.request import Request
from logisched.model.site import Site
from logisched.model.units import minutes
from logisched.policy.layout import tier_of
from logisched.slurm import admin, waiting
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
        self.setup = admin.read_setup(shell)
        self.config = self.setup.config
        self.has_accounting = admin.has_accounting(self.config)
        self.user = output(shell, "id", "-un").split()[-1]
        self._groups = set(shell.run(["id", "-Gn"]).stdout.split())
        self._shell = shell
        self._accounts = waiting.read_accounts(shell, self.user)
        self.default_account = self._accounts.default
        self._refusals: dict[tuple[Place, int], str] = {}

    def places(self) -> list[Place]:
        """The places that look open to this user. `refusal` has the last word."""
        partitions = self.setup.partitions
        places = [
            Place(partition, qos, member.account)
            for member in self._memberships
            for partition in ([member.partition] if member.partition else partitions)
            for qos in sorted(member.qos)
        ]
        return [place for place in places or map(Place, partitions) if not self._barrier(place)]

    def place_of(self, job: JobClass, partition: str | None) -> Place:
        """Where a class lands, with the cluster's defaults for what it leaves open."""
        account = job.account or self.default_account
        qos = (job.qos or self.default_qos(account)).lower()
        return Place(partition or self.default_partition, qos, account)

    @property
    def default_partition(self) -> str:
        """The partition of a job that names none."""
        partitions = self.setup.partitions.items()
        return next((name for name, each in partitions if each.get("Default") == "YES"), "")

    def default_qos(self, account: str) -> str:
        """The QoS of a job that names none."""
        for member in self._memberships:
            if member.account == account:
                only = next(iter(member.qos)) if len(member.qos) == 1 else "normal"
                return member.default_qos or only
        return ""

    def refusal(self, place: Place, gpus: int = 0) -> str:
        """Why Slurm would refuse the smallest of jobs there, or "" if it would take it."""
        if barrier := self._barrier(place):
            return f"partition {place.partition} {barrier}"
        if (place, gpus) not in self._refusals:
            request = Request(
                name="logisched-trial",
                partition=place.partition or None,
                qos=place.qos or None,
                account=place.account or None,
                gpus=gpus,
                minutes=1,
            )
            self._refusals[place, gpus] = waiting.refusal(self._shell, request)
        return self._refusals[place, gpus]

    def nodes(self, place: Place) -> list[Node]:
        """The nodes of a place."""
        return self._nodes.get(place.partition, [])

    def has_gpus(self, place: Place) -> bool:
        """Whether any of its nodes has a GPU."""
        return any(node.gpus for node in self.nodes(place))

    def share_nodes(self, one: Place, other: Place) -> bool:
        """Whether jobs in the two places compete."""
        names = {node.name for node in self.nodes(one)}
        return any(node.name in names for node in self.nodes(other))

    def time_limit(self, place: Place) -> int | None:
        """The most minutes that a job may ask for there."""
        longest = self._partition(place).get("MaxTime", "")
        found = [minutes(longest)] if ":" in longest else []
        limits = self._accounts.limits(place.account, place.qos)
        walls = {limit.owner: limit.value for limit in limits if limit.name == "MaxWallPJ"}
        # A QoS's limit replaces the association's, which has inherited its accounts' already.
        owners = (f"QoS {place.qos}", f"{self.user} in account {place.account}")
        found += [walls[owner] for owner in owners if owner in walls][:1]
        return min(found, default=None)

    def rank(self, place: Place) -> tuple[int, int]:
        """What puts one place's jobs ahead of another's in the queue."""
        partition = self._partition(place)
        score = 0
        if self.config.get("PriorityType") == "priority/multifactor":
            top_qos = max((qos.priority for qos in self.setup.qos.values()), default=0)
            partitions = self.setup.partitions.values()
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

    def victims(self, place: Place) -> list[Place]:
        """The places, anybody's, whose jobs a job in `place` can preempt."""
        return [other for other in self._rivals(place) if self.preempts(place, other)]

    def is_preemptible(self, place: Place) -> bool:
        """Whether anybody's job can preempt one there."""
        return any(self.preempts(other, place) for other in self._rivals(place))

    def grace_seconds(self, place: Place) -> int:
        """The notice that a job there gets of its preemption."""
        if self._preempts_by == "qos":
            return self._qos(place).grace_seconds
        return _number(self._partition(place), "GraceTime")

    def _barrier(self, place: Place) -> str:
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
            return [Place(place.partition, qos) for qos in self.setup.qos]
        return [Place(partition) for partition in self.setup.partitions]

    def _partition(self, place: Place) -> dict[str, str]:
        return self.setup.partitions.get(place.partition, {})

    def _qos(self, place: Place) -> admin.Qos:
        return self.setup.qos.get(place.qos) or admin.Qos(place.qos)

    @property
    def _preempts_by(self) -> str:
        return self.config.get("PreemptType", "").removeprefix("preempt/")

    @cached_property
    def _memberships(self) -> list[admin.Association]:
        return [each for each in self.setup.associations if each.user == self.user.lower()]

    @cached_property
    def _nodes(self) -> dict[str, list[Node]]:
        nodes: dict[str, list[Node]] = {}
        for node in self.setup.nodes:
            for partition in node.partitions:
                nodes.setdefault(partition, []).append(node)
        return nodes


def _admits(partition: dict[str, str], kind: str, names: set[str]) -> bool:
    allowed = partition.get(f"Allow{kind}") or "ALL"
    if allowed != "ALL":
        return not names.isdisjoint(allowed.split(","))
    return names.isdisjoint(partition.get(f"Deny{kind}", "").split(","))


def _number(settings: dict[str, str], name: str) -> int:
    return int(settings.get(name) or 0)
