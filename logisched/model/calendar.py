"""Recurring stretches of wall-clock time, as people write them: weekdays, month end, a season."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, model_validator

from logisched.model.base import Settings

_DAY = timedelta(days=1)
_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_WORDS = {
    "daily": _WEEK,
    "weekdays": _WEEK[:5],
    "weekends": _WEEK[5:],
    "month-end": ("month-end",),
    **{spelling: (day,) for day in _WEEK for spelling in (day, day[:3])},
}
_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)\s*[-\N{EN DASH}]\s*([01]?\d|2[0-4]):([0-5]\d)")


class Interval(NamedTuple):
    """A stretch of time, in UTC."""

    start: datetime
    end: datetime

    def overlaps(self, other: "Interval") -> bool:
        """Whether the two share a moment. An empty interval has none."""
        return max(self.start, other.start) < min(self.end, other.end)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as 'America/Chicago'") from None
    return name


def one_or_many(value: Any) -> Any:
    """A list may also be written as one string, with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError('write it as a list, such as ["a", "b"]')
    return value


def not_empty(items: tuple[str, ...]) -> tuple[str, ...]:
    """Unlike `min_length`, this adds no second error where the only item is wrong."""
    if not items:
        raise ValueError("name at least one")
    return items


def _spell_out(words: tuple[str, ...]) -> tuple[str, ...]:
    days: list[str] = []
    for word in words:
        meaning = _DAY_WORDS.get(re.sub("[ _]", "-", word.strip().lower()))
        if meaning is None:
            raise ValueError(
                f"{word!r} is not daily, weekdays, weekends, month-end or a day's name"
            )
        days += meaning
    return tuple(dict.fromkeys(days))


def _from_midnight(hours: str) -> tuple[timedelta, timedelta]:
    """Where a range starts and ends on the clock. One that ends earlier runs into the next day."""
    match = _HOURS.fullmatch(hours.strip())
    if match is None:
        raise ValueError(f"{hours!r} is not a range on the 24-hour clock, such as '05:30-08:00'")
    start, end = (timedelta(hours=int(match[i]), minutes=int(match[i + 1])) for i in (1, 3))
    if start == end or end > _DAY:
        raise ValueError(f"{hours!r} is ambiguous: a whole day is '00:00-24:00'")
    return start, end if end > start else end + _DAY


def _apart(ranges: tuple[str, ...]) -> tuple[str, ...]:
    starts, ends = zip(*sorted(map(_from_midnight, ranges)), strict=True)
    following = (*starts[1:], starts[0] + _DAY)
    if any(end > start for end, start in zip(ends, following, strict=True)):
        raise ValueError(f"the ranges {', '.join(ranges)} overlap")
    return ranges


TimeZone = Annotated[str, AfterValidator(_known_zone)]
_Words = Annotated[tuple[str, ...], BeforeValidator(one_or_many), AfterValidator(not_empty)]


class Calendar(Settings):
    """The `hours` of the given `days`, from `first_day` to `last_day` inclusive."""

    days: Annotated[_Words, AfterValidator(_spell_out)] = _WEEK
    hours: Annotated[_Words, AfterValidator(_apart)] = ("00:00-24:00",)
    first_day: date = date.min
    last_day: date = date.max

    @model_validator(mode="after")
    def _season_runs_forward(self) -> Self:
        if self.last_day < self.first_day:
            raise ValueError(f"last_day {self.last_day} is before first_day {self.first_day}")
        return self

    def intervals(self, after: datetime, before: datetime, zone: ZoneInfo) -> Iterator[Interval]:
        """Each occurrence that is not over at `after` and starts before `before`, in order."""
        ranges = sorted(map(_from_midnight, self.hours))
        day = after.astimezone(zone).date() - _DAY
        while day <= before.astimezone(zone).date():
            for offsets in ranges if self._includes(day) else ():
                interval = Interval(*(_instant(day, offset, zone) for offset in offsets))
                if interval.overlaps(Interval(after, before)):
                    yield interval
            day += _DAY

    def _includes(self, day: date) -> bool:
        month_end = "month-end" in self.days and (day + _DAY).day == 1
        in_season = self.first_day <= day <= self.last_day
        return in_season and (month_end or _WEEK[day.weekday()] in self.days)


def _instant(day: date, offset: timedelta, zone: ZoneInfo) -> datetime:
    """The first moment at which the wall clock shows this time, or has jumped past it."""
    wall = datetime.combine(day, time()) + offset
    while True:
        instant = wall.replace(tzinfo=zone).astimezone(UTC)
        if instant.astimezone(zone).replace(tzinfo=None) == wall:
            return instant
        wall += timedelta(minutes=1)
