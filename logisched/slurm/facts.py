"""A cluster's release, partitions and QoS, from scontrol."""

import re

from logisched.model.cluster import ClusterFacts, Limits
from logisched.model.errors import Refused
from logisched.model.units import minutes
from logisched.slurm.shell import Shell, output


def read_facts(shell: Shell) -> ClusterFacts:
    """Ask the controller alone, so that submission goes on while the database is down."""
    config = output(shell, "scontrol", "show", "config")
    settings = dict(re.findall(r"^(\w+) *= *(.*)$", config, re.MULTILINE))
    if not (release := re.match(r"(\d+)\.(\d+)", settings.get("SLURM_VERSION", ""))):
        raise Refused("`scontrol show config` did not name Slurm's release")

    partitions = {
        name: Limits(minutes=minutes(limit) if ":" in limit else None)
        for name, limit in re.findall(
            r"^PartitionName=(\S+) .*?\bMaxTime=(\S+)",
            output(shell, "scontrol", "--all", "--oneliner", "show", "partitions"),
            re.MULTILINE,
        )
    }
    qos = {}
    if "slurmdbd" in settings.get("AccountingStorageType", ""):
        cache = output(shell, "scontrol", "--oneliner", "show", "assoc_mgr", "flags=qos")
        for name, rest in re.findall(r"^QOS=([^(\s]+)\((.*)$", cache, re.MULTILINE):
            qos[name] = Limits(_limit("MaxWallPJ", rest), _limit("MaxSubmitJobsPU", rest))
    return ClusterFacts(
        release=(int(release[1]), int(release[2])),
        partitions=partitions,
        qos=qos,
        max_array_size=_limit("max_array_tasks", settings.get("SchedulerParameters", ""))
        or int(settings.get("MaxArraySize", 1001)),
        preempts=settings.get("PreemptMode") != "OFF",
        min_job_age=int(settings.get("MinJobAge", "0").split()[0]),
    )


def _limit(name: str, text: str) -> int | None:
    match = re.search(rf"\b{name}=(\d+)", text)
    return int(match[1]) if match else None
