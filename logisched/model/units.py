"""Durations and sizes, as people write them."""

import math
import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from logisched.model.errors import InputError

_SECONDS = {
    spelling: seconds
    for spellings, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    ]
    for spelling in spellings.split()
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_TERM = rf"({_NUMBER})\s*([a-z]+)\s*"
_CLOCK = r"(?:(\d{1,5})-)?(\d{1,6})(?::([0-5]?\d))?(?::([0-5]?\d))?"
_LONGEST = timedelta(days=36500)

Timeout = float | timedelta | str | None


def parse_duration(value: object) -> timedelta:
    """Read `90s`, `1.5h`, `1h 30m`, `01:30:00` or `2-12`. A bare `5` or `01:30` is ambiguous."""
    if isinstance(value, timedelta):
        if not timedelta(0) <= value <= _LONGEST:
            raise InputError("a duration cannot be negative, or longer than a hundred years")
        return value
    text = str(value).strip().lower()
    clock = re.fullmatch(_CLOCK, text)
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if text == "0":
        total = 0.0
    elif clock and (clock[1] or clock[4]):
        days, hours, minutes, secs = (int(part or 0) for part in clock.groups())
        total = ((days * 24 + hours) * 60 + minutes) * 60 + secs
    elif terms and all(unit in _SECONDS for _, unit in terms):
        total = sum(float(number) * _SECONDS[unit] for number, unit in terms)
    else:
        fault = "is ambiguous" if clock else "is not a duration"
        raise InputError(f"{value!r} {fault}: write it like 90s, 30m, 1.5h, 2d or 01:30:00")
    if total > _LONGEST.total_seconds():
        raise InputError(f"{value!r} is longer than a hundred years")
    return timedelta(seconds=total)


def seconds(duration: timedelta | str) -> float:
    """A duration in seconds."""
    return parse_duration(duration).total_seconds()


def timeout_seconds(timeout: Timeout) -> float | None:
    """A timeout, which unlike other durations may be a bare number of seconds."""
    return seconds(timeout) if isinstance(timeout, timedelta | str) else timeout


def exact_text(duration: timedelta | str) -> str:
    """A duration as text that reads back the same."""
    return f"{seconds(duration):.6f}s"


def minutes(duration: timedelta | str) -> int:
    """A duration in whole minutes, rounded up, as Slurm's time limits need."""
    return math.ceil(seconds(duration) / 60)


def format_duration(secs: float) -> str:
    """The two largest units of a duration, such as `1h 30m`."""
    if secs < 120:
        return f"{secs:.3g}s"
    rest = round(secs)
    parts: list[tuple[int, str]] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def mebibytes(size: object) -> int:
    """Read `512M`, `1.5G`, `24GB` or `24GiB`. Units are binary, as in Slurm, and round up."""
    match = re.fullmatch(rf"({_NUMBER})\s*([kmgtp])(?:i?b|i)?", str(size).strip().lower())
    if not match:
        raise InputError(f"{size!r} is not a size: write it with a unit, like 512M or 24GB")
    return math.ceil(Decimal(match[1]) * Decimal(1024) ** ("kmgtp".index(match[2]) - 1))


def _positive_duration(value: object) -> timedelta:
    if not (duration := parse_duration(value)):
        raise InputError("must be longer than zero")
    return duration


def _positive_size(value: object) -> str:
    if not mebibytes(value):
        raise InputError("must be more than zero")
    return str(value)


Duration = Annotated[
    timedelta, PlainValidator(parse_duration), PlainSerializer(exact_text, when_used="json")
]
"""A length of time in a config file. It may be zero."""

Span = Annotated[
    timedelta | str,
    PlainValidator(_positive_duration),
    PlainSerializer(exact_text, when_used="json"),
]
"""A length of time above zero. It admits text, so that `time="8h"` type-checks."""

Size = Annotated[str, PlainValidator(_positive_size)]
"""An amount of memory above zero."""
