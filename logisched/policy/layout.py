"""Which nodes each rack, partition and job class has, going by the file alone."""

from logisched.model.classes import JobClass
from logisched.model.errors import ConfigError, InputError
from logisched.model.site import Site
from logisched.slurm.hostlist import MAX_NAMES, expand


class Layout:
    """A site's policy and classes, with every node list spelled out."""

    def __init__(self, site: Site) -> None:
        self.policy = policy = site.policy
        self.classes = site.job_classes()
        self.rules = policy.guarantees | policy.windows
        self._names_left = MAX_NAMES
        self.racks = {name: self._spell(name, nodes) for name, nodes in policy.racks.items()}
        self.pools = {
            "gpu": [node for nodes in self.racks.values() for node in nodes],
            "cpu": self._spell("cpu_nodes", policy.cpu_nodes or ""),
        }
        partitions = {
            name: self._spell(name, partition.nodes or self.pools[partition.pool])
            for name, partition in policy.partitions.items()
        }
        # A site with no GPUs, say, has no use for the default GPU partitions.
        self.partitions = {name: nodes for name, nodes in partitions.items() if nodes}
        self.named_by_rule = {
            name: self._spell(name, rule.nodes)
            for name, rule in self.rules.items()
            if isinstance(rule.nodes, str)
        }

    def nodes_of(self, *partitions: str) -> list[str]:
        """The nodes of these partitions, in the file's order."""
        lists = (self.partitions.get(name, ()) for name in dict.fromkeys(partitions))
        return list(dict.fromkeys(node for nodes in lists for node in nodes))

    def _spell(self, owner: str, nodes: str | list[str]) -> list[str]:
        try:
            names = expand(nodes) if isinstance(nodes, str) else nodes
        except InputError as error:
            raise ConfigError(f"[policy] {owner}: {error}") from None
        self._names_left -= len(names)
        if self._names_left < 0:
            raise ConfigError(f"[policy] may list at most {MAX_NAMES:,} nodes, counting each use")
        return names


def tier_of(job_class: JobClass) -> str:
    """A class's QoS as the policy spells it; empty if it has none."""
    return (job_class.qos or "").lower()


def account_of(job_class: JobClass) -> str:
    """A class's account as the policy spells it, or "" for each user's default."""
    return (job_class.account or "").lower()


def home_partitions(job_class: JobClass) -> list[str]:
    """Where a class runs when it asks for what it does by default."""
    return _split((job_class.gpus and job_class.gpu_partition) or job_class.partition)


def all_partitions(job_class: JobClass) -> list[str]:
    """Everywhere that a class may run, with GPUs or without."""
    return _split(job_class.partition) + _split(job_class.gpu_partition)


def _split(partitions: str | None) -> list[str]:
    return partitions.split(",") if partitions else []
