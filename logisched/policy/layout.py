"""Which nodes each rack, partition and job class has, going by the file alone."""

from logisched.model.classes import JobClass
from logisched.model.site import Site
from logisched.slurm.hostlist import expand


class Layout:
    """A site's policy and classes, with every node list spelled out."""

    def __init__(self, site: Site) -> None:
        self.policy = policy = site.policy
        self.classes = site.job_classes()
        self.racks = {name: expand(nodes) for name, nodes in policy.racks.items()}
        self.pools = {
            "gpu": [node for nodes in self.racks.values() for node in nodes],
            "cpu": expand(policy.cpu_nodes or ""),
        }
        partitions = {
            name: expand(partition.nodes) if partition.nodes else self.pools[partition.pool]
            for name, partition in policy.partitions.items()
        }
        # A site with no GPUs, say, has no use for the default GPU partitions.
        self.partitions = {name: nodes for name, nodes in partitions.items() if nodes}

    def nodes_of(self, *partitions: str) -> list[str]:
        """The nodes of these partitions, in the file's order."""
        nodes = (node for name in partitions for node in self.partitions.get(name, ()))
        return list(dict.fromkeys(nodes))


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
