"""What to expect: a service's requests per minute, and how long a batch job will run."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Protocol, Self

from logisched.model.errors import InputError
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.tables import read_table

MAX_FILE_BYTES = 10 * 2**20
SLOT_MINUTES = 30
DURATION_QUANTILE = 0.9
RUNS_REMEMBERED = 20

_RATE = "requests_per_minute"
_ALIASES = {"timestamp": "time", "requests": _RATE, "rate": _RATE, "demand": _RATE}


class Demand(Protocol):
    """A forecast of requests per minute. Times are epoch seconds."""

    def peak(self, start: float, end: float) -> float | None:
        """The highest rate expected from `start` until `end`, or None if that is unknown."""


@dataclass(frozen=True)
class Curve:
    """Rates that each hold until the next time. The last holds as long as the one before it."""

    times: Sequence[float]
    rates: Sequence[float]

    @classmethod
    def read(cls, path: Path | str, zone: tzinfo | None = None) -> Self:
        """Read `time` and `requests_per_minute` columns. Bare times are in `zone`, or local."""
        table = read_table(path, ["time", _RATE], aliases=_ALIASES, max_bytes=MAX_FILE_BYTES)
        points: dict[float, float] = {}
        for row, (at, rate) in enumerate(
            zip(table.times("time"), table.numbers(_RATE), strict=True)
        ):
            if not 1970 < at.year < 3000:
                raise table.error(row, f"the year {at.year} is out of range.")
            at = at if at.tzinfo else at.replace(tzinfo=zone)
            if at.timestamp() in points:
                at = at.replace(fold=1)  # the hour that a clock change repeats
            if at.timestamp() in points:
                raise table.error(row, f"{at:%Y-%m-%d %H:%M:%S} is given twice.")
            if not 0 <= rate <= 1e12:
                raise table.error(row, f"{_RATE} must be zero or more, up to 1e12, not {rate}.")
            points[at.timestamp()] = rate
        if len(points) < 2:
            raise InputError(f"{path} needs at least two rows to make a curve.")
        times = sorted(points)
        return cls(times, [points[at] for at in times])

    def peak(self, start: float, end: float) -> float | None:
        """The highest rate that holds at some time from `start` until `end`."""
        if end <= self.times[0] or start >= 2 * self.times[-1] - self.times[-2]:
            return None
        first = max(0, bisect_right(self.times, start) - 1)
        return max(self.rates[first : max(first + 1, bisect_left(self.times, end))])


class WeeklyProfile:
    """For each half hour of the week, a safety quantile of the requests in its past minutes."""

    def __init__(
        self, history: Mapping[datetime, int], now: float, safety: float, zone: tzinfo | None = None
    ) -> None:
        self._zone = zone
        counts = {int(minute.timestamp() // 60): count for minute, count in history.items()}
        samples = defaultdict(list)
        # A minute without requests counts as zero. The first and the current are incomplete.
        for minute in range(min(counts, default=int(now)) + 1, int(now // 60)):
            samples[self._slot(minute)].append(counts.get(minute, 0))
        self._weekly = {
            slot: quantile(values, safety)
            for slot, values in samples.items()
            if len(values) >= SLOT_MINUTES // 2
        }
        self._daily: dict[int, float] = defaultdict(float)
        for (_, half_hour), rate in self._weekly.items():
            self._daily[half_hour] = max(self._daily[half_hour], rate)

    def peak(self, start: float, end: float) -> float | None:
        """A weekday not yet seen borrows the busiest other day. A time not yet seen is unknown."""
        slots = {self._slot(minute) for minute in range(int(start // 60), math.ceil(end / 60))}
        if not all(half_hour in self._daily for _, half_hour in slots):
            return None
        return max((self._weekly.get(slot, self._daily[slot[1]]) for slot in slots), default=None)

    def _slot(self, minute: int) -> tuple[int, int]:
        clock = datetime.fromtimestamp(60 * minute, UTC).astimezone(self._zone)
        return clock.weekday(), (60 * clock.hour + clock.minute) // SLOT_MINUTES


class Durations:
    """Run times, from the GPU-seconds of a user's latest completed jobs of the same name."""

    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], dict[tuple[float, str], float]] = defaultdict(dict)

    def learn(self, records: Iterable[JobRecord]) -> None:
        """Take in ended jobs. One that is already known counts once."""
        for run in records:
            # A requeued job's last attempt may have resumed from a checkpoint.
            if (
                run.state is State.COMPLETED
                and run.gpus
                and run.start
                and run.end
                and not run.restarts
            ):
                runs = self._runs[run.user, run.name]
                runs[run.end, run.id] = run.gpus * max(1.0, run.end - run.start)
                if len(runs) > RUNS_REMEMBERED:
                    del runs[min(runs)]

    def seconds(self, job: JobRecord) -> float:
        """How long the job should run on its GPUs: by its past runs, else its time limit."""
        limit = job.time_limit or math.inf
        if runs := self._runs.get((job.user, job.name)):
            return min(limit, quantile(runs.values(), DURATION_QUANTILE) / (job.gpus or 1))
        return limit

    def seconds_left(self, job: JobRecord, now: float, grace: float) -> float:
        """For a running job. Once it is `grace` past the estimate, only its time limit is known."""
        elapsed = now - (job.start or now)
        expected = self.seconds(job)
        if elapsed > expected + grace:
            expected = job.time_limit or math.inf
        return max(0.0, expected - elapsed)


def quantile(values: Iterable[float], share: float) -> float:
    """The smallest value that at least this share of the values do not exceed."""
    ordered = sorted(values)
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]
