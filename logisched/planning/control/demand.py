"""One service's demand: its forecast, corrected by the requests that really come."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from logisched.model.control import ControlSettings
from logisched.model.errors import InputError
from logisched.planning.control.snapshot import ServiceState
from logisched.planning.forecast import Curve, Demand, WeeklyProfile
from logisched.serving.protocol import Outcome, Replica

log = logging.getLogger(__name__)

History = Mapping[datetime, int]

_LOOKS_PER_RATE = 3
_SURGE_STEPS = 2  # how long a surge is expected to last in full
_MOST_CORRECTION = 1.5  # of the forecast beyond that
_QUIET_LOAD = 0.1  # replicas; keeps a few stray requests at night from counting as a surge


class _Counts(NamedTuple):
    at: float
    taken: int
    refused: int


class _Look(NamedTuple):
    at: float
    counts: dict[str, _Counts]


class _Excess(NamedTuple):
    at: float
    ratio: float
    rate: float


class DemandTracker:
    """Remembers a service's recent requests and growth, from one look to the next."""

    def __init__(self, name: str, settings: ControlSettings, zone: tzinfo | None) -> None:
        self.name, self._settings, self._zone = name, settings, zone
        self._rules = settings.services[name]
        self._step = settings.step.total_seconds()
        self._file = Curve.read(self._rules.forecast, zone) if self._rules.forecast else None
        self._profile: Demand | None = None
        self._refreshed_at = -math.inf
        self._looks: deque[_Look] = deque(maxlen=_LOOKS_PER_RATE)
        self._excesses: list[_Excess] = []
        self._growth: list[tuple[float, int]] = []

    def observe(
        self,
        now: float,
        wanted: int,
        replicas: Sequence[Replica],
        replica_gpus: int,
        history: Callable[[], History],
    ) -> ServiceState:
        """Take in the service's status, and give its demand over the horizon."""
        if now - self._refreshed_at >= self._step:
            self._refresh(now, history())
        rate = self._measure(now, replicas)
        if rate is None:
            rate = history().get(datetime.fromtimestamp(60 * (now // 60 - 1), UTC), 0)
        self._note_excess(now, rate)
        self._growth = [(at, added) for at, added in self._growth if now - at < self._step]
        load = rate / self._rules.requests_per_replica
        unknown = max(wanted, math.ceil(load))  # without a forecast, never shrink
        return ServiceState(
            name=self.name,
            rules=self._rules,
            replica_gpus=replica_gpus,
            wanted=wanted,
            ready=len(replicas),
            may_add=max(0, self._rules.swap_cap - sum(added for _, added in self._growth)),
            demand=[self._replicas(now, step, unknown) for step in range(self._settings.steps)],
            load=load,
            off_forecast=bool(self._excesses),
        )

    def grew(self, now: float, added: int) -> None:
        """Count new replicas against the swap cap, for one step."""
        self._growth.append((now, added))

    def _refresh(self, now: float, history: History) -> None:
        self._refreshed_at = now
        self._profile = WeeklyProfile(history, now, self._rules.quantile, self._zone)
        if self._rules.forecast:
            try:
                self._file = Curve.read(self._rules.forecast, self._zone)
            except InputError as error:
                log.warning("Keeping the last forecast for %s: %s", self.name, error)

    def _forecast(self, start: float, end: float) -> float | None:
        peaks = (source.peak(start, end) for source in (self._file, self._profile) if source)
        return next((peak for peak in peaks if peak is not None), None)

    def _measure(self, now: float, replicas: Sequence[Replica]) -> float | None:
        """Requests per minute over the last few looks. The first look has nothing to compare."""
        counts = {replica.job_id: _counts(replica) for replica in replicas}
        oldest = self._looks[0] if self._looks else None
        self._looks.append(_Look(now, counts))
        if oldest is None:
            return None
        per_second = 0.0
        for replica in replicas:
            latest = counts[replica.job_id]
            unseen = _Counts(oldest.at, 0, 0) if replica.started_at >= oldest.at else latest
            before = oldest.counts.get(replica.job_id, unseen)
            if latest.at > before.at:
                # A caller tries every replica before it gives up.
                refused = (latest.refused - before.refused) / len(replicas)
                per_second += (latest.taken - before.taken + refused) / (latest.at - before.at)
        return 60 * per_second

    def _note_excess(self, now: float, rate: float) -> None:
        self._excesses = [excess for excess in self._excesses if now - excess.at < self._step]
        since = self._looks[0].at - self._settings.interval.total_seconds()
        if (expected := self._forecast(since, now)) is not None:
            quiet = _QUIET_LOAD * self._rules.requests_per_replica
            if (ratio := (rate + quiet) / (expected + quiet)) > 1 + self._settings.tolerance:
                self._excesses.append(_Excess(now, ratio, rate))

    def _replicas(self, now: float, step: int, unknown: int) -> int:
        start = now + step * self._step
        rate = self._forecast(start, start + self._step + self._settings.warm_up.total_seconds())
        if rate is None:
            needed = unknown
        else:
            if self._excesses:
                rate *= min(_MOST_CORRECTION, max(excess.ratio for excess in self._excesses))
                if step < _SURGE_STEPS:
                    rate = max(rate, *(excess.rate for excess in self._excesses))
            needed = math.ceil(rate / self._rules.requests_per_replica)
        return min(self._rules.max_replicas, max(self._rules.min_replicas, needed))


def _counts(replica: Replica) -> _Counts:
    """Requests that never reach the handler for a fault of their own are not demand."""
    requests = Counter(replica.requests)
    taken = requests[Outcome.OK] + requests[Outcome.ERROR]
    return _Counts(replica.seen_at, taken, requests[Outcome.OVERLOADED])
