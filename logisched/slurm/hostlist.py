"""Slurm's node list notation, such as `gpu[01-04,09],login1`."""

import itertools
import re
from collections.abc import Iterable

from logisched.model.errors import InputError

MAX_NAMES = 1_000_000
MAX_NAME_LENGTH = 255

_ENTRY = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")


def expand(hostlist: str) -> list[str]:
    """Every name in a node list, in its order."""
    if _ENTRY.sub("", hostlist).replace(",", "").strip():
        raise InputError(f"unbalanced brackets in the node list {hostlist[:80]!r}")
    names: list[str] = []
    for entry in _ENTRY.findall(hostlist):
        parts = _BRACKETS.split(entry)  # literal text at even places, ranges at odd ones
        choices, count = [], 1
        for place, part in enumerate(parts):
            choices.append(_numbers(part) if place % 2 else [part])
            _check_size(len(names) + (count := count * len(choices[-1])))
        if sum(len(options[-1]) for options in choices) > MAX_NAME_LENGTH:
            raise InputError(f"a name in the node list {entry[:80]!r} is too long for a host")
        names.extend(map("".join, itertools.product(*choices)))
    return names


def compress(names: Iterable[str]) -> str:
    """A short node list that expands to these names, in this order."""
    entries: list[str] = []
    for prefix, group in itertools.groupby(map(_split, names), key=lambda parts: parts[0]):
        numbers = [number for _, number in group]
        if len(numbers) == 1 or "" in numbers:
            entries.extend(prefix + number for number in numbers)
        else:
            entries.append(f"{prefix}[{_ranges(numbers)}]")
    return ",".join(entries)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not match or not span:
            raise InputError(f"{text[:80]!r} in a node list is not a number or a rising range")
        _check_size(len(numbers) + len(span))
        numbers.extend(str(number).zfill(len(match[1])) for number in span)
    return numbers


def _check_size(count: int) -> None:
    if count > MAX_NAMES:
        raise InputError(f"a node list may name at most {MAX_NAMES:,} nodes")


def _split(name: str) -> tuple[str, str]:
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _ranges(numbers: list[str]) -> str:
    runs = [[numbers[0]]]
    for number in numbers[1:]:
        run = runs[-1]
        if number == str(int(run[-1]) + 1).zfill(len(run[0])):
            run.append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
