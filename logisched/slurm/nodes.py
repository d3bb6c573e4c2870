"""Nodes as scontrol reports them, with Slurm's spellings of GPUs and node states."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

from logisched.model.cluster import Node
from logisched.slurm.shell import Shell, output

_FIELD = re.compile(
    r" (Partitions|State|AvailableFeatures|CPUTot|CPUAlloc|RealMemory|AllocMem|Gres|GresUsed)=(\S*)"
)

# Words of scontrol, REST and sinfo, and the marks that sinfo appends to short states.
_UNUSABLE_WORDS = re.compile(
    r"down(?<!_down)|drain|drng|fail|err|futu?re?|unk|maint|inval|not_responding|no_respond"
    r"|reboot|^boot|powering_down|pow_dn"
)
_UNUSABLE_MARKS = frozenset("*$@^%")


def read_nodes(shell: Shell) -> list[Node]:
    """Every node that is in a partition, hidden ones included."""
    # Not `sinfo --Node`, whose time grows with the square of nodes times partitions.
    return parse_nodes(
        output(shell, "scontrol", "--all", "--details", "--oneliner", "show", "nodes")
    )


def parse_nodes(text: str) -> list[Node]:
    """Read a line for each node. Other lines, such as banners, are skipped."""
    nodes = []
    for name, rest in re.findall(r"(?m)^NodeName=(\S+)(.*)", text):
        fields = dict(reversed(_FIELD.findall(rest)))  # the first, as free text comes last
        if "Partitions" in fields:
            nodes.append(_node(name, defaultdict(str, fields)))
    return nodes


def is_usable(state: str) -> bool:
    """Whether a node in this state takes new work: `mixed-` does, `idle*` and `MIXED+DRAIN` not."""
    return not (_UNUSABLE_MARKS.intersection(state) or _UNUSABLE_WORDS.search(state.lower()))


def parse_gres(gres: str) -> dict[str, int]:
    """GPUs by type in a Gres or GresUsed value, such as `gpu:a100:8(S:1,3),nic:2`."""
    return dict(_gpus_in(gres))


@lru_cache(maxsize=4096)
def _gpus_in(gres: str) -> Counter[str]:
    gpus: Counter[str] = Counter()
    for entry in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *parts = entry.strip().removeprefix("gres:").removeprefix("gres/").split(":")
        if name == "gpu":
            count = _count(parts.pop()) if parts and parts[-1].isdecimal() else 1
            gpus[next((part for part in parts if part != "no_consume"), "")] += count
    return +gpus  # without the zeros


def _node(name: str, fields: dict[str, str]) -> Node:
    features = fields["AvailableFeatures"]
    return Node(
        name=name,
        partitions=tuple(fields["Partitions"].split(",")),
        state=fields["State"].lower(),
        usable=is_usable(fields["State"]),
        features=() if features in ("", "(null)") else tuple(features.split(",")),
        cpus=_count(fields["CPUTot"]),
        cpus_allocated=_count(fields["CPUAlloc"]),
        memory_mib=_count(fields["RealMemory"]),
        memory_allocated_mib=_count(fields["AllocMem"]),
        gpus=parse_gres(fields["Gres"]),
        gpus_allocated=parse_gres(fields["GresUsed"]),
    )


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 16 else 0
