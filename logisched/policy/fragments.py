"""The parts of a policy that live in slurm.conf and topology.conf."""

import math
from collections.abc import Iterator

from logisched.model.policy import MAX_PRIORITY
from logisched.model.units import minutes
from logisched.policy import timing
from logisched.policy.layout import Layout
from logisched.slurm.hostlist import compress

SLURM_FRAGMENT = "logisched.conf"
TOPOLOGY_FRAGMENT = "topology.conf"
SIGNATURE = "# Written by `logisched policy render`"

_HEADER = f"{SIGNATURE}, format 1. Change logisched.toml, not this file."

_FAIR_SHARE_WEIGHT = 10_000
_AGE_WEIGHT = 5_000
# One step of tier priority outweighs all of fair share and age, which order jobs within a tier.
_QOS_WEIGHT = MAX_PRIORITY * 2 * _FAIR_SHARE_WEIGHT
_DAY_MINUTES = 24 * 60


def settings(layout: Layout) -> dict[str, str]:
    """The cluster-wide settings that the policy depends on."""
    policy = layout.policy
    interval = timing.scheduling_interval(layout)
    scheduler = ["batch_sched_delay=0", f"sched_interval={interval}", "default_queue_depth=1000"]
    if policy.backfill:
        scheduler += _backfill_parameters(layout, interval)
    youngest = policy.preempt_first == "youngest"
    wanted = {
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": "gres/gpu" if _has_gpus(layout) else "",
        # The comment carries a job's class, and when it was first requested.
        "AccountingStoreFlags": "job_comment",
        "SelectType": "select/cons_tres",
        "TopologyPlugin": "topology/block" if layout.racks else "",
        "PriorityType": "priority/multifactor",
        "PriorityWeightQOS": str(_QOS_WEIGHT),
        "PriorityWeightFairShare": str(_FAIR_SHARE_WEIGHT),
        "PriorityWeightAge": str(_AGE_WEIGHT),
        "PreemptType": "preempt/qos",
        "PreemptMode": "REQUEUE",
        # A job with no grace asks for SIGKILL as its signal, and so skips KillWait.
        "PreemptParameters": "send_user_signal" + (",youngest_first" if youngest else ""),
        "KillWait": str(timing.kill_wait(layout)),
        # A job that saves and exits within its grace time counts toward this limit.
        "MaxBatchRequeue": "10000",
        # A requeued job may not start again until its old credential has expired.
        "AuthInfo": f"cred_expire={math.ceil(policy.requeue_delay.total_seconds())}",
        "SchedulerType": "sched/backfill" if policy.backfill else "sched/builtin",
        "SchedulerParameters": ",".join(scheduler),
    }
    return {name: value for name, value in wanted.items() if value}


def partition_settings(layout: Layout) -> dict[str, dict[str, str]]:
    """Each partition's settings. They share one PriorityTier, so that the QoS alone decides."""
    wanted = {}
    for name, nodes in layout.partitions.items():
        partition = layout.policy.partitions[name]
        wanted[name] = {
            "Nodes": compress(nodes),
            "Default": "YES" if partition.default else "NO",
            "AllowQos": ",".join(partition.tiers) or "ALL",
            "MaxTime": _clock(minutes(partition.max_time)) if partition.max_time else "UNLIMITED",
            "PriorityTier": "1",
            "PreemptMode": "REQUEUE",
        }
        if partition.default_time:
            wanted[name]["DefaultTime"] = _clock(minutes(partition.default_time))
        if partition.pool == "gpu":  # by default, fair share counts CPUs alone
            wanted[name]["TRESBillingWeights"] = f"CPU=1,GRES/gpu={layout.policy.gpu_weight}"
    return wanted


def block_size(layout: Layout) -> int:
    """The nodes in a full rack."""
    return max(map(len, layout.racks.values()), default=0)


def fragments(layout: Layout) -> dict[str, str]:
    """The text of each fragment, by file name."""
    lines = [_HEADER, *_assignments(settings(layout))]
    for name, partition in partition_settings(layout).items():
        lines.append(" ".join(_assignments({"PartitionName": name, **partition})))
    files = {SLURM_FRAGMENT: lines}
    if layout.racks:
        blocks = (
            f"BlockName={name} Nodes={compress(nodes)}" for name, nodes in layout.racks.items()
        )
        files[TOPOLOGY_FRAGMENT] = [_HEADER, *blocks, f"BlockSizes={block_size(layout)}"]
    return {name: "\n".join(text) + "\n" for name, text in files.items()}


def _backfill_parameters(layout: Layout, interval: int) -> list[str]:
    """Backfill protects a waiting job only if it looks as far ahead as the longest job runs."""
    limits = [partition.max_time for partition in layout.policy.partitions.values()]
    limits += [job.time for job in layout.classes.values()]
    longest = max((minutes(limit) for limit in limits if limit), default=0)
    days = min(math.ceil(longest / _DAY_MINUTES) + 1, 30)  # the most that Slurm accepts
    return [
        f"bf_interval={interval}",
        f"bf_window={days * _DAY_MINUTES}",
        "bf_max_time=30",  # or else a pass is cut off after bf_interval
        "bf_continue",
    ]


def _has_gpus(layout: Layout) -> bool:
    return any(layout.policy.partitions[name].pool == "gpu" for name in layout.partitions)


def _assignments(values: dict[str, str]) -> Iterator[str]:
    return (f"{name}={value}" for name, value in values.items())


def _clock(total_minutes: int) -> str:
    """A time limit as scontrol prints it."""
    days, rest = divmod(total_minutes, _DAY_MINUTES)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"
