"""Nodes as sinfo reports them, with Slurm's spellings of GPUs and node states."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from logisched.model.cluster import Node
from logisched.slurm.shell import Shell, output

_FIELDS = (
    *("NodeList", "PartitionName", "StateComplete", "CPUsState", "Memory", "AllocMem"),
    *("Gres", "GresUsed", "Features"),  # features last, as they may hold any character
)

# Words of StateComplete, REST and StateLong, and the marks that sinfo appends to short states.
_UNUSABLE_WORDS = re.compile(
    r"down(?<!_down)|drain|drng|fail|err|futu?re?|unk|maint|inval|not_responding|no_respond"
    r"|reboot|^boot|powering_down|pow_dn"
)
_UNUSABLE_MARKS = frozenset("*$@^%")


def read_nodes(shell: Shell) -> list[Node]:
    """Every node once, those of hidden partitions included."""
    fields = ",".join(f"{field}:|" for field in _FIELDS)  # no width, so nothing is cut short
    return parse_nodes(output(shell, "sinfo", "--all", "--Node", "--noheader", "--Format", fields))


def parse_nodes(text: str) -> list[Node]:
    """Merge sinfo's rows, one per node and partition. Other lines, such as banners, are skipped."""
    rows: dict[str, list[str]] = {}
    partitions: dict[str, dict[str, None]] = {}
    for line in text.splitlines():
        cells = line.strip().removesuffix("|").split("|", len(_FIELDS) - 1)
        if len(cells) == len(_FIELDS):
            rows[cells[0]] = cells
            partitions.setdefault(cells[0], {})[cells[1].removesuffix("*")] = None
    return [_node(cells, partitions[name]) for name, cells in rows.items()]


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


def _node(cells: list[str], partitions: Iterable[str]) -> Node:
    name, _, state, cpus, memory, memory_allocated, gres, gres_used, features = cells
    return Node(
        name=name,
        partitions=tuple(partitions),
        state=state.lower(),
        usable=is_usable(state),
        features=() if features in ("", "(null)") else tuple(features.split(",")),
        cpus=_count(cpus.rpartition("/")[2]),  # allocated/idle/other/total
        cpus_allocated=_count(cpus.partition("/")[0]),
        memory_mib=_count(memory),
        memory_allocated_mib=_count(memory_allocated),
        gpus=parse_gres(gres),
        gpus_allocated=parse_gres(gres_used),
    )


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 16 else 0
