"""Slurm's spellings of amounts and spans. What is missing stays missing, and is never zero."""

import re
from functools import lru_cache
from typing import NamedTuple

from logisched.model.errors import InputError
from logisched.slurm.ids import JobId

CLOCK_PATTERN = r"^(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,2}):(\d{1,2}(?:\.\d{1,9})?)$"
CLOCK_UNITS = (86400, 3600, 60, 1)
SIZE_PATTERN = r"^(\d{1,15}(?:\.\d{1,9})?)([KMGTP]?)$"
MIB_PER_UNIT = {"": 2.0**-20, "K": 2.0**-10, "M": 1.0, "G": 2.0**10, "T": 2.0**20, "P": 2.0**30}
NO_NODES = ("", "None assigned", "(null)")


class Amounts(NamedTuple):
    """What a job holds or asks for, in the order of JobRecord's fields."""

    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str = ""
    memory_mib: int | None = None


@lru_cache(maxsize=4096)
def parse_tres(tres: str) -> Amounts:
    """Read a list such as `cpu=8,mem=1.50T,node=1,gres/gpu=1,gres/gpu:a100=1`."""
    entries = dict(entry.strip().partition("=")[::2] for entry in tres.lower().split(","))
    if not entries.keys() & {"cpu", "node", "mem", "gres/gpu"}:
        return Amounts()
    typed = {
        name.removeprefix("gres/gpu:"): parse_count(count) or 0
        for name, count in entries.items()
        if name.startswith("gres/gpu:")
    }
    memory = entries.get("mem", "").upper()
    mib = parse_size(memory + "M" * memory.isdecimal())
    return Amounts(
        nodes=parse_count(entries.get("node", "")),
        cpus=parse_count(entries.get("cpu", "")),
        gpus=parse_count(entries.get("gres/gpu", "")) or sum(typed.values()),
        gpu_type=next(iter(typed)) if len(typed) == 1 else "",
        memory_mib=round(mib) if mib and mib < 2**53 else None,
    )


def parse_count(text: str) -> int | None:
    """A count, which Slurm may shorten to `2K`."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([kK]?)", text)
    return round(float(match[1]) * (1024 if match[2] else 1)) if match else None


def parse_size(text: str) -> float | None:
    """A size in MiB. One with no unit is in bytes."""
    match = re.match(SIZE_PATTERN, text)
    return float(match[1]) * MIB_PER_UNIT[match[2]] if match else None


@lru_cache(maxsize=4096)
def parse_clock(text: str) -> float | None:
    """The seconds in `[days-][hours:]minutes:seconds`. `UNLIMITED` and its like have none."""
    if not (match := re.match(CLOCK_PATTERN, text)):
        return None
    return sum(
        float(part or 0) * unit for part, unit in zip(match.groups(), CLOCK_UNITS, strict=True)
    )


def exit_code(text: str) -> int | None:
    """`code:signal` as a shell would give it: 128 + N for signal N."""
    match = re.fullmatch(r"(\d{1,3})(?::(\d{1,3}))?", text)
    if not match:
        return None
    return 128 + signal if (signal := int(match[2] or 0)) else int(match[1])


def task_count(job_id: str) -> int:
    """How many array tasks an id stands for, such as 100 for `12_[0-99%4]`."""
    try:
        return sum(map(len, JobId.parse(job_id).tasks)) or 1
    except InputError:  # it was cut short
        return 1
