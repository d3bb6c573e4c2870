"""Gradient-boosted quantiles of a trip's delay."""

import hashlib
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from logisched import Handler, InputError, extra
from logisched.user_files import read_bytes, write_file
from logisched_workloads.eta.trips import Arrival, FinishedTrip, Trip, read_trips

with extra("eta"):
    import lightgbm
    import numpy as np

MIN_TRIPS = 500
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_DAYS = 14
MINUTE = timedelta(minutes=1)


class Score(BaseModel):
    """How well some predictions did. Errors are mean absolute errors, in minutes."""

    trips: int
    error: float
    schedule_error: float
    """Of the scheduled arrival."""
    shifted_schedule_error: float
    """Of the scheduled arrival, moved by the delay at departure."""
    p90_coverage: float


class Model(BaseModel):
    """A model file. It is JSON, so loading one runs no code."""

    version: Literal[1] = 1
    zoned: bool
    names: dict[str, int]
    """A number for each place and carrier."""
    boosters: list[str] = []
    """For P50 and P90, in LightGBM's text format."""
    checksum: str | None = None
    """Of the boosters. LightGBM can crash the process on a damaged tree."""
    p90_margin: float = Field(default=0.0, gt=-1e7, lt=1e7)


class Predictor(Handler[Trip, Arrival]):
    """The service's handler. It carries its model, so overwriting the file changes no replica."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._boosters: list[lightgbm.Booster] = []

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        """The predictor that `train` saved."""
        try:
            model = Model.model_validate_json(read_bytes(path))
        except ValidationError:
            raise InputError(f"{path} is not a model from `logisched eta train`.") from None
        damaged = InputError(f"The trees in {path} are missing or damaged.")
        if len(model.boosters) != 2 or model.checksum not in (None, _checksum(model.boosters)):
            raise damaged
        try:
            cls(model).load()  # on a copy, so that the trees are not shipped twice
        except lightgbm.basic.LightGBMError:
            raise damaged from None
        return cls(model)

    def load(self) -> None:
        """Build the trees."""
        self._boosters = [lightgbm.Booster(model_str=text) for text in self.model.boosters]

    def __call__(self, trip: Trip, /) -> Arrival:
        """When one trip will arrive."""
        return self.batch([trip])[0]

    def batch(self, requests: list[Trip]) -> list[Arrival]:
        """When each of these trips will arrive."""
        if not requests:
            return []
        if not self._boosters:
            self.load()
        features = np.array([_features(trip, self.model) for trip in requests])
        middles, highs = (np.asarray(b.predict(features, num_threads=1)) for b in self._boosters)
        highs = np.maximum(highs + self.model.p90_margin, middles)
        return [
            Arrival(_arrival(trip, middle), _arrival(trip, high))
            for trip, middle, high in zip(requests, middles.tolist(), highs.tolist(), strict=True)
        ]


def train(trips_file: Path | str, model_file: Path | str) -> Score:
    """Learn from a CSV of trips and save the model. It is scored on the last days, unseen."""
    earlier, held_out = split_by_day(read_trips(trips_file))
    model = fit(earlier)
    write_file(model_file, model.model_dump_json().encode())
    return score(Predictor(model).batch([each.trip for each in held_out]), held_out)


def split_by_day(trips: list[FinishedTrip]) -> tuple[list[FinishedTrip], list[FinishedTrip]]:
    """Sorted trips in two parts: the earlier days, and the last fifth (at most two weeks)."""
    dates = [_clock(each.trip.scheduled_departure).date() for each in trips]
    days = sorted(set(dates))
    count = min(MAX_HELD_OUT_DAYS, max(1, round(len(days) * HELD_OUT_SHARE)))
    cut = dates.index(days[-count])
    if cut < MIN_TRIPS:
        raise InputError(
            f"Training needs {MIN_TRIPS} finished trips before {days[-count]}, from which day on "
            f"they are kept for scoring. There are {cut}."
        )
    return trips[:cut], trips[cut:]


def fit(finished: Sequence[FinishedTrip]) -> Model:
    """Fit both quantiles. The result depends on the trips alone."""
    # Some departures are hidden, so that the model can also answer for trips that have not left.
    chance = random.Random(0)
    trips = [replace(f.trip, departure=None) if chance.random() < 0.2 else f.trip for f in finished]
    names = sorted({name for trip in trips for name in _names(trip)})
    model = Model(
        zoned=finished[0].arrival.tzinfo is not None,
        names={name: number for number, name in enumerate(names)},
    )
    features = np.array([_features(trip, model) for trip in trips])
    delays = np.array(
        [(f.arrival - _shifted(trip)) / MINUTE for f, trip in zip(finished, trips, strict=True)]
    )
    # Trips of one day share its weather and traffic, so P90 is calibrated on whole, unseen days.
    days = np.array([_clock(trip.scheduled_departure).toordinal() for trip in trips])
    spare = np.isin(days, np.unique(days)[3::4])
    middle = _boost(features, delays, 0.5)
    high = _boost(features[~spare], delays[~spare], 0.9)
    model.boosters = [middle.model_to_string(), high.model_to_string()]
    model.checksum = _checksum(model.boosters)
    if spare.any():
        misses = delays[spare] - high.predict(features[spare], num_threads=1)
        model.p90_margin = float(np.quantile(misses, 0.9))
    return model


def score(predictions: Sequence[Arrival], finished: Sequence[FinishedTrip]) -> Score:
    """Compare predictions with what happened, and with the schedule."""

    def error(guesses: Iterable[datetime]) -> float:
        pairs = zip(guesses, finished, strict=True)
        return fmean(abs(guess - each.arrival) / MINUTE for guess, each in pairs)

    return Score(
        trips=len(finished),
        error=error(prediction.p50 for prediction in predictions),
        schedule_error=error(each.trip.scheduled_arrival for each in finished),
        shifted_schedule_error=error(_shifted(each.trip) for each in finished),
        p90_coverage=fmean(f.arrival <= p.p90 for p, f in zip(predictions, finished, strict=True)),
    )


def _boost(features: np.ndarray, delays: np.ndarray, quantile: float) -> lightgbm.Booster:
    settings = {
        "objective": "quantile",
        "alpha": quantile,
        "num_leaves": 24,
        "min_data_in_leaf": 100,
        "num_threads": 1,  # LightGBM would start one per core of the node, not of the job
        "verbosity": -1,
    }
    data = lightgbm.Dataset(features, delays, categorical_feature=[0, 1, 2])
    return lightgbm.train(settings, data, num_boost_round=80)


def _checksum(boosters: list[str]) -> str:
    return hashlib.sha256("".join(boosters).encode()).hexdigest()


def _features(trip: Trip, model: Model) -> list[float]:
    if (trip.scheduled_departure.tzinfo is not None) != model.zoned:
        raise InputError(
            f"This model learnt from times {'with' if model.zoned else 'without'} a time zone, "
            "and needs the same."
        )
    start = _clock(trip.scheduled_departure)
    return [
        *(model.names.get(name, np.nan) for name in _names(trip)),
        start.hour + start.minute / 60,
        start.weekday(),
        (trip.scheduled_arrival - trip.scheduled_departure) / MINUTE,
        (trip.departure - trip.scheduled_departure) / MINUTE if trip.departure else np.nan,
        trip.departure is None,
    ]


def _names(trip: Trip) -> list[str]:
    return [name.strip().casefold() for name in (trip.origin, trip.destination, trip.carrier)]


def _clock(time: datetime) -> datetime:
    """The same hour and day for an instant, in whichever zone it was given."""
    return time.astimezone(UTC) if time.tzinfo else time


def _shifted(trip: Trip) -> datetime:
    """The arrival, if the trip takes as long as scheduled."""
    left_late_by = (trip.departure or trip.scheduled_departure) - trip.scheduled_departure
    return trip.scheduled_arrival + left_late_by


def _arrival(trip: Trip, delay_minutes: float) -> datetime:
    arrival = _shifted(trip) + timedelta(seconds=round(delay_minutes * 60))
    return max(arrival, trip.departure or arrival)
